import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import models
from interp.explain import explain
from interp.report import Report

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=env, capture_output=True, text=True
    )


@pytest.mark.slow
def test_explain_the_released_model(cli, released_source):
    done = cli(
        "explain", released_source, "--samples", 500, "--out", "out", "--minutes", 0, "--json"
    )
    groups = {head: "".join(group) for head, group in done.json["partition"].items()}
    assert groups == {"L1H0": "b", "L1H1": "f", "L1H2": "adgh", "L1H3": "ceij"}
    assert (done.code, done.json["accuracy"], done.json["unassigned"]) == (0, 1, [])
    assert json.loads(Path("out/result.json").read_text()) == done.json


@pytest.mark.slow
def test_explain_replaces_only_its_own_report(cli):
    models.save(*models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 3), 2), "small")
    quick = ("explain", "small", "--samples", 500, "--minutes", 0, "--out", "out")
    assert "L1H0 counts a." in cli(*quick).out
    assert cli(*quick).code == 0
    before = Path("out/result.json").read_bytes()
    refused = cli(*quick, "--seed", 1)
    assert refused.code == 2 and "other settings" in refused.err
    assert Path("out/result.json").read_bytes() == before


@pytest.mark.slow
def test_explain_an_untrained_model(cli):
    models.save(models.Transformer(22, 12).create(), models.UniqueCount(), "blank")
    done = cli("explain", "blank", "--samples", 500, "--minutes", 0, "--json")
    assert (done.json["partition"], len(done.json["unassigned"])) == ({}, 10)
    assert len(list(Path("reports").glob("*/report.html"))) == 1


@pytest.mark.slow
def test_the_report_draws_offline_in_a_browser(counter, tmp_path, browser_page):
    page, problems = browser_page
    report = explain(*counter, name="<script>alert(1)</script>", n=500, minutes=0)
    report.save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    figures = sum("plot" in block for part in report["sections"] for block in part["blocks"])
    page.wait_for_function(f"document.querySelectorAll('.js-plotly-plot').length == {figures}")
    assert "L1H3 counts a." in page.inner_text("#findings")
    assert page.inner_text("h1") == "Explanation of <script>alert(1)</script>"
    assert figures >= 6 and problems == []


def test_a_version_1_report_opens_and_renders(tmp_path):
    report = Report.load(ROOT / "tests/samples/report-v1")
    report.save(tmp_path)
    assert report["partition"] == {"L1H0": ["a"], "L1H1": ["b", "c"]}
    assert "L1H1 counts b and c" in (tmp_path / "report.html").read_text()


def test_predict(cli):
    done = cli("predict", "unique-count", "abcaabcaab", "A,B,C,A,A,B,C,A,A,J", "--json")
    assert [row["prediction"] for row in done.json["predictions"]] == ["#3", "#4"]
    assert cli("predict", "unique-count", *"abababab" + "ab").out.endswith("#2\n")


@pytest.mark.slow
def test_train_then_predict(cli):
    options = ("--symbols", 3, "--length", 3, "--steps", 1200, "--batch-size", 64, "--json")
    done = cli("train", "unique-count", "--out", "run", *options)
    assert done.json["accuracy"] == 1 and done.json["steps"] % 1200 == 0
    assert cli("predict", "run", "aba").out == "aba  #2\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "nowhere"], "No model 'nowhere'"),
        (["explain", "mine/typo"], "no such folder"),
        (["explain", "mine"], "config.json is missing"),
        (["explain", "--out", "mine"], "other work (notes.txt)"),
        (["explain", "--out", "mine/notes.txt/x"], "is a file"),
        (["explain", "--device", "abacus"], "'abacus' is not available"),
        (["predict", "unique-count", "abcabcabcz"], "Unknown symbol 'z'"),
        (["train", "unique-count", "--out", "mine"], "other work"),
        (["train", "unique-count", "--out", "new", "--steps", "0"], "steps must be"),
        (["train", "sudoku", "--out", "new"], "Unknown task"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(cli, arguments, message):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    done = cli(*arguments)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1) and message in done.err
    assert sorted(map(str, Path().rglob("*"))) == ["mine", "mine/notes.txt"]


@pytest.mark.slow
def test_beside_a_users_own_models_module(tmp_path):
    (tmp_path / "models.py").write_text("raise RuntimeError('not ours')")
    heavy = "{'transformer_lens', 'plotly', 'numba', 'models'}"
    code = f"import sys, circuits.ablate as a; print(type(a).__name__, {heavy} & set(sys.modules))"
    assert python("-c", code, cwd=tmp_path).stdout == "module set()\n"
    done = python("-m", "interp", "explain", cwd=tmp_path)
    assert done.returncode == 2 and f"{tmp_path}/models.py hides" in done.stderr
    assert "Traceback" not in done.stderr
