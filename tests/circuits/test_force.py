"""Forced attention and path patching against rules written as plain loops."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits import CircuitsError, ablate, force, heads, patch, run, where
from models import UniqueCount
from tests.reference import close, forward, random_model

TASK = UniqueCount(4, 5)
DATA, OTHER = TASK.sample(10, seed=1), TASK.sample(10, seed=2)
FULL = {"d_mlp": 7, "normalization": "LN", "positions": True, "biases": True}
A, B, C, D, BOS, ANS = range(6)


def holding(prefix, *ids):
    return [i for i, token in enumerate(prefix) if token in ids]


# Each rule, and the keys that it picks from the prefix that ends at the query.
RULES = [
    (force.to("b"), lambda p: holding(p, B)),
    (force.to(2), lambda p: [2] if len(p) > 2 else []),
    (force.SELF, lambda p: [len(p) - 1]),
    (force.PREVIOUS, lambda p: [len(p) - 2] if len(p) > 1 else []),
    (force.SAME_TOKEN, lambda p: holding(p, p[-1])),
    (force.AFTER_SAME_TOKEN, lambda p: [i + 1 for i in holding(p[:-1], p[-1])]),
    (force.first(["a", "c"]), lambda p: holding(p, A, C)[:1]),
    (force.last(where.symbol(but="bd")), lambda p: holding(p, A, C)[-1:]),
    (force.priority("d", "a", "BOS"), lambda p: holding(p, D) or holding(p, A) or [0]),
    (force.offset(2), lambda p: [len(p) - 3] if len(p) > 2 else []),
    (force.preference("d", "a", "BOS"), lambda p: holding(p, D) or holding(p, A) or [0]),
    (force.largest(by="symbol"), lambda p: holding(p, max({*p} - {BOS, ANS}, default=-1))),
    (
        force.next_larger(by="symbol"),
        lambda p: holding(p, min((t for t in p if p[-1] < t <= D), default=-1)),
    ),
    (
        force.smallest(where.after("b"), by="symbol"),
        lambda p: [
            i
            for i in range(p.index(B) + 1 if B in p else len(p), len(p))
            if p[i] == min(p[p.index(B) + 1 :]) <= D
        ],
    ),
    (force.match("L0H0", force.PREVIOUS), lambda p: [i + 1 for i in holding(p[:-1], p[-1])]),
    (
        force.match("L0H0", force.PREVIOUS, "query"),
        lambda p: holding(p, p[-2]) if len(p) > 1 else [],
    ),
    (force.uniform(~where.token("BOS")), lambda p: list(range(1, len(p)))),
    (force.last("a").otherwise(force.SELF), lambda p: holding(p, A)[-1:] or [len(p) - 1]),
]


@pytest.mark.parametrize("pair", RULES, ids=lambda pair: str(pair[0]))
@settings(max_examples=4)
@given(st.integers(0, 5), st.booleans(), st.booleans(), st.booleans())
def test_rules_match_the_reference(pair, index, only_answer, to_bos, full):
    model, (rule, keys_of) = random_model(TASK, index, **(FULL if full else {})), pair
    head, missing = heads(model)[index], []

    def forced(pattern):
        for row, tokens in enumerate(DATA.tokens.tolist()):
            for query in [6] if only_answer else range(7):
                keys = keys_of(tokens[: query + 1])
                missing.append(not keys)
                if keys := keys or [0] * to_bos:
                    pattern[row, query] = np.isin(np.arange(7), keys) / len(keys)
        return pattern

    expected = forward(model, DATA.tokens, {f"{head}.pattern": forced, "L1H0": lambda z: 0 * z})[0]
    ours = force.attention(
        head, rule, "ANS" if only_answer else None, "BOS" if to_bos else force.UNCHANGED
    )
    for fast in (True, False):
        out = run(model, DATA, ablate.zero("L1H0"), ours, fast=fast, batch_size=4)
        assert out.method["evaluator"] == ("hooks" if not fast else "dense" if full else "fast")
        close(out.logits, expected[:, -1])
        assert list(out.fallback_rates.values()) == [pytest.approx(np.mean(missing))]


def test_bos_gives_its_value_and_the_natural_pattern_changes_nothing():
    model = random_model(TASK)
    seen = run(model, DATA, force.attention("L1H1", "BOS"), read=["L1H1", "L1H1.v"]).activations
    close(seen["L1H1"], seen["L1H1.v"][:, :1].expand(-1, 7, -1))
    clean = run(model, DATA, read="L0H1.pattern")
    natural = force.attention("L0H1", force.given(clean.activations["L0H1.pattern"]))
    close(run(model, DATA, natural, batch_size=3).logits, clean.logits)


@given(st.integers(0, 5), st.sampled_from([0.5, 2.0]))
def test_blocking_renormalises_even_a_saturated_softmax(index, scale):
    model = random_model(TASK, index, scale, dtype="float64")
    head, seen = heads(model)[index], forward(model, DATA.tokens)[1]
    scores = torch.tensor(seen[f"{head}.q"] @ seen[f"{head}.k"].transpose(0, 2, 1) / 2)
    hidden = (DATA.tokens <= B)[:, None, :] | torch.ones(7, 7).triu(1).bool()
    out = run(model, DATA, force.block(head, ["a", "b"]), read=f"{head}.pattern")
    close(
        out.activations[f"{head}.pattern"], scores.masked_fill(hidden, -torch.inf).softmax(-1), 2e-3
    )


@settings(max_examples=20)
@given(
    st.sampled_from("qkv"),
    st.sets(st.sampled_from(["L0H0", "L0H2", "L1H1"]), min_size=1),
    st.booleans(),
)
def test_path_patching_matches_the_reference(part, senders, full):
    model = random_model(TASK, 1, 0.4, n_layers=3, **(FULL if full else {}))
    ours, theirs = (forward(model, data.tokens)[1] for data in (DATA, OTHER))
    W_O = model.W_O.detach().double().numpy()
    change = sum((theirs[s] - ours[s]) @ W_O[int(s[1]), int(s[3])] for s in senders)
    read = forward(model, DATA.tokens, {"L2.resid_pre": lambda x: x + change})[1][f"L2H1.{part}"]
    expected = forward(model, DATA.tokens, {f"L2H1.{part}": lambda _: read})[0]
    close(
        run(model, DATA, patch.path(senders, f"L2H1.{part}", OTHER), batch_size=4).logits,
        expected[:, -1],
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: force.attention("L0H0", "b"), "position 0 of input '.*' with no key"),
        (lambda: force.attention("L1H0", "ANS", at=1), "cannot see the future"),
        (lambda: force.attention("L0H0", "b", fallback="c"), "no key"),
        (lambda: force.attention("L1H0", force.given(torch.full((7, 7), 1 / 7))), "the future"),
        (lambda: force.attention("L0H0", force.given(torch.eye(7) * 2)), "sum to one"),
        (lambda: force.attention("L0H0", force.given(torch.eye(5))), "5 positions"),
        (lambda: force.attention("L0H0", force.given(torch.eye(7).expand(12, 7, 7))), "for 12"),
        (lambda: force.attention("L0.attn", force.SELF), "Expected a head"),
        (lambda: force.block("L0H0", "BOS"), "no key"),
        (lambda: force.block("L0H0", "#1"), "never fired"),
        (lambda: patch.path("L1H0", "L1H1.q", OTHER), "not in an earlier layer"),
        (lambda: patch.path("L0H0", "L1H1", OTHER), "ends in a head's .q"),
    ],
)
@pytest.mark.parametrize("fast", [True, False])
def test_impossible_attention_is_refused(make, message, fast):
    with pytest.raises(CircuitsError, match=message):
        run(random_model(TASK), DATA, make(), fast=fast)
