from math import comb

import pytest
import torch

import models
from circuits import Pairs, run
from circuits.graph.trials import Trials
from circuits.shares import KeptAnswers


def tally(*answers):
    """Each answer is its code, how often it occurs and how often it is kept."""
    codes = [code for code, count, _ in answers for _ in range(count)]
    kept = [i < hits for _, count, hits in answers for i in range(count)]
    return KeptAnswers.of(torch.tensor(codes), torch.tensor(kept))


def test_a_rare_answer_is_lost_though_most_answers_are_kept():
    counted = tally((3, 960, 960), (-7, 40, 15))
    assert (counted.codes.tolist(), counted.shares.tolist()) == ([-7, 3], [0.375, 1])
    assert (counted.commonest, counted.lost(0.9)) == (0.96, {-7: 0.375})


@pytest.mark.parametrize("others", [0, 1, 30])
def test_the_test_is_exact_and_allows_for_the_number_of_answers(others):
    for hits in range(21):
        chance = sum(comb(20, k) * 0.9**k * 0.1 ** (20 - k) for k in range(hits + 1))
        counted = tally((0, 20, hits), *((code + 1, 5, 5) for code in range(others)))
        assert bool(counted.lost(0.9)) == (chance < 0.05 / (others + 1))


@pytest.mark.parametrize("hooked", [False, True])
def test_what_a_circuit_keeps_of_each_answer(hooked):
    model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 4), 2)
    if hooked:  # Then there is no masked pass.
        model.blocks[0].hook_resid_pre.add_perma_hook(lambda x, hook: x)
    pairs = Pairs.resampled(model, task.sample(200))
    trials = Trials(model, pairs)
    retention = trials.retention(trials.graph.mask())
    before, after = (run(model, data).predictions for data in (pairs.clean, pairs.corrupt))
    assert retention.inputs.tolist() == [*map(str.__eq__, before, after)]
    for name, row in retention.by_answer.items():
        kept = sum(a == b == name for a, b in zip(before, after, strict=True))
        assert row == {"n": before.count(name), "kept": kept / before.count(name)}
    assert retention.commonest == max(map(before.count, before)) / len(before)
    assert (trials.network is None) == hooked and retention.lost
