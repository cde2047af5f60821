"""Every file that a release stored still opens. A new folder in `samples` is found by its name."""

import json
import shutil
from pathlib import Path

import pytest

import models
from circuits import force, graph, program, verify
from interp import sweep
from interp.report import Report

SAMPLES = Path(__file__).parent / "samples"
MODULAR = Path(__file__).parents[1] / "examples" / "modular_addition.py"


def open_model(folder):
    model, task = models.load(folder)
    assert model.cfg.d_vocab == len(task.vocab.tokens)


def open_model_of_own_task(folder):
    model, task = models.load(folder, task=str(MODULAR))
    assert model.cfg.d_vocab == len(task.vocab.tokens)


def open_circuit(folder):
    stored = json.loads((folder / "circuit.json").read_text())
    assert len(graph.Circuit.load(folder / "circuit.json")) == len(stored["edges"])


def open_program(folder):
    loaded = [program.Program.load(file) for file in folder.iterdir()]
    assert loaded and [program.Program.from_json(tree.to_json()) for tree in loaded] == loaded


def open_rule(folder):
    loaded = [force.Rule.from_json(json.loads(file.read_text())) for file in folder.iterdir()]
    assert loaded and [force.Rule.from_json(tree.to_json()) for tree in loaded] == loaded


def open_report(folder):
    report = Report.load(folder)
    report.save(folder / "again")
    assert report["sections"] and report["title"] in repr(report)
    assert Report.load(folder / "again") == report


def open_sweep(folder):
    assert len(sweep.load(folder / "out")) == len([*folder.glob("out/cells/*/cell.json")])


def resume_verification(folder):
    planted = models.planted({"L1H0": "abcd"}, models.UniqueCount(5, 6))
    assert verify.exhaustive(*planted, resume=folder / "progress.json").wrong == 5**6 - 4**6


OPENERS = {
    "checkpoint": open_model,
    "circuit": open_circuit,
    "modular": open_model_of_own_task,
    "post": open_model,
    "program": open_program,
    "report": open_report,
    "rule": open_rule,
    "sweep": open_sweep,
    "unfinished": open_model,
    "verify": resume_verification,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(folder.name for folder in SAMPLES.iterdir()))
def test_a_sample_opens(name, tmp_path):
    OPENERS[name.partition("-")[0]](shutil.copytree(SAMPLES / name, tmp_path / name))
