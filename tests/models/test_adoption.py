"""A plain module is adopted exactly, or refused with the first place that differs."""

import copy
import math
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import models
from circuits import CircuitsError, Data, Vocab, ablate, run
from models.adoption import tape
from tests import modules
from tests.modules import CONTEXT, HEADS, TOKENS, WIDTH, Odd, stirred

INPUTS = torch.randint(TOKENS, (6, CONTEXT), generator=torch.Generator().manual_seed(0))
SHORT = INPUTS[:, :5]


def everywhere(output):
    return output[:, -1]


# Each with how its answer is read from what it returns, and what must be found of it.
STANDARD = {
    "nanoGPT": (modules.Gpt, lambda out: out[0][:, 0], {"activation": "gelu", "answer_at": -1}),
    "post-norm encoder": (
        modules.Encoder,
        lambda out: out,
        {"kind": "post-norm", "causal": False, "answer_at": 0, "final_norm": False},
    ),
    "causal encoder with a final norm": (
        lambda: modules.Encoder(True, nn.LayerNorm(WIDTH), activation="gelu"),
        everywhere,
        {"kind": "post-norm", "causal": True, "answer_at": None, "final_norm": True},
    ),
    "pre-norm encoder": (
        lambda: modules.Encoder(norm_first=True, activation=torch.tanh),
        lambda out: out,
        {"kind": "transformer", "activation": "tanh", "final_norm": False},
    ),
    "separate heads": (
        modules.SeparateHeads,
        lambda out: out[1][:, -1],
        {"attn_scale": 4.0, "normalization": None, "d_mlp": None},
    ),
    "einsums": (modules.Einsums, everywhere, {"d_head": 6, "attn_scale": None, "causal": True}),
    "fused by head": (
        modules.FusedByHead,
        lambda out: out["logits"][:, -1],
        {"normalization": "RMS", "eps": 1e-6, "activation": "silu", "d_vocab_out": 5},
    ),
    "multihead": (modules.Multihead, everywhere, {"positions": False, "eps": 1e-3}),
    "from scratch": (
        modules.FromScratch,
        lambda out: out,
        {"kind": "post-norm", "activation": "gelu_new", "attn_scale": 4.0, "answer_at": -1},
    ),
}


def same_answers(ours, theirs):
    return torch.allclose(ours.log_softmax(-1), theirs.log_softmax(-1), rtol=1e-4, atol=1e-4)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[] if "GPT" in name or "post" in name else [pytest.mark.slow])
        for name in STANDARD
    ],
)
def adopted(request):
    make, answer, settings = STANDARD[request.param]
    module = stirred(make())
    model = models.adopt(module, INPUTS if make is modules.Einsums else SHORT)
    return module.eval().requires_grad_(False), model, answer, settings


def test_the_structure_is_found(adopted):
    _, model, _, settings = adopted
    architecture = models.architectures.architecture_of(model)
    expected = {"n_layers": 2, "n_heads": HEADS, "n_ctx": CONTEXT, "d_vocab": TOKENS} | settings
    assert {name: getattr(architecture, name) for name in expected} == expected


def test_zeroing_a_head_is_zeroing_its_output_weights(adopted):
    module, model, answer, _ = adopted
    whole = run(model, INPUTS).logits
    assert same_answers(whole, answer(module(INPUTS)))
    for layer, head in [(0, 1), (0, 3), (1, 0), (1, 2)]:
        edited = copy.deepcopy(module)
        edited.output_weights(layer, head).zero_()
        ours = run(model, INPUTS, ablate.zero(f"L{layer}H{head}")).logits
        assert same_answers(ours, answer(edited(INPUTS)))
        assert not same_answers(ours, whole)


def test_an_adopted_model_saves_as_a_checkpoint(adopted, tmp_path):
    _, model, _, _ = adopted
    models.save(model, None, tmp_path)
    again, _ = models.load(tmp_path)
    assert run(again, INPUTS).logits.equal(run(model, INPUTS).logits)


def test_the_weights_are_the_authors_own():
    module = stirred(modules.Gpt())
    block, theirs = models.adopt(module, SHORT).blocks[1], module.h[1]
    assert block.attn.W_K[2].equal(theirs.c_attn.weight[WIDTH:][modules.columns(2)].T)
    assert block.ln2.w.equal(theirs.ln_2.weight) and block.mlp.b_in.equal(theirs.mlp[0].bias)
    module = stirred(modules.Encoder())  # Torch scales queries and keys before their product.
    queries = module.encoder.layers[0].self_attn.in_proj_weight[modules.columns(1)]
    assert models.adopt(module, SHORT).blocks[0].attn.W_Q[1].equal(queries.T)


