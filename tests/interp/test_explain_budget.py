import re

import pytest

import interp.explain
import models
from circuits import heads, wiring
from interp.explain import budget
from interp.explain.stage import Experiment

TASK = models.UniqueCount()


def experiment(n_layers, n=10_000):
    shape = models.Transformer(len(TASK.vocab.tokens), TASK.n_positions, n_layers)
    return Experiment(shape.create(), TASK, n, 0)


def passes(of):
    return sum(stage.passes(of) for stage in interp.explain._STAGES if stage.applies(of))


def test_a_small_model_has_every_path_tested():
    small = experiment(2)
    names = heads(small.model)
    assert budget.traced_heads(small, dict.fromkeys(names, 0.0)) == names
    assert (budget.circuit_inputs(small), budget.rule_inputs(small)) == (1000, 2000)


def test_a_deep_model_gets_no_more_than_twice_the_work():
    small, deep = experiment(2), experiment(8)
    assert passes(deep) * deep.forward_work < 2 * passes(small) * small.forward_work


@pytest.mark.slow
def test_paths_among_some_heads_are_those_of_the_whole_table():
    model, data, other = experiment(3).model, TASK.sample(20), TASK.sample(20, 1)
    some = wiring.edges(model, data, other, ["L0H1", "L2H0", "L2H3"]).frame
    assert some.shape == (1, 6)
    assert some.equals(wiring.edges(model, data, other).frame.loc[some.index, some.columns])


@pytest.mark.slow
def test_a_deep_model_is_announced_and_its_limits_are_reported(capsys, monkeypatch):
    monkeypatch.setattr("circuits.runtime.progress._WORTH_ANNOUNCING", 0)
    monkeypatch.setattr(budget, "_PATH_WORK", 1)
    report = interp.explain.explain(experiment(4).model, TASK, n=500, minutes=0)
    assert capsys.readouterr().err.startswith("Explaining takes roughly")
    assert re.search(r"Paths were tested only among the \d of 16 heads", str(report))
