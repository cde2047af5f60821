"""Results do not depend on the caller's default precision, or on whether gradients are on."""

from contextlib import contextmanager

import pytest
import torch

import models
from circuits import Pairs, simplex, verify
from interp import sweep
from interp.circuit import Settings, circuit
from interp.decompile import decompile
from interp.explain import explain
from models.built import coherence, pcoc
from tests import copier

GROUPS = {"L1H0": "a", "L1H1": "bc"}
RECIPE = models.Recipe(steps=2, batch_size=8, attempts=1)
SPEC = """
seeds = 2
task = {name = "histogram", n_symbols = 3, length = 2}
architecture = {d_model = 4, d_mlp = 2}
recipe = {steps = 2, batch_size = 4}
"""


@contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def planted(groups=GROUPS):
    return models.planted(groups, models.UniqueCount(3, 3), 2)


@pytest.mark.slow
@float64()
def test_reports_with_float64_as_the_default():
    model, task = planted()
    report = explain(model, task, n=100, minutes=0)
    assert report["partition"] == {"L1H0": ["a"], "L1H1": ["b", "c"]} and report["routes"]["a"]
    assert decompile(model, task)["exact"]["disagreements"] == 0
    judged = circuit(model, Pairs.resampled(model, task.sample(40)), Settings(20, "attribution"))
    assert judged["faithfulness"] == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_a_program_of_picks_with_float64_as_the_default():
    model = copier.model()
    with float64():
        assert decompile(model, copier.inputs(400), minutes=1000)["verdict"] == "faithful"


def test_analyses_and_built_models_with_float64_as_the_default():
    mixer, histogram = models.load("histogram-dot-sftm")
    usual = simplex.probe(mixer, histogram, "ABC", "A", resolution=4).answer.frame
    with float64():
        assert simplex.probe(mixer, histogram, "ABC", "A", resolution=4).answer.frame.equals(usual)
        assert verify.exhaustive(*planted({"L1H0": "ab"}), bounds=False).wrong == 3**3 - 2**3
        sums = pcoc.prefix_sum(3).compile()(torch.tensor([[1.0, 2, 3, 0]]))
        assert sums[0, :3, 0].tolist() == pytest.approx([1, 3, 6])


@pytest.mark.slow
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_what_needs_gradients_turns_them_on(mode, tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    cells = sweep.read(tmp_path / "spec.toml")
    shape = models.Transformer(7, 5, n_layers=1, n_heads=1, d_model=8, positions=True)
    model, task = shape.create(), models.MaxOfList(3, 2)
    expected = models.repair(model, task, 1, recipe=RECIPE).wrong
    with mode():
        assert sweep.estimate(cells[:1])["core_seconds"] > 0
        assert sweep.run(cells, tmp_path / "out", processes=1)["done"] == 2
        assert models.repair(model, task, 1, recipe=RECIPE).wrong == expected
        coherence.search.cache_clear()
        assert coherence.coherence(coherence.search(3, 2)) == pytest.approx(0.5, abs=0.01)
