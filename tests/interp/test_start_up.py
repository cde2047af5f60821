"""What a new process has imported: no torch for help or a slip, and no other command's work."""

import importlib
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import circuits
import models
from interp.commands.app import COMMANDS
from models.choices import TASK_NAMES
from models.tasks import OPERATIONS, find_task

ROOT = Path(__file__).parents[2]
HEAVY = {"torch", "numpy", "pandas", "transformers", "transformer_lens"}
LAZY = sorted(
    ".".join(stub.parent.relative_to(ROOT).parts)
    for package in ("circuits", "models", "interp")
    for stub in (ROOT / package).rglob("__init__.pyi")
)

CALL_EACH = """
import contextlib, io, json, sys

calls = {}
for line in json.loads(sys.argv[1]):
    # Each call imports our packages anew. Torch is too slow for that.
    for name in list(sys.modules):
        if name.partition(".")[0] in ("circuits", "models", "interp"):
            del sys.modules[name]
    from interp.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.redirect_stderr(text):
        try:
            main(line.split())
        except SystemExit as stop:
            calls[line] = stop.code, text.getvalue(), list(sys.modules)
print(json.dumps(calls))
"""

SLIPS = {
    "explian": "No such command",
    "explain --sampels 500": "No such option",
    "explain --samples many": "Invalid value",
    "explain uniqe-count": "No model 'uniqe-count'",
    "explain bundled:nothing": "No model 'bundled:nothing'",
    "explain empty/typo": "no such folder",
    "explain a/b/c": "A Hub id looks like",
    "explain owner/two--dashes": "no valid Hugging Face Hub id",
    "explain runs/typo": "There is no folder runs/typo",
    "explain empty": "config.json is missing",
    "explain rows.csv": "rows.csv is a file",
    "explain --data typo.csv": "typo.csv is missing",
    "explain --data empty": "Cannot read empty",
    "explain --data rows.csv --sets all": "sets is positive, likely or any",
    "explain --answers-at last": "Give it with --data",
    "explain --task typo.py:Mine": "typo.py is missing",
    "circuit typo": "No model 'typo'",
    "circuit unique-count --data typo.csv": "typo.csv is missing",
    "circuit unique-count --test typo.csv": "typo.csv is missing",
    "circuit unique-count --method guess": "The method is one of",
    "decompile typo.pt": "No model 'typo.pt'",
    "decompile unique-count --data typo.csv": "typo.csv is missing",
    "decompile unique-count --minutes 0": "more than 0 minutes",
    "verify typo": "No model 'typo'",
    "verify unique-count --data typo.csv": "typo.csv is missing",
    "repair typo --out new": "No model 'typo'",
    "predict typo abc": "No model 'typo'",
    "predict unique-count": "at least one input",
    "predict unique-count --data typo.csv": "typo.csv is missing",
    "reproduce histogarm": "Unknown study 'histogarm'",
    "reproduce histogram --model typo": "No model 'typo'",
    "train sudoku --out new": "Unknown task 'sudoku'",
    "train typo.py --out new": "typo.py is missing",
    "compile typo.kt --alphabet ab --out new": "typo.kt is missing",
    "sweep typo.toml --out new": "typo.toml is missing",
}
HELPS = ["--help", *(f"{command.__name__} --help" for command in COMMANDS)]


def printed(code, folder, *arguments):
    """The JSON that a new Python process prints. It has no Hub, and an empty cache."""
    env = os.environ | {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"}
    env |= {"HF_HUB_CACHE": str(folder / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=folder, env=env, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def quick_calls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slips")
    (folder / "empty").mkdir()
    (folder / "rows.csv").write_text("text\naaaaabbbbb\n")
    return printed(CALL_EACH, folder, json.dumps([*HELPS, *SLIPS]))


@pytest.mark.parametrize("line", HELPS)
def test_help_needs_no_torch(quick_calls, line):
    code, text, modules = quick_calls[line]
    assert (code, HEAVY & set(modules)) == (0, set()) and "Usage" in text


@pytest.mark.parametrize("line", SLIPS)
def test_a_slip_is_refused_without_torch(quick_calls, line):
    code, text, modules = quick_calls[line]
    assert (code, HEAVY & set(modules)) == (2, set()) and SLIPS[line] in text


@pytest.mark.slow
def test_a_command_does_not_load_the_work_of_others(tmp_path):
    """The long ones are stopped by a refusal that comes after their imports."""
    (tmp_path / "rows.csv").write_text("text,answer\naaaaabbbbb,#2\n")
    report = "interp.report"
    uses = {
        "predict unique-count abcabcabca": set(),
        "predict unique-count --data rows.csv": set(),
        "train unique-count --steps 0 --out run": {"models.training"},
        "repair unique-count --rounds 0 --out run": {"models.training"},
        "verify unique-count --mean-without a": {report},
        "circuit unique-count --device abacus": {
            report,
            "circuits.graph.searching",
            "interp.circuit",
        },
        "decompile unique-count --device abacus": {report, "circuits.program.decompiler"},
        "reproduce unique-count --device abacus": {report, "interp.studies"},
    }
    work = {"plotly", "numba", "lark", "models.logic.compiler", "circuits.verify.exhaustive"}
    work |= {"interp.explain", "interp.sweep", "interp.studies.histogram", "models.adoption"}
    work = work.union(*uses.values())
    calls = printed(CALL_EACH, tmp_path, json.dumps([*uses]))
    assert {line: work & set(modules) for line, (_, _, modules) in calls.items()} == uses
    assert [code for code, _, _ in calls.values()][:2] == [0, 0]


@pytest.mark.slow
def test_ablating_loads_no_analysis(tmp_path):
    code = "from circuits import ablate, run; import json, sys; print(json.dumps([*sys.modules]))"
    unused = {"pandas", "plotly", "numba", "transformer_lens", "models"}
    unused |= {f"circuits.{name}" for name in ("program", "graph", "plot", "rules", "verify")}
    assert not unused & set(printed(code, tmp_path))


@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_package_lists_and_gives_each_of_its_names(name):
    package, imported = importlib.import_module(name), {}
    exec(f"from {name} import *", imported)
    assert set(package.__all__) == set(imported) - {"__builtins__"} <= set(dir(package))
    assert all(getattr(package, member) is not None for member in dir(package))
    assert not hasattr(package, "typo")


def test_the_modules_that_the_reference_shows_need_no_import_of_their_own():
    assert {"data", "model", "qkov", "targets"} <= set(dir(circuits))
    assert {"architectures", "datafile", "tasks", "training"} <= set(dir(models))


def test_a_function_is_not_hidden_by_the_file_of_its_name():
    function = importlib.import_module("circuits.verify.exhaustive").exhaustive
    assert circuits.verify.exhaustive is function is pickle.loads(pickle.dumps(function))


def test_each_listed_name_is_a_task_of_its_own():
    assert len({find_task(name) for name in TASK_NAMES}) == len(TASK_NAMES)
    assert set(OPERATIONS) <= set(TASK_NAMES)
