"""The table of docs/decompiling.md: `python -m benchmarks.programs MODEL… --out DIR`."""

import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import typer

import models
from circuits.language.listing import code_length
from circuits.program.outcome import TESTS
from circuits.program.sample import Sample
from circuits.table import percent
from models import logic
from models.tasks import find_task

COLUMNS = (
    *("Model", "Verdict", "Match", "Long", "Whole", "Failed", "Disagreements", "Characters"),
    *("Wall s", "CPU s", "GB"),
)
INPUTS, LONG = "inputs.jsonl", "long.jsonl"


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_gb: float


def interp(*arguments: Any, one_thread: bool = False) -> Cost:
    """Run a command in a process of its own."""
    command = [sys.executable, "-m", "interp", *map(str, arguments)]
    threads = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"} if one_thread else {}
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | threads) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if code := os.waitstatus_to_exitcode(status):
        raise RuntimeError(f"interp {arguments[0]} exited with {code}")
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function elsewhere, since a command's peak memory starts from this process's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def match_alone(source: Path, folder: Path, rows: Path) -> float:
    """The match of `program.py`, run as a plain Python file."""
    model, task = models.load(folder, data=rows)
    sample, answers = Sample.of(model, task.sample(10**6)), runpy.run_path(str(source))["answers"]
    alike = 0
    for row in range(len(sample)):
        ours = [tuple(e) if isinstance(e, list) else e for e in answers(sample.names(row))]
        scored = sample.scored[row].nonzero()[:, 0].tolist()
        alike += all(ours[i] == sample.codes.decode(float(sample.answers[row, i])) for i in scored)
    return alike / len(sample)


def train(task_file: Path, folder: Path) -> None:
    """Train a task's model: by the file's own `train(folder)` if it has one, as for a module."""
    torch.set_num_threads(1)  # Rounding must not depend on the machine's core count.
    own_training = runpy.run_path(str(task_file)).get("train")
    # An interrupted run must not pass for a trained model.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        unfinished = Path(scratch) / "model"
        if own_training:
            own_training(unfinished)
        else:
            models.train(find_task(str(task_file)), unfinished)
        unfinished.rename(folder)


def name_of(source: Path) -> str:
    return source.resolve().name.removesuffix(".py")


def models_in(source: Path) -> list[Path]:
    """The model folders with inputs that a folder holds, or else the source itself."""
    inner = sorted(inputs.parent for inputs in source.glob(f"*/{INPUTS}"))
    return inner if inner and not (source / "config.json").exists() else [source]


def prepare(source: Path, out: Path) -> list[Any]:
    """Train or compile the model if it needs that, and give the arguments that name it."""
    folder = out / f"{name_of(source)}-model"
    if source.suffix == ".py":
        if not folder.exists():
            in_new_process(train, source, folder)
        return [folder, "--task", source]
    if str(source) in logic.examples.ALL:
        built = logic.compile(*logic.examples.ALL[source.name], max_length=40, dtype="float64")
        models.save(logic.disguise(built), built.task, folder, overwrite=True)
        return [folder]
    return [source, "--data", source / INPUTS] if (source / INPUTS).exists() else [source]


def measure(source: Path, out: Path, one_thread: bool) -> dict[str, str]:
    """Decompile one model, and give its cells by column."""
    report = out / name_of(source)
    arguments = [*prepare(source, out), "--out", report, "--overwrite"]
    cost = interp("decompile", *arguments, one_thread=one_thread)

    result = json.loads((report / "result.json").read_bytes())
    tested = [outcome for outcome in result["outcomes"] if outcome["tested"]]
    failed = {outcome["test"] for outcome in tested if not outcome["passed"]}
    cells = {
        "Verdict": result["verdict"],
        "Match": percent(result["match"]),
        "Whole": "not tested" if result["forcing"] is None else percent(result["forcing"]),
        "Failed": ", ".join(test for test in ("match", *TESTS) if test in failed),
        "Characters": f"{code_length(result['source']):,}",
        "Wall s": f"{cost.wall_seconds:.0f}" + (", out of time" if result["cut_short"] else ""),
        "CPU s": f"{cost.cpu_seconds:.0f}",
        "GB": f"{cost.peak_gb:.1f}",
    }
    if result["exact"]:
        cells["Disagreements"] = "{disagreements:,} of {inputs:,}".format(**result["exact"])
    if (source / LONG).exists():
        try:
            match = in_new_process(match_alone, report / "program.py", source, source / LONG)
            cells["Long"] = percent(match, 0)
        except Exception as error:  # The other cells still hold.
            cells["Long"] = error_cell(error)
    return cells


def error_cell(error: Exception) -> str:
    return " ".join(f"error ({type(error).__name__}: {error})".split()).replace("|", r"\|")


def row(source: Path, out: Path, one_thread: bool) -> str:
    """A model's line of the table. If it cannot be measured, the verdict says why."""
    try:
        cells = measure(source, out, one_thread)
    except Exception as error:  # A task's own code can raise anything.
        cells = {"Verdict": error_cell(error)}
    cells["Model"] = name_of(source).replace("*", r"\*")
    return f"| {' | '.join(cells.get(column, '') for column in COLUMNS)} |"


def main(
    sources: Annotated[
        list[Path],
        typer.Argument(help="Models, folders of them, tasks to train, or logic examples."),
    ],
    out: Annotated[Path, typer.Option(help="For the table, the reports and the trained models.")],
    jobs: Annotated[
        int, typer.Option(min=1, help="Models at a time. Several get one torch thread each.")
    ] = 1,
) -> None:
    """Decompile each, on its inputs.jsonl if it has one, into the table DIR/programs.md."""
    sources = [model for source in sources for model in models_in(source)]
    names = [name_of(source) for source in sources]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise typer.BadParameter(f"Two models are named {repeated[0]}. Give each its own --out.")
    out.mkdir(parents=True, exist_ok=True)
    header = f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|"
    with (
        ThreadPoolExecutor(jobs) as pool,
        (out / "programs.md").open("w", encoding="utf-8") as table,
    ):
        rows = pool.map(partial(row, out=out, one_thread=jobs > 1), sources)
        for line in chain([header], rows):
            print(line, flush=True)
            print(line, file=table, flush=True)


if __name__ == "__main__":
    typer.run(main)
