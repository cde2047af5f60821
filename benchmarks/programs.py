"""The table of docs/decompiling.md: `python -m benchmarks.programs MODEL… --out DIR`."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import models
from circuits.program.outcome import TESTS
from circuits.program.sample import Sample
from circuits.table import percent
from models import logic

_HEADER = (
    "Model | Verdict | Match | Long | Whole | Failed | Disagreements | Characters | CPU s | GB"
)


def interp(*arguments: Any) -> tuple[float, float]:
    """Run a command in a process of its own, and give its CPU seconds and peak memory in GB."""
    command = [sys.executable, "-c", "from interp.cli import main; main()", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"interp {arguments[0]} failed on {arguments[1]}.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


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


def row(source: Path, out: Path) -> list[str]:
    arguments: list[Any] = [source]
    if source.suffix == ".py":
        arguments = [out / f"{source.stem}-model", "--task", source]
        if not arguments[0].exists():
            interp("train", source, "--out", arguments[0])
    elif source.name in logic.examples.ALL:
        built = logic.compile(*logic.examples.ALL[source.name], max_length=40, dtype="float64")
        arguments = [out / f"{source.stem}-model"]
        models.save(logic.disguise(built), built.task, arguments[0], overwrite=True)
    elif (source / "inputs.jsonl").exists():
        arguments += ["--data", source / "inputs.jsonl"]
    report = out / source.stem
    # With time to spare, a busy machine finds the same program.
    seconds, memory = interp(
        "decompile", *arguments, "--minutes", 30, "--out", report, "--overwrite"
    )

    found, long = json.loads((report / "result.json").read_bytes()), source / "long.jsonl"
    failed = {outcome["test"] for outcome in found["outcomes"] if not outcome["passed"]}
    return [
        source.stem,
        found["verdict"],
        percent(found["match"]),
        percent(match_alone(report / "program.py", source, long), 0) if long.exists() else "",
        percent(found["forcing"]),
        ", ".join(test for test in ("match", *TESTS) if test in failed),
        "{disagreements:,} of {inputs:,}".format(**found["exact"]) if found["exact"] else "",
        f"{len(found['source']):,}",
        f"{seconds:.0f}",
        f"{memory:.1f}",
    ]


def main(
    sources: Annotated[
        list[Path], typer.Argument(help="Models, tasks to train, or logic examples to compile.")
    ],
    out: Annotated[Path, typer.Option(help="For the reports and the trained models.")],
) -> None:
    """Decompile each, on its inputs.jsonl if it has one, and print a Markdown table."""
    print(f"| {_HEADER} |\n" + "|---" * (_HEADER.count("|") + 1) + "|")
    for source in sources:
        print(f"| {' | '.join(row(source, out))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
