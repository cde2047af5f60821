"""A rerun replaces its own report, and never that of another task."""

import json
import shutil
from pathlib import Path

import pytest

import interp.circuit
import interp.decompile
import interp.explain
import models
from circuits import CircuitsError, Vocab
from interp.report import Report, check_folder, default_folder
from interp.report.folder import inputs_subject
from models.tasks import find_task

TASK = """
from circuits import Vocab
from models import Task

def choose(words):
    return words.amax(1)

class Extreme(Task):
    length, vocab = 2, Vocab.of(range(3))

    def answer(self, words):
        return choose(words)
"""
# No input is answered otherwise, so no sample can tell it from the first.
OTHER_CODE = TASK.replace("words.amax(1)", "words.amax(1) % 100")
SUBJECTS = {
    "explain": lambda model, task: interp.explain.subject(model, 500, 0, task),
    "decompile": lambda model, task: interp.decompile.subject(model, task, 0),
}


@pytest.fixture
def task_of(tmp_path):
    def make(source, name="task.py"):
        (tmp_path / name).write_text(source)
        return find_task(str(tmp_path / name))

    return make


@pytest.fixture(scope="module")
def model():
    return models.Transformer(5, 4, n_layers=1, n_heads=1, d_model=8).create()


@pytest.mark.parametrize("command", SUBJECTS)
def test_a_task_is_known_by_its_code_and_not_by_its_place(command, model, task_of):
    first = task_of(TASK)
    others = [task_of(TASK.replace("amax", "amin")), task_of(OTHER_CODE)]
    others += [models.UniqueCount(3, 2), models.UniqueCount(3, 1)]
    subjects = [SUBJECTS[command](model, task) for task in (first, *others)]
    assert len({default_folder("model", subject) for subject in subjects}) == 5
    assert SUBJECTS[command](model, task_of(f"# Moved.\n{TASK}", "moved.py")) == subjects[0]


def test_a_class_in_memory_is_known_by_its_code_and_by_what_that_reads():
    def task(shift):
        class Extreme(models.Task):
            length, vocab = 2, Vocab.of(range(3))

            def answer(self, words):
                return (words.amax(1) + shift) % 3

        return Extreme()

    class Extreme(type(task(0))):
        def answer(self, words):
            return words.amax(1)

    assert inputs_subject(task(0)) == inputs_subject(task(0)) != inputs_subject(task(1))
    assert inputs_subject(task(0)) != inputs_subject(Extreme())


def test_circuits_for_other_answers_have_other_subjects(model, task_of):
    tasks = task_of(TASK), task_of(TASK.replace("amax", "amin"))
    pairs = [interp.circuit.drawn(model, task, 0) for task in tasks]
    one, other = (interp.circuit.subject(model, p, None, interp.circuit.Settings()) for p in pairs)
    assert one != other


def test_verify_keeps_the_report_of_another_task_file(cli, model, task_of):
    models.save(model, task_of(TASK), "model")
    task_of(OTHER_CODE, "other.py")
    for name, code in (("task.py", 0), ("task.py", 0), ("other.py", 2)):
        assert (done := cli("verify", "model", "--task", name, "--out", "out")).code == code
    assert "another model or task" in done.err


def test_a_released_report_is_replaced_if_it_shows_the_task_to_be_the_same(tmp_path, task_of):
    samples = Path(__file__).parents[1] / "samples"
    folder = Path(shutil.copytree(samples / "report-v1", tmp_path / "report"))
    model, task = models.load(samples / "checkpoint-v1")
    assert "task" not in Report.load(folder)["subject"]
    check_folder(folder, SUBJECTS["explain"](model, task))
    with pytest.raises(CircuitsError, match="another model or task"):
        check_folder(folder, SUBJECTS["explain"](model, models.UniqueCount(3, 3)))

    own = task_of(TASK)
    content = Report.load(folder).content | {"task": models.checkpoint.describe(own)}
    (folder / "result.json").write_text(json.dumps(content))
    with pytest.raises(CircuitsError, match="another model or task"):
        check_folder(folder, SUBJECTS["explain"](model, own))
