"""Learned subspaces, on a hand-built model whose variable lies in a known, rotated subspace."""

from dataclasses import replace

import pytest
import torch

import models
from circuits import CircuitsError, Data, Vocab, ablate, dense, patch, plot, probe, run, where
from circuits.probe.subspaces import searching
from circuits.probe.subspaces.learning import Learner
from circuits.program import (
    POSITION,
    TOKEN,
    Program,
    choose,
    key,
    members,
    name,
    number,
    pick,
    variable,
)
from tests.lens import bridge, tiny

DISTRACTORS, LENGTH = 3, 4
WIDTH = 20  # a token's bits from 0, those that are read from 6, unread ones from 12; position 0


def planted(bits, seed=0, late=0, sets=False):
    """A model that repeats its first token, and the basis of that token's highest `bits`.

    L0H0 copies the token's bits to where the logits read them, but for the lowest `late`, which
    L1H0 copies. L1H0 also writes the highest bits where nothing reads them. The stream is rotated.
    With `sets`, the outputs are the bits.
    """
    total = bits + DISTRACTORS
    signs = 2.0 * ((torch.arange(2**total)[:, None] >> torch.arange(total)) % 2) - 1
    model = tiny(
        n_heads=1,
        d_model=WIDTH,
        d_head=8,
        d_vocab=2**total,
        d_vocab_out=total if sets else 2**total,
        attn_only=True,
        normalization_type=None,
    )
    for weight in model.parameters():
        weight.zero_()
    generator = torch.Generator().manual_seed(seed)
    axes = torch.linalg.qr(torch.randn(WIDTH, WIDTH, generator=generator)).Q
    own, read, unread = axes[:total], axes[6 : 6 + total], axes[12 : 12 + bits]
    model.embed.W_E.copy_(signs @ own)
    model.pos_embed.W_pos[0] = axes[-1]
    first, second = (block.attn for block in model.blocks)
    for head in (first, second):
        head.W_K[0, :, 0], head.b_Q[0, 0], head.W_V[0, :, :total] = axes[-1], 60, own.T
    first.W_O[0, late:total], second.W_O[0, :late] = read[late:], read[:late]
    second.W_O[0, DISTRACTORS:total] = 4 * unread
    model.unembed.W_U.copy_(3 * (read.T if sets else read.T @ signs.T))
    return model, read[DISTRACTORS:].T


def inputs(bits=1, n=400, seed=0, **options):
    size = 2 ** (bits + DISTRACTORS)
    tokens = torch.randint(size, (n, LENGTH), generator=torch.Generator().manual_seed(seed))
    return Data(tokens, **options)


