"""The script that writes the table of decompiled programs."""

import json

import pytest
import typer

import models
from benchmarks import programs

TASK = """
import models

class Count(models.UniqueCount):
    def __init__(self):
        super().__init__(3, 5)

    def default_recipe(self):
        return {"steps": 3, "attempts": 1}
"""
PLANTED = """
def train(folder):
    model, _ = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 5), 2)
    models.save(model, Count(), folder)
"""


def test_a_folder_of_models_gives_those_with_inputs(tmp_path):
    for path in ("b/inputs.jsonl", "a/inputs.jsonl", "checkpoints/config.json"):
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).touch()
    assert programs.models_in(tmp_path) == [tmp_path / "a", tmp_path / "b"]
    assert programs.models_in(tmp_path / "a") == [tmp_path / "a"]
    assert programs.models_in(tmp_path / "checkpoints") == [tmp_path / "checkpoints"]


def test_two_models_cannot_share_a_report(tmp_path):
    with pytest.raises(typer.BadParameter, match="Two models are named copy"):
        programs.main([tmp_path / "one" / "copy", tmp_path / "copy.py"], tmp_path)


def test_a_trained_model_is_not_trained_again(tmp_path):
    (tmp_path / "count-model").mkdir()
    absent = tmp_path / "count.py"
    assert programs.prepare(absent, tmp_path) == [tmp_path / "count-model", "--task", absent]


@pytest.mark.slow
def test_a_task_without_its_own_training_follows_its_recipe(tmp_path):
    (tmp_path / "count.py").write_text(TASK)
    folder, *_ = programs.prepare(tmp_path / "count.py", tmp_path)
    assert models.about(folder)["steps"] == 3


@pytest.mark.slow
def test_the_table_goes_on_past_models_that_fail(tmp_path, capsys):
    (tmp_path / "planted.py").write_text(TASK + PLANTED)
    (tmp_path / "broken.py").write_text("def train(folder):\n    folder.mkdir()\n    1 / 0")
    out = tmp_path / "out"
    programs.main([tmp_path / name for name in ("absent", "planted.py", "broken.py")], out, jobs=2)

    table = (out / "programs.md").read_text()
    assert capsys.readouterr().out == table
    header, _, *rows = (line[2:-2].split(" | ") for line in table.splitlines())
    absent, planted, broken = (dict(zip(header, row, strict=True)) for row in rows)
    assert absent["Verdict"] == "error (RuntimeError: interp decompile exited with 2)"
    assert broken["Verdict"] == "error (ZeroDivisionError: division by zero)"
    assert not (out / "broken-model").exists()
    result = json.loads((out / "planted" / "result.json").read_text())
    assert (planted["Model"], planted["Verdict"]) == ("planted", result["verdict"])
    assert (planted["Match"], planted["Disagreements"]) == ("100.0%", "0 of 243")
