"""Ablation and patching, on every evaluator, against the float64 reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from circuits import CircuitsError, Data, ablate, dense, edit, heads, patch, run, run_each, where
from circuits.qkov import steps
from models import UniqueCount
from tests.reference import close, forward, random_model

TASK = UniqueCount(4, 5)
DATA, OTHER = TASK.sample(12, seed=1), TASK.sample(12, seed=2)
FULL = {"d_mlp": 7, "normalization": "LN", "positions": True, "biases": True}
PLACES = [
    (None, lambda tokens: np.ones_like(tokens, bool)),
    ("ANS", lambda tokens: tokens == 5),
    ([1, -2], lambda tokens: np.isin(np.arange(7), [1, 5]) & (tokens >= 0)),
    (where.symbol(but="b"), lambda tokens: np.isin(tokens, [0, 2, 3])),
]


def both_ways(kind, model, site, place):
    at, mask = place
    other = forward(model, OTHER.tokens)[1][site]
    ours, value = {
        "zero": lambda: (ablate.zero(site, at), 0),
        "mean": lambda: (ablate.mean(site, OTHER, at), other.mean(0)),
        "pooled": lambda: (
            ablate.mean(site, OTHER, at, pooled=True),
            other[mask(OTHER.tokens.numpy())].mean(0),
        ),
        "resample": lambda: (ablate.resample(site, OTHER[3], at), other[3]),
        "patch": lambda: (patch.activation(site, OTHER, at), other),
        "custom": lambda: (edit(site, lambda x, _: x.fill_(0.5), at), 0.5),
    }[kind]()
    return ours, lambda x: np.where(mask(DATA.tokens.numpy())[..., None], value, x)


@given(st.data(), st.integers(0, 99), st.integers(1, 2), st.booleans(), st.sampled_from([5, 64]))
def test_any_mix_matches_the_reference(draws, seed, layers, full, batch_size):
    model = random_model(TASK, seed, n_layers=layers, **(FULL if full else {}))
    sites = heads(model)
    if full:
        sites += ["L0.mlp", "L0.attn", "L0.resid_pre", "L0.resid_mid", "L0H1.q", "L0H1.k", "L0H2.v"]
    kinds = st.sampled_from(["zero", "mean", "patch", "resample", "pooled", "custom"])
    chosen = draws.draw(st.dictionaries(st.sampled_from(sites), kinds, max_size=3))
    pairs = {
        site: both_ways(kind, model, site, draws.draw(st.sampled_from(PLACES)))
        for site, kind in chosen.items()
    }
    by_tables = not full and not {"pooled", "custom"} & set(chosen.values())
    dead = "zero at" in (dense.obstacle(model) or "")  # Now and then, no neuron of a layer fires.
    quickest = "fast" if by_tables else "hooks" if dead else "dense"
    expected = forward(model, DATA.tokens, {site: pair[1] for site, pair in pairs.items()})[0]
    for fast in (True, False):
        out = run(
            model, DATA, [pair[0] for pair in pairs.values()], fast=fast, batch_size=batch_size
        )
        close(out.logits, expected[:, -1])
        assert out.method["evaluator"] == (quickest if fast else "hooks")


@pytest.mark.parametrize(("layers", "scale"), [(1, 0.5), (2, 0.5), (2, 1.0), (2, 2.0)])
@pytest.mark.parametrize("d_head", [8, 16])
def test_compiled_loops_match_the_reference_even_with_huge_scores(layers, scale, d_head, spy):
    model, data = random_model(TASK, 3, scale, n_layers=layers, d_head=d_head), TASK.sample(3000)
    first, last = spy(steps.PairTable, "average"), spy(steps, "attend")
    out = run(model, data, ablate.zero("L0H1"))
    assert out.method["evaluator"] == "fast" and last
    assert any(first) == (layers == 2 and scale < 2)  # It declines scores too far apart.
    close(out.logits, forward(model, data.tokens, {"L0H1": lambda z: 0 * z})[0][:, -1], 1e-3)


def test_variants_do_not_leak_into_each_other():
    model = random_model(TASK)
    variants = {head: [patch.activation(head, OTHER)] for head in heads(model)} | {"clean": []}
    for key, out in run_each(model, DATA, variants).items():
        assert out.method["evaluator"] == "fast"
        close(out.logits, run(model, DATA, variants[key], fast=False).logits)


def test_resampling_is_seeded_and_ignores_the_batch_size():
    model = random_model(TASK)
    first, same, other = (
        run(model, DATA, ablate.resample("L0H0", OTHER, seed=seed), batch_size=size).logits
        for seed, size in [(0, 5), (0, 12), (1, 12)]
    )
    close(first, same)
    assert not torch.allclose(first, other)


def test_neighbours_of_an_ablated_head_are_bit_identical():
    model, names = random_model(TASK), ["L0H0", "L0H1", "L0H2"]
    clean, cut = (run(model, DATA, i, read=names).activations for i in ([], ablate.zero("L0H1")))
    assert [torch.equal(clean[name], cut[name]) for name in names] == [True, False, True]


def test_zeroing_every_head_leaves_embeddings_and_biases():
    model = random_model(TASK, biases=True)
    stream = model.W_E[DATA.tokens[:, -1]] + model.b_O.sum(0)
    close(
        run(model, DATA, ablate.zero(heads(model))).logits,
        (stream @ model.W_U + model.b_U).detach(),
    )


def test_a_mean_of_another_length_must_be_pooled():
    model, short = random_model(TASK), OTHER.tokens[:, :4]
    with pytest.raises(CircuitsError, match="7 positions.*have 4.*pooled=True"):
        run(model, DATA, ablate.mean("L0H0", over=short))
    out = run(model, DATA, ablate.mean("L0H0", over=short, pooled=True))
    assert "pooled mean over 12 given inputs" in out.method["interventions"][0]


def test_padding_changes_nothing():
    model = random_model(TASK, **FULL)
    padded = Data(DATA.tokens[:2], answer_at=torch.tensor([3, 6]))
    cut = ablate.zero("L1H0", at=where.ANSWER)
    alone = [run(model, DATA.tokens[i : i + 1, :end], cut).logits for i, end in enumerate((4, 7))]
    close(run(model, padded, cut).logits, torch.cat(alone))


def test_an_intervention_keeps_its_own_reference():
    model, tokens = random_model(TASK), OTHER.tokens.clone()
    cut = ablate.mean("L0H0", over=tokens)
    before = run(model, DATA, cut).logits
    tokens.zero_()
    assert torch.equal(run(model, DATA, cut).logits, before)


def test_twins_lack_exactly_the_symbol():
    originals, twins = patch.twins(TASK, TASK.sample(300), "c")
    for text, twin in zip(originals.texts(), twins.texts(), strict=True):
        assert twin in [text.replace("c", other) for other in set(text) - {"c"}]
    assert torch.equal(twins.answers, originals.answers - 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ablate.zero("L2H0"), "no L2H0: its heads are L0H0 to L1H2"),
        (lambda: ablate.zero("L0H3"), "no L0H3"),
        (lambda: ablate.zero("head 3"), "Unknown site"),
        (lambda: ablate.zero([]), "at least one site"),
        (lambda: ablate.zero("L0.mlp"), "attention-only"),
        (lambda: ablate.zero("L0H0", at="z"), "Unknown symbol 'z'"),
        (lambda: ablate.zero("L0H0", at=7), "no position 7"),
        (lambda: ablate.zero("L0H0", at="#1"), "never fired"),
        (lambda: ablate.zero("L0H0.pattern"), "do not sum to one"),
        (lambda: [ablate.zero("L0H0"), ablate.mean("L0H0", OTHER)], "would overwrite"),
        (lambda: patch.activation("L0H0", OTHER[:3]), "row by row"),
        (lambda: ablate.mean("L0H0", UniqueCount(3, 5).sample(9)), "different vocabularies"),
        (lambda: edit("L0H0", lambda x, _: x / 0), "NaN or infinite"),
        (lambda: edit("L0H0", lambda x, _: x[0]), r"returned \[7, 4\]"),
    ],
)
@pytest.mark.parametrize("fast", [True, False])
def test_misleading_requests_are_refused(make, message, fast):
    with pytest.raises(CircuitsError, match=message):
        run(random_model(TASK), DATA, make(), fast=fast)
