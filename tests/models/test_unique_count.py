import numpy as np
import pytest

import models
from circuits import CircuitsError, run
from models import UniqueCount


def test_ids_are_the_puzzles():
    assert UniqueCount().vocab.ids(["a", "j", "BOS", "ANS", "#1", "#10"]) == [0, 9, 10, 11, 12, 21]


@pytest.mark.parametrize(("size", "length"), [(10, 10), (3, 8), (30, 4), (1, 1)])
def test_balanced_counts_are_right_and_even(size, length):
    task = UniqueCount(size, length)
    data = task.sample(20_000, distribution="balanced")
    counts = np.array([len(set(row[1:-1])) for row in data.tokens.tolist()])
    assert [task.vocab.outputs[i] for i in data.answers] == [f"#{k}" for k in counts]
    assert np.bincount(counts)[1:] / 20_000 == pytest.approx(1 / min(size, length), abs=0.012)
    for position in (1, length):
        assert data.tokens[:, position].bincount() / 20_000 == pytest.approx(1 / size, abs=0.012)
    assert task.parse(data.texts()[0]).tokens.equal(data.tokens[:1])


def test_samples_are_seeded_and_can_be_restricted():
    first, same, other = (UniqueCount().sample(99, seed, symbols="cj") for seed in (1, 1, 2))
    assert first.texts() == same.texts() != other.texts()
    assert set("".join(first.texts())) == {"c", "j"}


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 10**12}, {"seed": -1}, {"distribution": "x"}])
def test_bad_samples(options):
    with pytest.raises(CircuitsError, match=next(iter(options))):
        UniqueCount().sample(**{"n": 5} | options)


def test_the_bundled_model_is_the_puzzles_size_and_always_right_on_a_sample(counter):
    model, task = counter
    assert models.count_parameters(model) == 9600
    assert run(model, task.sample(100_000, 2026, "balanced")).accuracy == 1


def test_a_planted_model_is_exact_at_its_size_limit():
    task = UniqueCount(256, 256)
    model, _ = models.planted({"L1H0": task.vocab.symbols}, task, n_heads=1)
    assert run(model, task.sample(100, 0, "balanced"), fast=False).accuracy == 1