FIRST = number(pick(TOKEN, key(POSITION).eq(0)))
HIGH = variable("high", FIRST // 2**DISTRACTORS, at="L0.attn")
REPEAT = Program(name(HIGH * 2**DISTRACTORS + FIRST % 2**DISTRACTORS))


def search(model, data=None, program=REPEAT, **options):
    options = {"at": -1, "ranks": [1], "steps": 40} | options
    return probe.subspace(model, inputs() if data is None else data, program, "high", **options)


def overlap(result, truth):
    """The cosine of the widest angle between the subspaces."""
    return float(torch.linalg.svdvals(truth.T @ result.bases[truth.shape[1]]).min())


@pytest.fixture(scope="module")
def found():
    return search(planted(1)[0], ranks=[1, 2])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("bits", [1, 2, 3])
def test_a_planted_variable_is_found_at_its_true_rank(bits, seed):
    model, truth = planted(bits, seed)
    result = probe.subspace(model, inputs(bits), REPEAT, HIGH, ranks=range(1, 5), seed=seed)
    assert (result.verdict, result.rank, result.site) == ("found", bits, "L0.attn")
    assert overlap(result, truth) > 0.95
    scores = result.by_rank.frame[str(bits)]
    assert min(result.score, scores["others kept"]) > 0.98
    assert max(result.untrained, scores["random"], scores["whole site"]) < 0.3


@pytest.mark.parametrize(("late", "verdict"), [(0, "idle"), (1, "dormant")])
def test_a_swap_that_works_by_a_dormant_path_is_no_finding(late, verdict):
    """L1 holds the variable where nothing reads it. With `late`, it also holds a bit in use."""
    model, _ = planted(1, late=late)
    result = search(model, site="L1.attn", steps=60)
    assert result.score > 0.9
    assert (result.verdict, result.found, result.rank) == (verdict, False, None)
    assert "is not found" in result.sentence
    assert "dormant path" in result.sentence
    with pytest.raises(CircuitsError, match="give its rank="):
        result.swap(inputs(seed=1))
    assert run(model, inputs(), result.swap(inputs(seed=1), rank=1)).logits.shape == (400, 16)


def test_an_untrained_model_and_a_wrong_program_are_told_apart():
    model, _ = planted(1)
    untrained = search(probe.untrained_twin(model, seed=5), steps=5)
    assert (untrained.verdict, untrained.rank) == ("unfollowed", None)
    assert "no better than an untrained model" in untrained.sentence
    wrong = search(model, program=Program(name(HIGH * 8 + FIRST % 4)), steps=5)
    assert wrong.verdict == "unfollowed"
    assert "untrained" not in wrong.sentence


def test_too_low_a_rank_finds_nothing():
    result = search(planted(2)[0], inputs(2))
    assert (result.verdict, result.rank) == ("weak", None)


def test_a_subspace_that_takes_other_variables_along_is_no_finding(found):
    scores = found._ranks[1]
    learned = scores.learned._replace(kept=replace(scores.learned.kept, value=0.5))
    assert replace(found, _ranks={1: scores._replace(learned=learned)}).verdict == "entangled"


def test_what_an_untrained_twin_does_too_is_no_finding(monkeypatch):
    monkeypatch.setattr(searching, "untrained_twin", lambda model, seed: planted(1, seed=1)[0])
    assert search(planted(1)[0]).verdict == "trivial"


def test_the_swap_equals_a_hook_and_mixes_with_others(found):
    (model, _), base, source = planted(1), inputs(n=50, seed=1), inputs(n=50, seed=2)
    basis = found.bases[1]
    donor = model.run_with_cache(source.tokens)[1]["blocks.0.hook_attn_out"]

    def by_hand(x, hook):
        x[:, -1] += (donor - x)[:, -1] @ basis @ basis.T

    expected = model.run_with_hooks(base.tokens, fwd_hooks=[("blocks.0.hook_attn_out", by_hand)])
    for fast in (True, False):
        out = run(model, base, found.swap(source), batch_size=7, fast=fast)
        torch.testing.assert_close(out.logits, expected[:, -1], atol=1e-4, rtol=1e-4)
    high, low = source.tokens[:, 0] // 8 * 8, base.tokens[:, 0] % 8
    assert out.predicted.equal(high + low)
    mixed = [ablate.zero("L1H0"), patch.activation("L0.attn", source), found.swap(base)]
    assert run(model, base, mixed).predicted.equal(
        base.tokens[:, 0] - low + source.tokens[:, 0] % 8
    )
    assert run(model, base, found.swap(source, at=1)).predicted.equal(base.tokens[:, 0])
    with pytest.raises(CircuitsError, match="lies in 20 dimensions"):
        run(tiny(), base, found.swap(source))
    with pytest.raises(CircuitsError, match=r"learned are \[1, 2\]"):
        found.swap(source, rank=3)


def test_the_scores_are_those_of_run_on_inputs_used_for_nothing_else(spy):
    drawn, (model, _) = spy(searching.CausalModel, "draw"), planted(2)
    repeated = Data(inputs(2).tokens.repeat(2, 1))
    result = search(model, repeated, steps=20)
    seen = [{*map(tuple, [*p.inputs.tokens.tolist(), *p.sources.tokens.tolist()])} for p in drawn]
    assert sum(map(len, seen)) == len(set().union(*seen))
    base, source = drawn[2].inputs, drawn[2].sources
    wanted = source.tokens[:, 0] // 8 * 8 + base.tokens[:, 0] % 8
    changes = wanted != base.tokens[:, 0]
    for row, swap in [
        ("learned, rank 1", result.swap(source, rank=1)),
        ("whole site", patch.activation("L0.attn", source, at=-1)),
    ]:
        right = (run(model, base, swap).predicted == wanted).double()
        assert result.table[row, "score"] == pytest.approx(float(right[changes].mean()))
        assert result.table[row, "kept"] == pytest.approx(float(right[~changes].mean()))
        assert result.table[row, "95% low"] < result.table[row, "score"] < 0.6


def test_it_displays_and_draws(found):
    assert found.sentence.startswith("high is in a subspace of rank 1 of L0.attn at position -1")
    assert found.sentence in repr(found)
    sizes = found.method["inputs to train, choose the rank and score"]
    assert sum(sizes) == len(inputs().tokens.unique(dim=0))
    assert "&lt;b&gt;" in replace(found, at=where.token("<b>"))._repr_html_()
    assert [line.x for line in plot.lines(found.by_rank).data] == [("1", "2")] * 5


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("hooked", [False, True])
def test_padded_inputs_with_sets_at_many_positions(side, hooked, spy):
    (model, truth), passes = planted(1, sets=True), spy(dense, "logits")
    if hooked:  # The dense evaluator does not take a model with hooks.
        model.add_hook("hook_embed", lambda x, hook: None)
    real = torch.arange(LENGTH) < 3 + torch.arange(400)[:, None] % 2
    data = inputs(
        answers=torch.zeros(400, LENGTH, 4, dtype=torch.long),
        mask=real if side == "right" else real.flip(1),
        vocab=Vocab.numbered(16, 4),
    )
    bits = {str(i): (FIRST // 2**i % 2).eq(1) for i in range(DISTRACTORS)}
    program = Program(members(bits | {"3": HIGH.eq(1)}))
    result = search(model, data, program, at=POSITION > 0)
    assert (result.rank, bool(passes)) == (1, not hooked)
    assert overlap(result, truth) > 0.9


def test_a_variable_gives_its_own_site_and_positions():
    high = variable("high", FIRST // 8, at="L0H0", where=POSITION.eq(3))
    model, program = planted(1)[0], Program(name(high * 8 + FIRST % 8))
    result = search(model, program=program, at=None, ranks=None)
    assert (result.rank, result.site, [*result.bases]) == (1, "L0H0", [1, 2, 4, 8])
    assert result.at.mask(inputs())[0].tolist() == [False, False, False, True]
    earlier = search(model, program=program, at=2, steps=1)
    assert earlier.verdict == "idle"
    assert earlier.method["the program's variable is swapped"] == "at its own positions"


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_things_are_left_alone(mode, found):
    model = planted(1)[0].requires_grad_().train()
    model.unembed.W_U.grad = torch.ones_like(model.unembed.W_U)
    weights, state = [weight.clone() for weight in model.parameters()], torch.get_rng_state()
    with mode():
        result = search(model, inputs(), ranks=[1, 2])
    assert result.bases[1].allclose(found.bases[1], atol=1e-4)
    assert not result.bases[1].requires_grad
    assert all(map(torch.equal, weights, model.parameters()))
    assert [w.grad.mean() for w in model.parameters() if w.grad is not None] == [1]
    assert model.training
    assert torch.get_rng_state().equal(state)
    assert not any(point.fwd_hooks for point in model.hook_dict.values())


def test_weights_made_under_inference_mode():
    with torch.inference_mode():
        model, _ = planted(1)
    assert search(model).found
    model.add_hook("hook_embed", lambda x, hook: None)
    with pytest.raises(CircuitsError, match="outside that mode"):
        search(model)


def test_the_batch_bounds_a_pass_and_changes_nothing(spy):
    model, _ = planted(1)
    whole, passes = search(model, steps=3), spy(Learner, "_logits")
    assert search(model, steps=3, batch_size=25).bases[1].allclose(whole.bases[1], atol=1e-3)
    assert max(map(len, passes)) <= 25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "site"),
    [
        (lambda: bridge("Llama")[0], "L0.mlp"),
        (lambda: tiny(attention_dir="bidirectional").to(torch.bfloat16), "L1H2.v"),
    ],
)
def test_other_architectures_are_searched_by_hooks(make, site):
    data = inputs(lengths=3 + torch.arange(400) % 2)
    start, result = (search(make(), data, site=site, at=None, steps=steps) for steps in (1, 5))
    assert result.verdict == "unfollowed"
    assert not result.bases[1].allclose(start.bases[1], atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": [21]}, "ranks from 1 to 20"),
        ({"ranks": []}, "ranks from 1 to 20"),
        ({"ranks": [0]}, "A rank must be a positive"),
        ({"steps": 0}, "steps must be a positive"),
        ({"batch_size": 0}, "batch_size must be a positive"),
        ({"site": "L0H0.pattern"}, "is attention"),
        ({"site": ["L0.attn", "L1.attn"]}, "lies in one site"),
        ({"at": POSITION > 9}, "No input has"),
        ({"at": 1}, "changes the program's answer for 0"),
        ({"data": inputs(n=40)}, "Give more inputs"),
        ({"data": inputs(n=4)}, "Give more inputs"),
        ({"data": inputs(answers=torch.zeros(400, LENGTH))}, "real numbers"),
        ({"program": Program(TOKEN)}, "no variable 'high'; it has none"),
        ({"program": Program(name(variable("high", FIRST)))}, "is at none"),
        ({"program": Program(name(HIGH, "#"))}, "names none of the model's outputs"),
        ({"program": Program(members({"1": HIGH > 0}))}, "answer is a set"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(CircuitsError, match=message):
        search(planted(1)[0], **options)


@pytest.mark.slow
def test_an_adders_carry_is_used_at_one_position_and_idle_at_another(external):
    folder = external / "canon" / "arena-sum"
    model, task = models.load(folder, data=folder / "inputs.jsonl")
    digits = [number(pick(TOKEN, key(POSITION).eq(position))) for position in range(9)]
    carry = variable("carry", digits[3] + digits[8] >= 10, at="L0.attn", where=POSITION.eq(11))
    tens = (digits[2] + digits[7] + choose(carry, 1, 0)) % 10
    program, data = Program(choose(POSITION.eq(11), name(tens), None)), task.sample(2000)
    verdicts = [probe.subspace(model, data, program, carry, at=at, ranks=2) for at in (11, 8)]
    assert [result.verdict for result in verdicts] == ["found", "idle"]