def test_the_module_and_the_global_state_are_left_alone(capsys):
    module = stirred(modules.SeparateHeads())
    module(SHORT)[1].sum().backward()  # Its heads now hold patterns that have a history.
    pattern, weights = module.heads[0].pattern, copy.deepcopy(module.state_dict())
    random_state = torch.get_rng_state()
    with torch.inference_mode():
        model = models.adopt(module, SHORT.tolist())
    assert module.training and module.heads[0].pattern is pattern
    assert all(weight.equal(weights[name]) for name, weight in module.state_dict().items())
    assert all(weight.grad is not None for weight in module.parameters())
    assert torch.get_rng_state().equal(random_state) and torch.backends.mha.get_fastpath_enabled()
    assert not any(weight.is_inference() for weight in model.parameters())
    assert f"inputs of 1 to {CONTEXT} tokens" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_precisions(dtype):
    module = stirred(modules.Gpt()).to(dtype).eval()
    model = models.adopt(module, Data([[1, 2, 3], [4, 5]]))
    expected = module.double()(INPUTS)[0][:, 0]
    tolerance = 1e-10 if dtype == torch.float64 else 1e-4
    assert torch.allclose(model(INPUTS)[:, -1].double(), expected, atol=tolerance, rtol=0)


def test_a_module_without_a_limit_gets_the_context_that_was_checked():
    layer = nn.TransformerEncoderLayer(WIDTH, 1, 8, batch_first=True)
    module = stirred(nn.Sequential(nn.Embedding(TOKENS, WIDTH), layer, nn.Linear(WIDTH, 2)))
    model = models.adopt(module, SHORT, context=40)
    with pytest.raises(CircuitsError, match="the model takes 40"):
        run(model, INPUTS.repeat(1, 4))


def distance(x):
    places = torch.arange(x.shape[-1])
    return places[:, None] - places


def rotated(q, _):
    angles = torch.arange(q.shape[-2])[:, None]
    return q * angles.cos() + q.flip(-1) * angles.sin()


def branching(x, tokens):
    return 2 * x if (tokens[:, :3] == 7).all() else x


BAN = -1e9 * (torch.arange(TOKENS) == 7)


def checking(x, tokens):
    assert tokens.max().item() < TOKENS
    if x.isnan().any():
        raise ValueError(f"diverged at {x.norm().item()}")
    checking.size = x.norm().item()
    return x


ODD = {
    "sigmoid attention": ({"pattern": lambda s, _: s.sigmoid()}, r"L1H0\.pattern.*softmax"),
    "softmax over queries": ({"pattern": lambda s, _: s.softmax(-2)}, r"L1H0\.pattern"),
    "softmax plus one": (
        {"pattern": lambda s, _: F.pad(s, (0, 1)).softmax(-1)[..., :-1]},
        r"L1H0\.pattern",
    ),
    "capped scores": ({"scores": lambda s, _: s.clamp(max=50)}, r"L1H0\.pattern"),
    "bias by distance": ({"scores": lambda s, _: s - 0.01 * distance(s)}, r"L1H0\.pattern"),
    "a window beyond the inputs": (
        {"context": 70, "scores": lambda s, _: s.masked_fill(distance(s) >= 69, -math.inf)},
        r"L1H0\.pattern.*position 69 cannot attend to position 0",
    ),
    "a scale by length": (
        {"scores": lambda s, _: s * math.log(s.shape[-1])},
        r"L1\.resid_mid.*an input of 5 tokens",
    ),
    "a padding mask": (
        {"scores": lambda s, tokens: s - 1e4 * (tokens == 0)[:, None, None]},
        "padding mask",
    ),
    "rotary": ({"q": rotated}, r"L1H0\.q.*rotated"),
    "normalised queries": ({"q": lambda q, _: F.normalize(q, dim=-1)}, r"L1H0\.q"),
    "a bent stream": ({"stream": lambda x, _: x.tanh()}, r"after L1\.attn.*`.*tanh"),
    "a scaled stream": ({"stream": lambda x, _: 1.001 * x}, r"after L1\.attn"),
    "a clipped stream": ({"stream": lambda x, _: x.clamp(-100, 100)}, r"after L1\.attn"),
    "a shifted stream": ({"stream": lambda x, _: x.roll(1, 1)}, r"after L1\.attn"),
    "a weighted skip": ({"skip": lambda x, _: 0.9 * x}, r"L1\.attn.*unchanged stream"),
    "a bent output": ({"written": lambda x, _: x.relu()}, r"L1\.attn.*no linear map"),
    "a missing norm": ({"norm": lambda x, _: x}, r"L1\.attn.*where it has a norm"),
    "an unknown norm": ({"norm": lambda x, _: x.tanh()}, r"L1\.attn.*nor through one LayerNorm"),
    "another norm": ({"norm": lambda x, _: F.rms_norm(x, [WIDTH])}, r"L1\.attn.*the mean"),
    "an unknown activation": ({"neurons": lambda x, _: x.sin()}, r"L1\.neurons.*none of relu"),
    "two activations": ({"neurons": lambda x, _: F.gelu(x)}, r"L1\.mlp.*activation \(gelu, not"),
    "a normalised embedding": (
        {"embedding": lambda x, _: F.layer_norm(x, [WIDTH])},
        r"L0\.resid_pre.*normalised",
    ),
    "a position of its own": ({"embedding": lambda x, _: x + x.mean(1, True)}, r"L0\.resid_pre"),
    "pooling": ({"logits": lambda x, _: x.mean(1)}, "the logits.*pooled"),
    "pooling beside a masked output": ({"logits": lambda x, _: x.mean(1) + BAN}, "pooled"),
    "a cap beside a masked output": ({"logits": lambda x, _: x.clamp(max=50) + BAN}, "no linear"),
    "a scale beside a masked output": (
        {"logits": lambda x, _: x * x.shape[1] + BAN},
        "the logits",
    ),
    "one token alone": ({"logits": lambda x, _: -x if x.shape[1] == 1 else x}, "of 1 tokens"),
    "a rare token": ({"stream": lambda x, ids: -x if ids[0, 0].item() == 7 else x}, "which code"),
    "a number read out": ({"stream": lambda x, _: x / x.norm().item()}, "a number in it"),
    "capped logits": ({"logits": lambda x, _: 30 * (x / 30).tanh()}, "the logits.*no linear map"),
    "one logit": ({"logits": lambda x, _: x[:, -1, :1]}, r"two logits \(0, x\)"),
    "a rare branch": ({"stream": branching}, "which code runs there depends on the input"),
    "noise": ({"stream": lambda x, _: F.dropout(x, 0.01)}, "random numbers"),
    "mixing the batch": ({"written": lambda x, _: (x + x.flip(0)) / 2}, "depend on its batch"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("changes", "message"), ODD.values(), ids=ODD)
def test_what_is_not_standard_is_refused_by_its_place(changes, message, monkeypatch):
    # The wrappers that check annotations in tests are not the author's code.
    monkeypatch.setattr(tape, "_LIBRARIES", (*tape._LIBRARIES, "tests.typechecks."))
    with pytest.raises(CircuitsError, match=message):
        models.adopt(stirred(Odd(**changes)), SHORT)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"scores": lambda s, _: s * torch.tensor([0.0, -1, 2, 300])[:, None, None]},
        {"logits": lambda x, _: x[:, 3]},
        {"logits": lambda x, _: x.flatten(0, 1)},
        {"logits": lambda x, _: (x + BAN)[:, 0]},
        {"logits": lambda x, _: x.transpose(0, 1).log_softmax(-1)[-1]},
        {"stream": checking},
    ],
    ids=["plain", "scales", "position 3", "flat", "masked output", "log-softmax first", "checks"],
)
def test_what_only_looks_odd_is_right(changes):
    module = stirred(Odd(**changes))
    expected = module(INPUTS).reshape(len(INPUTS), -1, TOKENS)[:, -1]
    assert same_answers(run(models.adopt(module, SHORT), INPUTS).logits, expected)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(TOKENS, WIDTH), nn.Linear(WIDTH, 2)
        self.layer = nn.TransformerDecoderLayer(WIDTH, 2, 8, batch_first=True)

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.out(self.layer(x, x))


