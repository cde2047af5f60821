import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits import ablate, partition, run
from circuits.qkov import steps
from models import Transformer, UniqueCount, planted
from tests.reference import random_model, relabelled

RELEASED = {"L1H0": "b", "L1H1": "f", "L1H2": "adgh", "L1H3": "ceij"}
BUNDLED = {"L1H0": "ehi", "L1H1": "bfj", "L1H2": "cdg", "L1H3": "a"}


def groups_of(model, task, n=600):
    found = partition.discover(model, task, n)
    assert not found.shared and not found.unassigned
    return {head: "".join(group) for head, group in found.groups.items()}


def assert_ablations(model, task, groups, present_at_most, absent_at_least):
    for head, group in groups.items():
        rest = [s for s in task.vocab.symbols if s not in group]
        cut = ablate.mean(head, over=task.sample(5000, 1, symbols=rest), at="ANS")
        assert run(model, task.sample(5000, 2).containing(group), cut).accuracy <= present_at_most
        assert run(model, task.sample(5000, 3, symbols=rest), cut).accuracy >= absent_at_least


@settings(max_examples=12)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=12), st.integers(2, 11))
def test_any_planted_partition_is_found(owners, length):
    task, groups = UniqueCount(len(owners), length), {}
    for symbol, owner in zip(task.vocab.symbols, owners, strict=True):
        groups[f"L1H{owner}"] = groups.get(f"L1H{owner}", "") + symbol
    model, _ = planted(groups, task)
    assert run(model, task.sample(1000, distribution="balanced")).accuracy == 1
    assert groups_of(model, task) == groups


@pytest.mark.parametrize("sharers", [2, 3, 4])
def test_shared_and_uncounted_symbols_are_reported_so(sharers):
    own = ["ab", "cd", "ef", "gh"]
    found = partition.discover(
        *planted({f"L1H{h}": own[h] + "i" * (h < sharers) for h in range(4)})
    )
    assert ["".join(group) for group in found.groups.values()] == own
    assert found.shared == {"i": [f"L1H{h}" for h in range(sharers)]}
    assert found.unassigned == ["j"]


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_found_in_an_untrained_model(seed):
    task = UniqueCount()
    for model in (Transformer(22, 12).create(seed), random_model(task, seed, 1.0)):
        found = partition.discover(model, task, 600)
        assert (found.groups, found.shared, found.unassigned) == ({}, {}, list("abcdefghij"))


@pytest.mark.parametrize(("source", "truth"), [("released", RELEASED), ("counter", BUNDLED)])
def test_trained_models_under_relabelling(request, source, truth):
    model, task = request.getfixturevalue(source)
    assert groups_of(model, task) == truth
    for seed in range(2):
        shuffled, rename = relabelled(model, task, seed)
        expected = {rename(h): "".join(sorted(map(rename, group))) for h, group in truth.items()}
        assert groups_of(shuffled, task) == expected


def test_ablation_on_the_released_model(released):
    assert_ablations(*released, RELEASED, 0.005, 0.995)


def test_ablation_on_the_bundled_model(counter):
    assert_ablations(*counter, BUNDLED, 0.01, 0.99)


def test_ablation_on_a_planted_model():
    groups = {"L1H0": "j", "L1H1": "abcdefg", "L1H3": "hi"}
    assert_ablations(*planted(groups), groups, 0, 1)


def test_confirmation_counts_the_drop_and_rejects_a_false_group():
    model, task = planted({"L1H0": "abc", "L1H1": "defghij"})
    checked = partition.confirm(model, task, {"L1H0": "abc", "L1H2": "d"}, 1000)
    assert checked.confirmed == {"L1H0": True, "L1H2": False}
    assert checked.by_size.frame.loc["L1H0"].tolist() == [0, -1, -2, -3]


def test_a_head_with_the_whole_alphabet_cannot_be_confirmed():
    groups = {"L1H0": "abcdefghij"}
    assert partition.confirm(*planted(groups), groups, 100).confirmed == {"L1H0": False}


def test_the_shared_sweep_equals_patching_by_hooks(counter, spy):
    model, task = counter
    passes = spy(steps, "attend")
    quick = partition.discover(model, task, n=300)
    assert len(passes) == 1 + len(task.vocab.symbols)  # the sample, then each set of twins
    passes.clear()
    with model.hooks(fwd_hooks=[("hook_embed", lambda x, hook: x)]):
        by_hooks = partition.discover(model, task, n=300)
    assert not passes
    for ours, theirs in ((quick.shift, by_hooks.shift), (quick.share, by_hooks.share)):
        assert abs(ours.frame - theirs.frame).max(axis=None) < 1e-3


def test_twelve_heads_that_each_carry_a_little_share_the_count():
    heads = [f"L1H{i}" for i in range(12)]
    found = partition.discover(*planted(dict.fromkeys(heads, "abc"), UniqueCount(3, 4), 12), 300)
    assert found.shared == dict.fromkeys("abc", heads) and not found.unassigned


def test_symbols_that_the_sample_lacks_are_still_tested():
    task = UniqueCount(40, 2)
    groups = {"L1H0": list(task.vocab.symbols[:20]), "L1H1": list(task.vocab.symbols[20:])}
    assert len(task.sample(20).tokens.unique()) < 42
    assert partition.discover(*planted(groups, task), n=20).groups == groups


def test_symbols_without_twins_are_not_blamed_on_the_model():
    found = partition.discover(*planted({"L1H0": "ab"}, UniqueCount(2, 1)), n=20)
    assert (found.untested, found.unassigned) == (["a", "b"], [])
