"""From weights to a program, with its evidence, as a report."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from circuits import CircuitsError, Data, files, program, run
from circuits.data import Inputs
from circuits.model import Model
from circuits.program import Decompiled, Evidence
from circuits.program.clock import left
from circuits.program.decompiler import check_size
from circuits.program.sample import Sample
from circuits.runtime.choices import MINUTES, check_minutes
from circuits.table import percent
from interp.decompile import exact, sentences, statements
from interp.decompile.circuit import diagram
from interp.decompile.presentation import NO_TIME, Presentation
from interp.report import Report, fingerprint
from interp.report.document import group
from interp.report.folder import RESULT, check_unedited, inputs_subject
from interp.report.wording import caveats, model_name
from models import Task
from models.checkpoint import check_fit, describe
from models.datafile import as_task
from models.tasks.file import FileTask

__all__ = ["decompile", "diagram"]

SOURCE, TREE = "program.py", "program.json"
_DRAWN_TOKENS, _FEWEST_DRAWN, _MOST_DRAWN = 100_000, 500, 5000
_WORKS = 0.9
_FOREVER = 10**9  # minutes, since JSON has no infinity
_WRITING, _PRESENTING = 0.02, 0.06  # of the minutes, kept for the files and for the traces
_INSTANT = 1e-9  # minutes, for when loading has taken them all


class ProgramReport(Report):
    """A report that is saved with its program: as Python, and as a tree for `Program.load`."""

    def save(self, folder: files.PathLike, overwrite: bool = False) -> None:
        check_replaceable(files.as_path(folder), self["minutes"], overwrite)
        super().save(folder, overwrite)

    def _files(self) -> dict[str, bytes]:
        ours = {SOURCE: self["source"].encode(), TREE: files.to_json(self["program"])}
        return super()._files() | ours


def decompile(
    model: Model,
    task: Task | Inputs,
    name: str = "a model",
    minutes: float | int = MINUTES,
    seed: int = 0,
    about: Mapping[str, Any] | None = None,
    threads: int | None = None,
    started: float | None = None,
) -> Report:
    """Decompile on a task's samples; or on `Data` or bare tokens, given in the task's place.

    `about` is the checkpoint's record. Only a task allows an exact count of disagreements, which
    takes `threads`: by default, one for each core. `minutes` bounds all the work, and counts from
    the call, or from the `time.monotonic()` at which the caller `started`.

    >>> model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 5), 2)
    >>> report = decompile(model, task)
    >>> report["verdict"], report["exact"]["inputs"], report["exact"]["disagreements"]
    ('faithful', 243, 0)
    """
    check_minutes(minutes)
    end = (time.monotonic() if started is None else started) + 60 * minutes * (1 - _WRITING)
    name = model_name(name)
    task = as_task(model, task, partial(check_size, model))
    check_fit(model, task, "Cannot decompile")
    decompiled, data = search(model, task, seed, end)
    notes = caveats(about or {})
    # No more inputs than there was time to fit on.
    some = data[: min(_FEWEST_DRAWN, decompiled.fitted_on)]
    if not task.own_answers and (right := run(model, some).input_accuracy) < _WORKS:
        notes.append(
            f"This model is right on only {percent(right, 0)} of the first {len(some)} inputs. The "
            "program is fitted to the model's own answers, so it need not solve the task."
        )
    sample = Sample.of(model, data)
    shown = Presentation.of(decompiled, model, data, seed, end)
    counted = exact.count(model, task, decompiled.program, end, threads)
    untraced = [NO_TIME] * (shown.omission == NO_TIME)
    uncounted = [sentences.counted(counted)] * (counted == exact.NO_TIME)
    results = {
        "model": name,
        "task": describe(task),
        **decompiled.evidence.to_json(),
        **program_results(decompiled),
        **shown.results,
        "exact": None if isinstance(counted, str) else counted,
        "needed": decompiled.needed,
        "parts": [asdict(a) | {"resists": a in decompiled.resisting} for a in decompiled.parts],
        "minutes": min(minutes, _FOREVER),
        "out_of_time": decompiled.out_of_time,
        "cut_short": [*decompiled.cut_short, *untraced, *uncounted],
        "settings": asdict(decompiled.settings),
        "source": sentences.source(decompiled, sample, counted),
    }
    verdict = statements.verdict(decompiled)
    verdict["note"] += f" {sentences.counted(counted)}"
    return ProgramReport.of(
        f"Decompilation of {name}",
        subject(model, task, seed),
        results,
        [*decompiled.evidence.failures, *map(str, decompiled.resisting)],
        [*shown.diagram, *shown.sections(sample)],
        [
            group("", *notes, verdict),
            shown.lines,
            shown.gaps,
            group("Part by part", *decompiled.evidence.notes),
        ],
    )


def inputs(task: Task, seed: int) -> tuple[Data, bool]:
    """Those that a program is fitted and tested on, and whether they are all that there are."""
    drawn = min(_MOST_DRAWN, max(_FEWEST_DRAWN, _DRAWN_TOKENS // task.n_positions))
    data = task.rows if isinstance(task, FileTask) else task.sample(drawn, seed)
    every = exact.every_input(task, len(data))
    return every or data, every is not None


def search(model: Model, task: Task, seed: int, end: float) -> tuple[Decompiled, Data]:
    """A program and its inputs. Some of the time until the `end` is left, to present it."""
    data, complete = inputs(task, seed)
    minutes = max(left(end) * (1 - _PRESENTING) / 60, _INSTANT)
    return program.decompile(model, data, minutes=minutes, seed=seed, complete=complete), data


def program_results(decompiled: Decompiled) -> dict[str, Any]:
    evidence = decompiled.evidence
    tree = decompiled.program.to_json() | {"evidence": summary(evidence)}
    return {"verdict": evidence.verdict, "match": evidence.match, "program": tree}


def summary(evidence: Evidence) -> dict[str, Any]:
    """What `program.json` says of the tests, since it may travel without its report."""
    names = ("verdict", "match", "failed", "failures", "untested", "omissions")
    said = {name: getattr(evidence, name) for name in names}
    return said | {"inputs": evidence.method["n"], "lengths": list(evidence.lengths)}


def subject(model: Model, task: Task, seed: int) -> dict[str, Any]:
    inputs = inputs_subject(task)
    return {"command": "decompile", "weights": fingerprint(model), "seed": seed, **inputs}


def check_replaceable(folder: Path, minutes: float | int, overwrite: bool) -> None:
    """A rerun replaces its own program, but not one that was edited or given more time."""
    check_unedited(folder, {SOURCE: "source", TREE: "program"}, overwrite)
    if overwrite or not (folder / RESULT).is_file():
        return
    if (before := files.read_json(folder / RESULT).get("minutes", 0)) > minutes > 0:
        raise CircuitsError(
            f"The program in {folder} had {before:g} minutes, and may be the better one. Choose "
            "another folder with --out, or pass --overwrite."
        )
