"""What a rerun keeps: models whose analyses failed, were interrupted or were changed."""

import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

import models
from circuits import CircuitsError, partition, run
from interp import sweep
from interp.sweep.analyses import ANALYSES, Analysis
from interp.sweep.cell import Cell
from interp.sweep.jobs import Training
from models.architectures import architecture_of

SAMPLES = Path(__file__).parents[1] / "samples"
HISTOGRAM = """
task = { name = "histogram", n_symbols = 4, length = 3 }
architecture = { mixer = "lin", d_model = 2, d_mlp = 2 }
recipe = { steps = 2 }
"""
COUNTER = """
task = { name = "unique-count", n_symbols = 3, length = 5 }
recipe = { steps = 2, attempts = 1 }
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trainings(spy):
    return spy(Training, "run")


@pytest.fixture
def analysis(monkeypatch):
    """Adds an analysis that meets these `faults` in turn, and gives the list of its calls."""

    def add(name, *faults):
        calls = []

        def measure(model, task):
            calls.append(name)
            if len(calls) <= len(faults):
                raise faults[len(calls) - 1]
            return {name: total(model, task)}

        monkeypatch.setitem(ANALYSES, name, Analysis(models.Task, measure))
        return calls

    return add


def total(model, task):
    return float(run(model, task.sample(8)).logits.sum())


def cells(*analyses, text=HISTOGRAM):
    Path("spec.toml").write_text(f"analyses = {json.dumps(analyses)}\n{text}")
    return sweep.read("spec.toml")


def go(*analyses, text=HISTOGRAM, out="out"):
    """The counts: done, failed and skipped."""
    return tuple(sweep.run(cells(*analyses, text=text), out, processes=1).values())


def only_cell():
    (key,) = sweep.load("out")["key"]
    return Path("out/cells") / key


def test_only_the_failed_analysis_is_run_again(analysis, trainings):
    first, second = analysis("first", MemoryError("full")), analysis("second")
    assert go("first", "second") == (0, 1, 0)
    row = sweep.load("out").iloc[0]
    assert row["error"] == "first: MemoryError: full"
    assert row["second"] == total(*models.load(only_cell()))
    left = sweep.estimate(cells("first", "second"), "out")
    assert left == {"cells": 1, "skipped": 0, "trained": 1, "core_seconds": 0}

    assert go("first", "second") == (1, 0, 0)
    assert (len(trainings), len(first), len(second)) == (1, 2, 1)
    go("first", "second", out="unbroken")
    assert Path("out/results.csv").read_text() == Path("unbroken/results.csv").read_text()


@pytest.mark.slow
def test_an_interrupted_cell_keeps_its_model_and_finished_analyses(analysis, trainings):
    first, _ = analysis("first"), analysis("second", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        go("first", "second")
    assert sweep.load("out").empty
    assert go("first", "second") == (1, 0, 0)
    assert (len(trainings), len(first)) == (1, 1)
    assert not (only_cell() / "unfinished.json").exists()


def test_adding_or_removing_an_analysis_trains_nothing(analysis, trainings):
    first, second = analysis("first"), analysis("second")
    assert [go("first"), go("first", "second"), go("second")] == [(1, 0, 0)] * 3
    assert (len(trainings), len(first), len(second)) == (1, 1, 1)
    table = sweep.load("out")
    assert "first" not in table and table["second"][0] == total(*models.load(only_cell()))
    assert go("first") == (0, 0, 1)


@pytest.mark.slow
def test_a_damaged_model_is_trained_again(analysis, trainings):
    analysis("first", MemoryError())
    go("first")
    weights = only_cell() / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:50])
    assert go("first") == (1, 0, 0)
    assert (len(trainings), weights.read_bytes()) == (2, whole)


@pytest.mark.slow
def test_a_damaged_record_stops_only_a_spec_that_needs_it(analysis):
    analysis("first")
    go()
    record = only_cell() / "cell.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"columns": {"a": ["absent"]}}))
    with pytest.raises(CircuitsError, match="not a cell's result"):
        go()
    assert go("first") == (1, 0, 0)


@pytest.mark.slow
def test_a_result_that_json_cannot_hold_costs_no_model(monkeypatch):
    broken = Analysis(models.Task, lambda model, task: {"x": float("nan")})
    monkeypatch.setitem(ANALYSES, "broken", broken)
    assert go("broken") == (0, 1, 0)
    assert sweep.load("out")["error"][0].startswith("broken: ValueError")
    models.load(only_cell())


@pytest.mark.slow
def test_emergence_alone_needs_the_training_and_cannot_end_it(trainings, monkeypatch):
    go(text=COUNTER)
    with monkeypatch.context() as patched:
        patched.setattr(partition, "discover", lambda *arguments, **options: 1 / 0)
        assert go("emergence", text=COUNTER) == (0, 1, 0)
    assert sweep.load("out")["steps"][0] == 2
    assert go("emergence", text=COUNTER) == (1, 0, 0) and len(trainings) == 3
    assert go("emergence", "partition", text=COUNTER) == (1, 0, 0) and len(trainings) == 3
    assert "settled.a" in sweep.load("out")


@pytest.mark.slow
def test_a_decompiled_cell_holds_the_program_of_its_model(monkeypatch, spy, analysis):
    analysis("first")
    model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 5), 2)
    trained = models.training.Trained(model, 1.0, 2, {}, {})
    monkeypatch.setattr(models, "train", lambda *arguments, **options: trained)
    cell = Cell(task, architecture_of(model), models.Recipe(2), 0, ("decompile",))
    assert sweep.run([cell], "out", processes=1)["done"] == 1
    row = sweep.load("out").iloc[0]
    assert (row["verdict"], row["match"], row["disagreements"]) == ("faithful", 1, 0)

    # The program goes with its columns to a cell that has more analyses.
    decompiled = spy(sweep.analyses, "decompile")
    more = Cell(task, architecture_of(model), models.Recipe(2), 0, ("decompile", "first"))
    assert sweep.run([more], "out", processes=1)["done"] == 1 and not decompiled
    answers = runpy.run_path(str(only_cell() / "program.py"))["answers"]
    for word in ("aaaaa", "bcbbc", "cabba"):
        assert answers(["BOS", *word, "ANS"])[-1] == f"#{len(set(word))}"


@pytest.mark.slow
def test_a_version_1_cell_whose_analysis_failed_goes_on(trainings, spy, monkeypatch):
    monkeypatch.setattr(models.UniqueCount, "order_free", False)  # Enumerating needs no compiling.
    shutil.copytree(SAMPLES / "sweep-v1-failed", ".", dirs_exist_ok=True)
    before, discovered = sweep.load("out"), spy(partition, "discover")
    assert before["error"][0].startswith("verify: ")
    assert sweep.run(sweep.read("spec.toml"), "out")["done"] == 1
    assert not trainings and not discovered
    after, kept = sweep.load("out"), before.columns.drop("error")
    pd.testing.assert_frame_equal(after[kept], before[kept])
    model, task = models.load(only_cell())
    every = task.parse(*(a + b + c for a in "abc" for b in "abc" for c in "abc"))
    assert after["wrong"][0] == round(27 * (1 - run(model, every).accuracy))


@pytest.mark.slow
def test_a_version_2_sweep_opens_and_goes_on(trainings):
    shutil.copytree(SAMPLES / "sweep-v2", ".", dirs_exist_ok=True)
    assert sweep.load("out")[["seed", "wrong"]].values.tolist() == [[0, 8]]
    assert sweep.run(sweep.read("spec.toml"), "out") == {"done": 1, "failed": 0, "skipped": 1}
    assert not trainings
