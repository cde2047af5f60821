"""`~` is the home folder in every path, for saving and for loading."""

from pathlib import Path

import pytest

import models
from circuits import CircuitsError, verify
from circuits.program import TOKEN, Program
from interp.circuit import CircuitReport
from interp.decompile import ProgramReport
from interp.report import Report, check_folder
from interp.studies import Request, positional


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    yield tmp_path / "home"
    assert not list(tmp_path.rglob("~"))


def test_a_program(home):
    Program(TOKEN).save("~/p.json")
    assert Program.load(home / "p.json") == Program.load(Path("~/p.json")) == Program(TOKEN)


def test_a_name_that_only_starts_with_a_tilde():
    Program(TOKEN).save("~draft of mine.json")
    assert Program.load("./~draft of mine.json") == Program(TOKEN)


@pytest.mark.parametrize(
    ("kind", "results", "edited"),
    [
        (ProgramReport, {"minutes": 2, "source": "", "program": {}}, "program.json"),
        (CircuitReport, {"circuit": {}}, "circuit.json"),
    ],
)
def test_reports_and_the_checks_before_they_are_replaced(kind, results, edited, home):
    kind.of("title", {"command": "mine"}, results, [], []).save("~/out")
    assert Report.load("~/out").content == Report.load(home / "out").content
    with pytest.raises(CircuitsError, match="already holds"):
        check_folder(Path("~/out"), {"command": "another"})
    (home / "out" / edited).write_text('{"by": "hand"}')
    with pytest.raises(CircuitsError, match="edited"):
        kind.load("~/out").save("~/out")


def test_the_progress_of_a_check(home):
    planted = models.planted({"L1H0": "ab"}, models.UniqueCount(2, 2))
    verify.exhaustive(*planted, resume="~/progress.json", keep_progress=True, bounds=False)
    assert (home / "progress.json").is_file()


def test_a_program_to_compile_and_its_checkpoint(cli, home):
    (home / "majority").write_text("#a > #b")
    options = "--alphabet", "ab", "--max-length", 4, "--out", "~/model"
    assert cli("compile", "~/majority", *options).code == 0
    assert (home / "model" / "config.json").is_file()
    assert cli("predict", "~/model", "aab").out == "aab  true\n"


def test_the_folder_of_a_study_that_trains(home):
    study = positional.prepare(Request("~/runs", train="quick", only=("sort",)))
    assert str(home / "runs") in study.notices[0]
