import itertools
import random

import pytest
import torch

from circuits import CircuitsError, Data
from circuits.data import NO_ANSWER, splitting


def words(seed):
    rng = random.Random(seed)
    return [[rng.randrange(1, 3) for _ in range(rng.randint(1, 7))] for _ in range(150)]


def begins(short, long):
    return long[: len(short)] == short


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_no_held_out_input_was_seen(seed, causal):
    inputs = words(seed)
    data = Data(inputs)
    fitted, held = splitting.split(data, 0.3, seed, causal)
    assert sorted([*fitted.tolist(), *held.tolist()]) == [*range(len(inputs))]
    assert len({tuple(inputs[i]) for i in held}) == round(0.3 * len({*map(tuple, inputs)}))
    pairs = [(inputs[i], inputs[j]) for i, j in itertools.product(held.tolist(), fitted.tolist())]
    assert not any(ours == theirs for ours, theirs in pairs)
    assert any(begins(*pair) for pair in pairs) != causal
    assert held.equal(splitting.split(data, 0.3, seed, causal)[1])
    assert not held.equal(splitting.split(data, 0.3, seed + 1, causal)[1])


def test_of_one_chain_the_longest_are_held_out():
    data = Data([[1] * length for length in range(1, 11)])
    assert sorted(splitting.split(data, 0.3, 0, causal=True)[1].tolist()) == [7, 8, 9]


def test_a_causal_input_ends_at_its_last_answer_and_padding_is_no_part_of_it():
    answers = [[NO_ANSWER, 1, NO_ANSWER]] * 2 + [[NO_ANSWER, NO_ANSWER, 1]]
    mask = [[1, 1, 1], [1, 1, 1], [0, 1, 1]]
    data = Data([[1, 2, 3], [1, 2, 4], [9, 1, 2]], answers, mask=mask)
    assert splitting.distinct(data, causal=True).tolist() == [0]
    assert splitting.distinct(data, causal=False).tolist() == [0, 1, 2]
    with pytest.raises(CircuitsError, match="one distinct input"):
        splitting.split(data, 0.5, 0, causal=True)
    with pytest.raises(CircuitsError, match="between 0 and 1"):
        splitting.split(data, 1.0, 0, causal=False)


def test_seen_inputs():
    ours, theirs = words(0), words(1)[:30]
    for causal, test in ((True, begins), (False, list.__eq__)):
        expected = [any(test(word, other) for other in theirs) for word in ours]
        assert splitting.seen(Data(ours), Data(theirs), causal).equal(torch.tensor(expected))
