"""Train the study's seeds, and write the tables that ship with it.

From a clone, with the kernels that the bundled models' commands name:
export ATEN_CPU_CAPABILITY=avx2 MKL_CBWR=COMPATIBLE
python -m interp.studies.histogram.record runs/histogram
"""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
import typer

import models
from circuits import Table, files, run, simplex
from interp.histogram.learning import abruptness, midway, trace
from interp.histogram.phases import CELL, SHAPE
from interp.histogram.words import figure_words
from interp.studies.histogram import recorded
from interp.studies.histogram.boundaries import boundaries
from models.training import setup

# Each mixer's seeds and steps. The rest is the default of `interp train histogram`.
RUNS = {"lin+sftm": (5, 16_000), "dot+sftm": (5, 16_000), "bos+sftm": (3, 9000)}
_TRACE = "trace.json"
_SWEEPS = Path(__file__).parents[3] / "sweeps"


def record(runs: Path, out: Path = recorded.FOLDER) -> None:
    """Train what the folder RUNS lacks, and measure all its models."""
    rows, letters, directions = [], dict[str, pd.DataFrame](), {}
    for mixer, (seeds, steps) in RUNS.items():
        for seed in range(seeds):
            folder = runs / f"{mixer}-{seed}"
            if not (folder / _TRACE).exists():
                _train(folder, mixer, seed, steps)
            saved = files.read_json(folder / _TRACE)
            by_letter, progress = (Table.from_json(saved[k]) for k in ("letters", "progress"))
            row = {"mixer": mixer, "seed": seed, "steps": steps, **_measure(folder)}
            if mixer == "bos+sftm":
                rows.append(row | {"abruptness": abruptness(progress)})
                directions[seed] = progress.frame.loc["direction"]
            else:
                rows.append(row | {"midway": midway(by_letter)})
                letters.setdefault(mixer, by_letter.frame)  # Of the first seed, to stay small.
    tables = {
        "seeds": pd.DataFrame(rows).round(6),
        "letters": pd.concat(letters, names=["mixer"]).round(2).reset_index(),
        "direction": pd.DataFrame(directions).T.round(3).rename_axis("seed").reset_index(),
        "phases": phases(),
    }
    files.write_files(out, {f"{k}.csv": v.to_csv(index=False).encode() for k, v in tables.items()})


def phases() -> pd.DataFrame:
    """The sweeps' accuracies at the sizes that were also trained deeper and with more heads."""
    rows, variants = (pd.read_csv(_SWEEPS / f"phase-{name}.csv") for name in ("rows", "variants"))
    plain = rows.merge(variants[CELL].drop_duplicates())
    return pd.concat([plain, variants], ignore_index=True)[[*CELL, *SHAPE, "seed", "accuracy"]]


def _train(folder: Path, mixer: str, seed: int, steps: int) -> None:
    task, architecture, recipe = setup(models.Histogram(), {}, {"mixer": mixer}, {"steps": steps})
    assert isinstance(architecture, models.Mixer)
    done = trace(architecture, recipe, seed)
    about = {"accuracy": done.trained.accuracy}
    models.save(done.trained.model, task, folder, about, overwrite=True)
    tables = {"letters": done.letters.to_json(), "progress": done.progress.to_json()}
    files.write_files(folder, {_TRACE: files.to_json(tables)})  # Last, so it marks a whole run.


def _measure(folder: Path) -> dict[str, Any]:
    model, task = models.load(folder)
    assert isinstance(task, models.Histogram)
    row = {
        "accuracy": models.about(folder)["accuracy"],
        "figure_accuracy": run(model, figure_words(task)).accuracy,
    }
    return row if task.bos else row | boundaries(simplex.spacing(model, task))


if __name__ == "__main__":
    torch.set_num_threads(1)  # Rounding must not depend on the machine's core count.
    typer.run(record)
