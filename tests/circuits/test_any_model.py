"""Architectures that `models` never builds, against hand-written hooks."""

import warnings

import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from circuits import CircuitsError, Data, ablate, decompose, force, metrics, patch, run
from tests.backends import native
from tests.reference import close

VARIANTS = {
    "learned": {},
    "rotary": {"positional_embedding_type": "rotary", "rotary_dim": 4},
    "grouped, gated, RMS": {"n_key_value_heads": 2, "gated_mlp": True, "normalization_type": "RMS"},
    "parallel": {"parallel_attn_mlp": True},
}
TOKENS, OTHER = torch.randint(11, (2, 6, 7), generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=VARIANTS)
def model(request):
    with warnings.catch_warnings(), torch.random.fork_rng():
        warnings.simplefilter("ignore", DeprecationWarning)
        from transformer_lens import HookedTransformer, HookedTransformerConfig

        sizes = {"n_layers": 2, "d_model": 16, "n_heads": 4, "d_head": 4, "n_ctx": 9, "d_vocab": 11}
        built = HookedTransformer(
            HookedTransformerConfig(**sizes, act_fn="gelu", device="cpu", **VARIANTS[request.param])
        )
        torch.manual_seed(0)
        for weight in built.parameters():
            weight.data.normal_(0, 0.5)
    return built.requires_grad_(False)


def test_ablating_patching_and_forcing_equal_plain_hooks(model):
    cache = model.run_with_cache(OTHER)[1]

    def head(z, hook):
        z[:, :, 1] = cache[hook.name][:, :, 1].mean(0)

    def mlp(out, hook):
        out[:, 2] = cache[hook.name][:, 2]

    def pattern(weights, hook):
        weights[:, 3] = torch.eye(7)[0]

    hooks = [
        ("blocks.0.attn.hook_z", head),
        ("blocks.0.hook_mlp_out", mlp),
        ("blocks.1.attn.hook_pattern", pattern),
    ]
    edits = (
        ablate.mean("L0H1", OTHER),
        patch.activation("L0.mlp", OTHER, at=2),
        force.attention("L1H3", 0),
    )
    close(run(model, TOKENS, *edits).logits, model.run_with_hooks(TOKENS, fwd_hooks=hooks)[:, -1])


def test_padded_rows_equal_running_each_alone(model):
    last, edits = (
        torch.tensor([6, 2, 4, 1, 6, 3]),
        [ablate.zero("L0H0", at=-1), force.attention("L1H1", force.PREVIOUS, at=-1)],
    )
    alone = [
        run(model, row[None, : end + 1], edits).logits[0]
        for row, end in zip(TOKENS, last, strict=True)
    ]
    close(run(model, Data(TOKENS, answer_at=last), edits).logits, torch.stack(alone))


def test_attribution_and_paths(model):
    close(decompose.logits(model, TOKENS).total, model(TOKENS)[:, -1])
    close(run(model, TOKENS, patch.path("L0H0", "L1H2.q", TOKENS)).logits, model(TOKENS)[:, -1])
    assert not run(model, TOKENS, patch.path("L0H0", "L1H2.q", OTHER)).logits.allclose(
        model(TOKENS)[:, -1]
    )


def test_metrics(model):
    data = Data(TOKENS, OTHER[:, 0])
    clean, out = run(model, data), run(model, data, ablate.zero("L1.attn"))
    p, q = Categorical(logits=clean.logits), Categorical(logits=out.logits)
    close(metrics.kl(out, clean), kl_divergence(p, q))
    close(metrics.log_probability(out), q.log_prob(data.answers))
    close(metrics.logit_difference(out, data.answers, 3), q.log_prob(data.answers) - q.logits[:, 3])
    with pytest.raises(CircuitsError, match="same inputs"):
        metrics.kl(out, run(model, OTHER))
    with pytest.raises(CircuitsError, match="from 0 to 10"):
        metrics.logit_difference(out, -1, 0)


def test_a_huge_run_is_refused_before_it_allocates(counter):
    model, task = counter
    with pytest.raises(CircuitsError, match="results would hold"):
        run(model, task.sample(1).tokens.expand(10**8, -1))
    with pytest.raises(CircuitsError, match="attention would hold"):
        run(model, torch.zeros(1, 10**5, dtype=torch.long))


@pytest.mark.filterwarnings("ignore")
def test_forcing_works_on_a_bridge_that_ignores_pattern_edits():
    bridge = native()

    def first_value(z, hook):
        z[:, :, 2] = values

    values = run(bridge, TOKENS, read="L1H2.v").activations["L1H2.v"][:, :1]
    expected = bridge.run_with_hooks(TOKENS, fwd_hooks=[("blocks.1.attn.hook_z", first_value)])
    close(run(bridge, TOKENS, force.attention("L1H2", 0)).logits, expected[:, -1].detach())
