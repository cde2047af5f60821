"""The measures behind the histogram conjectures, on planted cases."""

import numpy as np
import pandas as pd
import pytest
import torch

import models
from circuits import CircuitsError, Table
from interp.histogram import abruptness, by_shape, learning, midway, phases, same_phase, trace
from models import Mixer, Recipe, constructions

TIME = np.linspace(0, 1, 401)
STEPS = ("step", [*map(str, range(len(TIME)))])


def ramp(start, width):
    return np.clip((TIME - start) / width, 0, 1)


def letters(starts, width):
    rows = [0.2 + 0.8 * ramp(start, width) for start in starts]
    return Table.of("", rows, ("letter", [*map(str, range(len(rows)))]), STEPS, {})


def test_a_staircase_has_few_letters_midway():
    assert midway(letters(np.arange(8) / 8, 1 / 8)) == pytest.approx(1 / 16, abs=0.005)


@pytest.mark.parametrize("width", [0.02, 0.5])
def test_letters_that_rise_together_are_all_midway_however_quickly(width):
    assert midway(letters([0.3] * 8, width)) == 1


def test_a_run_that_never_learns_has_no_rise_to_judge():
    with pytest.raises(CircuitsError, match="never measured between 40% and 80%"):
        midway(letters([2, 2], 1))


@pytest.mark.parametrize(
    ("fit", "clock", "expected"),
    [
        (ramp(0.5, 0.1), TIME, 0.51 / 0.59),
        (ramp(0, 1), TIME, 1 / 9),
        (0.3 + 0.6 * TIME, TIME, 1 / 9),
        (TIME**4, TIME**4, 1 / 9),  # The wait is only the learning rate's warm-up.
        (0.3 * ramp(0.5, 0.01), TIME, 0),
    ],
)
def test_abruptness(fit, clock, expected):
    progress = Table.of("", [fit, clock], ("", ["direction", "clock"]), STEPS, {})
    assert abruptness(progress) == pytest.approx(expected)


@pytest.mark.parametrize(("mixer", "expected"), [("bos", 1), ("dot", 1), ("lin+sftm", 0)])
def test_only_relation_counting_has_a_direction(mixer, expected):
    built = constructions.orthogonal(mixer, d_model=12, n_symbols=8, length=4)
    fit = learning.direction_fit(built.model, built.task.sample(500))
    assert fit == pytest.approx(expected, abs=0.05)


def test_a_letter_without_its_neuron_alone_is_wrong():
    built = constructions.orthogonal("lin", n_symbols=4, length=4)
    built.model.blocks[0].mlp.W_out.data[2] = 0  # It now answers 1 for every C.
    data = built.task.sample(200)
    ones = float((data.truth[data.tokens == 2] == 1).float().mean())
    assert learning.letter_accuracy(built.model, data).tolist() == pytest.approx([1, 1, ones, 1])


@pytest.mark.slow
def test_tracing_does_not_change_the_training():
    spec, recipe = Mixer("bos+sftm", 8, 8, 4, 4), Recipe(steps=30, attempts=1, warmup=0)
    found = trace(spec, recipe, seed=3, n=100)
    alone = models.train(spec.task, None, 3, recipe, spec).model
    torch.testing.assert_close(found.trained.model.state_dict(), alone.state_dict(), rtol=0, atol=0)
    last = learning.letter_accuracy(alone, spec.task.sample(100))
    assert found.letters.frame["30"].tolist() == last.tolist()
    assert found.progress["clock", "1"] == recipe.learning_rate


@pytest.mark.parametrize(
    ("attempts", "n", "message"), [(2, 100, "attempts=1"), (1, 1, "holds .*. Raise n")]
)
def test_bad_traces(attempts, n, message):
    with pytest.raises(CircuitsError, match=message):
        trace(Mixer(), Recipe(steps=1, attempts=attempts), n=n)


def results(*rows):
    return pd.DataFrame(rows, columns=[*phases.CELL, *phases.SHAPE, "accuracy"])


def test_phases_are_compared_by_their_means_at_shared_cells():
    found = by_shape(
        results(
            *[(8, 4, "dot", 1, 1, accuracy) for accuracy in (0.85, 0.99)],
            (8, 4, "lin", 1, 1, 0.3),
            (2, 4, "lin", 1, 1, 0.3),
            (8, 4, "dot", 2, 1, 0.95),
            (8, 4, "lin", 2, 1, 0.95),
            (8, 4, "dot", 1, 4, 1.0),
            (8, 4, "lin", 1, 4, 0.8),
        )
    )
    assert list(found.frame) == ["8, 4 dot", "8, 4 lin"]
    assert "1/2 with 1 layer, 1 head" in found.method["seeds"]
    assert same_phase(found) == {"1 layer, 4 heads": 1, "2 layers, 1 head": 0.5}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"accuracy": [1]}), "no architecture.d_model"),
        (results((8, 4, "dot", 1, 1, 1), (8, 4, "lin", 2, 1, 1)), "with every number of layers"),
        (results((8, 4, "dot", 2, 1, 1)), "one layer and one head"),
    ],
)
def test_phases_that_cannot_be_compared(table, message):
    with pytest.raises(CircuitsError, match=message):
        same_phase(by_shape(table))
