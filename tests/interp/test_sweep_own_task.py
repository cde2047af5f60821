"""Sweeps of a task that a user's Python file defines."""

import os
from pathlib import Path

import pandas as pd
import pytest

import models
from circuits import CircuitsError
from interp import sweep
from interp.sweep import own_task
from interp.sweep.analyses import ANALYSES
from interp.sweep.jobs import work
from tests.interp.test_sweep import dask_is_noisy, loopback_cluster

TASK = """
from dataclasses import dataclass
from pathlib import Path

import models
from circuits import Vocab


@dataclass(frozen=True)
class Largest(models.Task):
    length: int = 3
    vocab = Vocab.of(range(3))

    def answer(self, words):
        return words.amax(1)
"""
READS = TASK.replace("words.amax(1)", "words[:, COLUMN]") + (
    "COLUMN = int(Path(__file__).with_name('column.txt').read_text())"
)
SPEC = """
task = { name = "mine.py", length = [2, 3] }
architecture = { n_layers = 1, n_heads = 1, d_model = 4, d_head = 2 }
recipe = { steps = 2, attempts = 1 }
analyses = ["verify"]
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study").mkdir()


def read(task=TASK, spec=SPEC):
    Path("study/mine.py").write_text(task)
    Path("study/spec.toml").write_text(spec)
    return sweep.read("study/spec.toml")


def keys(*texts):
    return {cell.key for cell in read(*texts)}


@pytest.mark.slow
def test_a_cell_is_what_interp_train_gives_and_opens_without_running_its_code(cli):
    read(TASK + "Path('ran').touch()\nprint('noise')")
    done = cli("sweep", "study/spec.toml", "--out", "out", "--workers", 1, "--json")
    assert done.json == {"done": 2, "failed": 0, "skipped": 0}
    sizes = ["--length", 2, "--layers", 1, "--heads", 1, "--d-model", 4, "--d-head", 2]
    cli("train", "study/mine.py", *sizes, "--steps", 2, "--attempts", 1, "--out", "alone")
    Path("ran").unlink()

    table = sweep.load("out")
    cell = Path("out/cells") / table["key"][0]
    assert table["task.length"].tolist() == [2, 3] and "task.custom.tokens" not in table
    assert (cell / "model.safetensors").read_bytes() == Path("alone/model.safetensors").read_bytes()
    with pytest.raises(CircuitsError, match="runs no code"):
        models.load(cell)
    assert not Path("ran").exists()
    assert models.load(cell, task=str(cell / "task.py"))[1].length == 2


def test_a_changed_file_has_other_cells_and_a_moved_one_has_not():
    before = keys()
    assert len(before) == 2
    Path("study").rename("moved")
    assert {cell.key for cell in sweep.read("moved/spec.toml")} == before
    Path("moved").rename("study")
    # No sample would show this change.
    assert not before & keys(TASK + "    order_free = True")


def test_a_change_to_what_the_file_reads_has_other_cells():
    Path("study/column.txt").write_text("0")
    before = read(READS)
    Path("study/column.txt").write_text("1")
    assert not {cell.key for cell in before} & keys(READS)
    with pytest.raises(CircuitsError, match="other inputs or answers than when the spec was read"):
        before[0].make_task()
    Path("study").rename("gone")
    with pytest.raises(CircuitsError, match=r"column\.txt.*sent this file alone"):
        before[0].make_task()


def test_classes_of_one_file_are_told_apart():
    both = TASK + "class Other(Largest):\n    order_free = True"
    assert len(keys(both, SPEC.replace('"mine.py"', '["mine.py:Largest", "mine.py:Other"]'))) == 4


def test_an_edit_during_the_sweep_does_not_reach_its_cells():
    cell = read()[0]
    Path("study/mine.py").write_text(TASK.replace("amax", "amin"))
    own_task.make.cache_clear()
    task = cell.make_task()
    assert task.decode(task.parse("0 2").answers[0]) == "2"


@pytest.mark.parametrize(
    ("task", "spec", "message"),
    [
        ("1 +", SPEC, r"mine\.py failed: SyntaxError"),
        ("", SPEC, "defines 0 subclasses"),
        (TASK, SPEC.replace("length", "size"), "no setting size; it has length"),
        (TASK, SPEC.replace("verify", "routes"), r"routes does not apply to the task mine\.py"),
        (TASK.replace("words.amax(1)", "words[:, 2]"), SPEC, "Largest failed: IndexError"),
        (
            "import itertools\nCALLS = itertools.count()"
            + TASK.replace("words.amax(1)", "(words[:, 0] + next(CALLS)) % 3"),
            SPEC,
            "other inputs or answers each time",
        ),
    ],
    ids=["syntax", "no task", "setting", "analysis", "one setting fails", "unseeded"],
)
def test_a_bad_task_is_refused_before_any_training(task, spec, message):
    with pytest.raises(CircuitsError, match=message):
        read(task, spec)


@pytest.mark.slow
@dask_is_noisy
def test_dask_workers_need_no_task_file_and_no_stored_model():
    plain, analysed = read(TASK, SPEC.replace('"verify"', "")), read()
    sweep.run(analysed, "local", processes=1)
    changed = read(TASK.replace("amax", "amin"))
    sweep.run(changed, "local-changed", processes=1)
    Path("study/mine.py").unlink()
    Path("client").mkdir()
    with loopback_cluster() as cluster:
        os.chdir("client")  # The workers stay behind, so `out` leads them nowhere.
        for cells, same in ((plain, None), (analysed, "../local"), (changed, "../local-changed")):
            assert sweep.run(cells, "out", cluster.scheduler_address)["done"] == 2
            if same:
                pd.testing.assert_frame_equal(sweep.load("out"), sweep.load(same), check_exact=True)


def dying_work(job):
    """`verify` ends its process for the shorter task, as the system does when memory runs out."""
    real = ANALYSES["verify"]
    ANALYSES["verify"] = real._replace(
        measure=lambda model, task: os._exit(1) if task.length == 2 else real.measure(model, task)
    )
    return work(job)


@pytest.mark.slow
def test_an_analysis_that_kills_its_worker_costs_no_model_and_no_other_cell(monkeypatch, spy):
    with monkeypatch.context() as patched:
        patched.setattr(sweep.workers, "work", dying_work)
        assert sweep.run(read(), "out", processes=2) == {"done": 1, "failed": 1, "skipped": 0}
    assert sweep.load("out")["error"][0].startswith("verify: BrokenProcessPool")
    trained = spy(models, "train")
    assert sweep.run(read(), "out", processes=1) == {"done": 1, "failed": 0, "skipped": 1}
    assert not trained
