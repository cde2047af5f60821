from pathlib import Path

import pytest
import torch

import models
from circuits import CircuitsError, ablate, run
from models import PostNorm, UniqueCount, logic
from tests.reference import close

SAMPLE = Path(__file__).parents[1] / "samples" / "post-norm-v1"
TOKENS = torch.randint(5, (3, 6), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model():
    model = PostNorm(5, 7, 2, 2, 8, 4, 3, 6, eps=0.01, positions=True, dtype="float64").build()
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data.normal_(0, 0.7, generator=generator)
    return model


def torch_layer(block):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 6, 0, layer_norm_eps=0.01, batch_first=True)
    attn, mlp = block.attn, block.mlp
    weights = {
        "self_attn.in_proj_weight": torch.cat([attn.W_Q, attn.W_K, attn.W_V]).mT.flatten(0, 1),
        "self_attn.in_proj_bias": torch.cat([attn.b_Q, attn.b_K, attn.b_V]).flatten(),
        "self_attn.out_proj.weight": attn.W_O.flatten(0, 1).T,
        "self_attn.out_proj.bias": attn.b_O,
        "linear1.weight": mlp.W_in.T,
        "linear1.bias": mlp.b_in,
        "linear2.weight": mlp.W_out.T,
        "linear2.bias": mlp.b_out,
        **block.ln1.state_dict(prefix="norm1."),
        **block.ln2.state_dict(prefix="norm2."),
    }
    layer.double().load_state_dict(weights)
    return layer


def torch_logits(model):
    x = model.W_E[TOKENS] + model.pos_embed.W_pos[:6]
    for block in model.blocks:
        x = torch_layer(block)(x, torch.ones(6, 6, dtype=torch.bool).triu(1))
    return (x @ model.W_U + model.b_U).detach()


def test_it_is_torchs_own_post_norm_layer_also_under_ablation(model):
    close(model(TOKENS).detach(), torch_logits(model), 1e-10)
    ablated = run(model, TOKENS, ablate.zero("L0H1")).logits
    model.blocks[0].attn.W_O.data[1] = 0
    close(ablated, torch_logits(model)[:, -1], 1e-6)


def test_what_needs_a_stream_without_norms_is_refused():
    with pytest.raises(CircuitsError, match="post-norm model cannot be rotated"):
        logic.disguise(logic.compile("a", "ab", 4, post_norm=True))
    with pytest.raises(CircuitsError, match="no normalisation"):
        logic.FixedPoint(PostNorm(3, 9, 1, 1, 2, 2, 2).create(), "ab")


@pytest.mark.parametrize("positions", [False, True])
def test_a_checkpoint_gives_the_same_model(positions, tmp_path):
    task = UniqueCount(3, 4)
    tokens, outputs = task.sizes
    spec = PostNorm(tokens, task.n_positions, d_vocab_out=outputs, eps=0.1, positions=positions)
    model, inputs = spec.create(), task.sample(5).tokens
    models.save(model, task, tmp_path)
    loaded, _ = models.load(tmp_path)
    assert loaded.architecture == spec and bool(loaded.pos_embed.W_pos.any()) == positions
    assert torch.equal(loaded(inputs), model(inputs))


def test_the_stored_sample_opens():
    built = logic.load(SAMPLE)
    assert [built.accepts(word) for word in ("", "a", "aa", "ab")] == [True, False, True, False]
    close(built.read("#b", "abb").frame.values[0], [0, 0, 1, 2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eps": float("nan")}, "eps must be from 0 to 1"),
        ({"d_mlp": 0}, "d_mlp must be"),
        ({"d_model": 10**6}, "the limit is 100,000,000"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(CircuitsError, match=message):
        PostNorm(3, 4, **settings)
