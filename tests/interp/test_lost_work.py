import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import interp.explain
import models
from circuits import CircuitsError, files, verify
from circuits.files import staging
from interp import cli as command_line
from interp import studies
from interp.report import Report, section, table
from interp.sweep import workers
from models import Recipe, UniqueCount, logic
from models.training.step import Stepper

TASK = UniqueCount(3, 3)
SPEC = """
[task]
name = "histogram"
n_symbols = 4
length = 3
[recipe]
steps = 2
"""
COMMANDS = {
    "explain": ["explain", "small", "--samples", 500, "--minutes", 0],
    "reproduce": ["reproduce", "counting-logic"],
    "verify": ["verify", "small"],
    "repair": ["repair", "small"],
    "train": ["train", "histogram", "--length", 3, "--steps", 4, "--checkpoint-every", 2],
    "compile": ["compile", "#a > #b", "--alphabet", "ab", "--max-length", 8],
    "sweep": ["sweep", "spec.toml", "--workers", 1],
}
WORK = {
    "explain": (interp.explain, "explain"),
    "reproduce": (studies, "report"),
    "verify": (verify, "exhaustive"),
    "repair": (models, "repair"),
    "train": (Stepper, "step"),
    "compile": (logic, "compile"),
    "sweep": (workers, "work"),
}


class Started(Exception):
    pass


@pytest.fixture(autouse=True)
def inputs(cli, tmp_path, monkeypatch):
    models.save(*models.planted({"L1H0": "abc"}, TASK), "small")
    Path("spec.toml").write_text(SPEC)
    Path("spare").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spare"))
    monkeypatch.setattr(UniqueCount, "order_free", False)  # Enumerating needs no compiling.


def disk_fills(monkeypatch, *folders):
    """Results no longer fit in these folders."""
    write = staging.write

    def full(folder, content):
        small = set(content) <= {".partial-verify.json", "sweep.json"}
        if not small and any(folder.resolve().is_relative_to(Path(f).resolve()) for f in folders):
            raise OSError(28, "No space left on device")
        write(folder, content)

    monkeypatch.setattr(staging, "write", full)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_bad_or_busy_folder_is_refused_first_and_a_good_one_is_held(cli, name, monkeypatch):
    def work(*arguments, **keywords):
        with pytest.raises(CircuitsError, match="Another process"), files.exclusive(Path("out")):
            pass
        raise Started

    monkeypatch.setattr(*WORK[name], work)
    Path("link").symlink_to("nowhere")
    for out, message in [
        ("x" * 300, "too long"),
        ("new/" + "x" * 300, "too long"),
        ("link", "leads nowhere"),
        ("link/below", "leads nowhere"),
        ("spec.toml", "is a file"),
        ("small", "already holds"),
        ("busy", "Another process"),
    ]:
        with files.exclusive(Path("busy")):
            done = cli(*COMMANDS[name], "--out", out)
        assert done.code == 2 and message in done.err
    assert sorted(os.listdir()) == ["link", "small", "spare", "spec.toml"]  # noqa: PTH208
    with pytest.raises(Started):
        cli(*COMMANDS[name], "--out", "out")


@pytest.mark.parametrize(
    ("name", "key"),
    [
        pytest.param("explain", "partition", marks=pytest.mark.slow),
        ("verify", "wrong"),
        ("repair", "wrong_by_round"),
        ("train", "accuracy"),
        ("compile", "layers"),
        ("sweep", None),
    ],
)
def test_a_result_survives_a_full_disk(cli, name, key, monkeypatch):
    disk_fills(monkeypatch, "out")
    done = cli(*COMMANDS[name], "--out", "out", "--json")
    (spare,) = Path("spare").resolve().iterdir()
    assert done.code == 2 and "No space left" in done.err and str(spare) in done.err
    assert key is None or key in done.json
    if name in ("explain", "verify"):
        assert Report.load(spare).content == done.json
    else:
        assert models.load(spare)[0].cfg.n_layers >= 1


def test_with_no_room_anywhere_a_count_is_printed_and_not_made_again(cli, monkeypatch):
    with monkeypatch.context() as patched:
        disk_fills(patched, ".")
        done = cli("verify", "small", "--out", "out")
    assert done.code == 2 and "0 wrong of 27 inputs" in done.out
    assert json.loads(Path("out/.partial-verify.json").read_text())["done"] == 27
    assert cli("verify", "small", "--out", "out", "--json").json["inputs"] == 27
    assert sorted(path.name for path in Path("out").iterdir()) == ["report.html", "result.json"]


@pytest.mark.slow
@pytest.mark.parametrize("moved", [0, 1, 2, "no state"])
def test_training_resumes_from_a_first_checkpoint_that_was_cut_short(moved, monkeypatch):
    recipe, replace, moves = Recipe(steps=4, batch_size=4, attempts=1), os.replace, []

    def cut_short(*paths):
        if len(moves) == moved:
            raise KeyboardInterrupt
        moves.append(replace(*paths))

    def stop(steps, model):
        Path("run/resume.safetensors").unlink()
        raise KeyboardInterrupt

    shape = models.Transformer(8, 5, normalization="LN")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(os, "replace", cut_short)
        models.train(TASK, "run", 0, recipe, shape, checkpoint_every=2, on_checkpoint=stop)
    resumed = models.train(TASK, "run", 0, recipe, shape, resume=True).model
    whole = models.train(TASK, None, 0, recipe, shape).model
    assert all(map(torch.equal, resumed.parameters(), whole.parameters()))
    assert sorted(p.name for p in Path("run").iterdir()) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("symbols", ["BOS", "a ANS", ""])
def test_a_mean_is_taken_only_without_symbols(cli, symbols):
    done = cli("verify", "small", "--ablate", "L1H0", "--mean-without", symbols)
    assert done.code == 2 and "symbol" in done.err


def test_a_report_prints_in_a_windows_code_page(monkeypatch):
    rows = section("rows", table([{"head": "L1H0"}], brief=True))
    report = Report.of("α → β", {"command": "explain"}, {}, ["café"], [rows])
    monkeypatch.setattr(interp.explain, "explain", lambda *_: report)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    with pytest.raises(SystemExit) as stop:
        command_line.main(["explain", "small", "--out", "out", "--overwrite"])
    sys.stdout.flush()
    text = sys.stdout.buffer.getvalue().decode("cp1252")
    assert stop.value.code == 0 and "café" in text and "\\u03b1" in text and "|---" in text


def test_a_sweep_in_which_every_cell_fails_says_why_and_fails(cli):
    Path("spec.toml").write_text(SPEC.replace("steps = 2", "steps = 9\nlearning_rate = 1e30"))
    done = cli(*COMMANDS["sweep"], "--out", "out")
    assert done.code == 1 and "diverged" in done.err


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_scheduler_that_lacks_this_package(cli):
    serve = """
import asyncio, sys
sys.modules.update(interp=None, models=None, circuits=None)
from distributed import Scheduler
async def main():
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with Scheduler(host="127.0.0.1", port=0, **options) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(main())
"""
    with subprocess.Popen(
        [sys.executable, "-c", serve], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            address = child.stdout.readline().strip()
            done = cli("sweep", "spec.toml", "--out", "out", "--scheduler", address)
        finally:
            child.kill()
    assert done.code == 2 and "ModuleNotFoundError" in done.err and "The scheduler" in done.err