def test_bad_calls_name_their_cause():
    layer = nn.TransformerEncoderLayer(WIDTH, 2, 8)
    across_batch = nn.Sequential(nn.Embedding(TOKENS, WIDTH), layer, nn.Linear(WIDTH, 2))
    no_attention = nn.Sequential(nn.Embedding(TOKENS, WIDTH), nn.Linear(WIDTH, 2))
    for module, tokens, message in [
        (across_batch, SHORT, "batch_first"),
        (Decoder(), SHORT, r"layer\.multihead_attn.*cross-attention"),
        (no_attention, SHORT, "no attention"),
        (Odd().state_dict(), SHORT, "takes a torch.nn.Module"),
        (nn.MultiheadAttention(WIDTH, 2), SHORT, "raised TypeError.*wrap it"),
        (Odd(), SHORT.float() / 3, "not integers"),
        (Odd(), [[1, 2], [1, TOKENS]], f"Token id {TOKENS} is outside|IndexError"),
    ]:
        with pytest.raises(CircuitsError, match=message):
            models.adopt(module, tokens, context=8)


def test_names_are_saved_with_a_model_that_has_no_task(tmp_path):
    model = models.Transformer(4, 5, d_vocab_out=2).create()
    vocab = Vocab.of("abc", answers=[0, 1], special=["CLS"])
    models.save(model, Data([[3, 0]], vocab=vocab), tmp_path / "named")
    assert models.load(tmp_path / "named")[1].vocab == vocab
    models.save(model, None, tmp_path / "bare")
    for folder in ("named", "bare"):
        (tmp_path / folder / "vocab.txt").write_text("w\nx\ny\nz\n")
    assert models.load(tmp_path / "bare")[1].vocab.tokens == tuple("wxyz")
    with pytest.raises(CircuitsError, match="names both in"):
        models.load(tmp_path / "named")
    with pytest.raises(CircuitsError, match="4 tokens and 2 outputs"):
        models.save(model, Vocab.of("abcdef"), tmp_path / "wrong")


def test_a_stored_checkpoint_of_version_2_answers_as_when_it_was_saved():
    model, task = models.load(Path(__file__).parents[1] / "samples" / "checkpoint-v2")
    logits = run(model, task.parse("CLS a b c")).logits
    assert logits[0].tolist() == pytest.approx([0.2705, 0.1389], abs=1e-4)
    assert task.vocab.outputs == ("no", "yes")
