"""How a model's program formed in training: each of its variables, over a run's checkpoints."""

import time
from typing import Any

from circuits import Data, files, run
from circuits.data import Inputs
from circuits.language.prose import is_named
from circuits.model import Model
from circuits.program import Program, SearchSettings, used
from circuits.program.checking import require_fit
from circuits.program.decompiler import split
from circuits.program.held import held
from circuits.program.hypothesis import Hypothesis
from circuits.program.sample import Sample
from circuits.runtime.choices import MINUTES, check_minutes
from circuits.runtime.progress import progress
from interp import decompile
from interp.decompile import statements
from interp.report import Report
from interp.report.document import group
from interp.report.folder import inputs_subject
from interp.track import history
from interp.track.series import Series
from models import Task

__all__ = ["track"]


def track(
    folder: files.PathLike,
    data: files.PathLike | Inputs | None = None,
    *,
    task: Task | str | None = None,
    program: Program | None = None,
    minutes: float | int = MINUTES,
    seed: int = 0,
    device: str = "cpu",
) -> Report:
    """Decompile a run's last checkpoint, and test that program on every one, in order of step.

    `data` is a file of inputs, `Data` or bare tokens; checkpoints that have a task need none, and
    `task` gives one of your own. The search takes at most `minutes`; a given `program` takes its
    place. One model is in memory at a time. A damaged checkpoint is named and skipped.

    >>> task = models.UniqueCount(3, 5)
    >>> for step, groups in enumerate([{"L1H0": "a"}, {"L1H0": "a", "L1H1": "bc"}]):
    ...     models.save(*models.planted(groups, task, 2), f"run/checkpoint-{step}")
    >>> [(own["sites"], own["readable_from"]) for own in track("run")["variables"].values()]
    [(['L1H0'], 0), (['L1H1'], 1)]
    """
    check_minutes(minutes)
    return follow(Series.open(folder, data, task, device), program, minutes, seed)


def subject(series: Series, program: Program | None, seed: int) -> dict[str, Any]:
    given = {} if program is None else {"program": program.source()}
    inputs = inputs_subject(series.task)
    return {"command": "track", "weights": series.fingerprints, "seed": seed, **inputs, **given}


def follow(series: Series, program: Program | None, minutes: float | int, seed: int) -> Report:
    """`track`, for checkpoints that have been opened."""
    work, last = subject(series, program, seed), series.checkpoints[-1]
    data, complete = decompile.inputs(series.task, seed)
    if program is None:
        end = time.monotonic() + 60 * minutes
        decompiled = decompile.search(series.load(last), series.task, seed, end)[0]
        program, results = decompiled.program, decompile.program_results(decompiled)
        told = [
            group(f"The program of step {last.step:,}", statements.verdict(decompiled)),
            statements.lines(decompiled, {}),
            group("What is not explained", *statements.gaps(decompiled)),
        ]
    else:
        results, told = {"verdict": None, "program": program.to_json()}, []

    rows = []
    with progress("track", len(series.checkpoints), unit=" checkpoints") as bar:
        for checkpoint in series.checkpoints:
            measured, method = _measure(program, series.load(checkpoint), data, complete, seed)
            rows.append({"step": checkpoint.step, "name": checkpoint.path.name, **measured})
            bar.update()
    results |= {
        "match": rows[-1]["match"],
        "checkpoints": rows,
        "variables": history.arrivals(rows, program),
        "untracked": [v.name for v in program.variables if is_named(v) and not v.sites],
        "skipped": series.skipped,
        "left_out": series.left_out,
        "own_answers": series.task.own_answers,
        "method": method,
    }
    return Report.of(
        f"Training of {series.folder}",
        work,
        results,
        [],
        history.sections(results, program),
        [*history.summary(results), *told],
    )


def _measure(
    program: Program, model: Model, data: Data, complete: bool, seed: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The program is tested on the inputs that its search never saw. Accuracy is over all."""
    sample = Sample.of(model, data)
    sample.complete |= complete
    require_fit(program, sample)
    fitted, tested = split(sample, SearchSettings(), seed)
    hypothesis = Hypothesis(program, tested, tested if tested.complete else fitted, seed)
    variables = {}
    for line in hypothesis.lines:
        readable = held(hypothesis, line)
        moved = used.setting(hypothesis, line).outcome(line.name, "used", "setting it")
        variables[line.name] = {
            "readable": readable.score,
            "used": moved.score,
            "is_readable": readable.passed,
            "is_used": moved.passed,
        }
    out, ours = run(model, data), program.evaluate(tested.values)
    measured = {
        "accuracy": out.accuracy,
        "input_accuracy": out.input_accuracy,
        "match": tested.agreement(ours),
        "variables": variables,
    }
    inputs = {"accuracy on": len(data), "match and variables on": len(tested), "seed": seed}
    return measured, {"kind": "inputs", **inputs}
