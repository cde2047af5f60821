"""What `interp predict --trace` needs: a program to follow, and the rows that are worth it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from circuits.model import Model
from circuits.program import Program, Tracer
from circuits.runtime.progress import notice
from circuits.table import percent
from interp.decompile import inputs, search, statements
from interp.report.render import sentence
from models import Task

_MOST_ROWS = 10


def tracer(
    model: Model, task: Task, program: Program | None, minutes: float | int, seed: int
) -> tuple[Tracer, list[str]]:
    """Of the given program, or else of one that is searched for; and how far that holds."""
    if program is not None:
        made = Tracer(program, model, inputs(task, seed)[0], seed)
        match, n = percent(made.match), len(made.hypothesis.sample)
        return made, [f"The program gives all the model's answers on {match} of {n:,} inputs."]
    notice("Searching for a program. To trace a saved one at once, give --program.")
    decompiled, data = search(model, task, seed, time.monotonic() + 60 * minutes)
    told = [
        statements.verdict(decompiled),
        *statements.lines(decompiled, {})["statements"],
    ]
    return Tracer(decompiled.program, model, data, seed), [
        *map(sentence, told),
        *decompiled.cut_short,
    ]


def chosen(rows: Sequence[Mapping[str, Any]]) -> list[int]:
    """Every row of a short file. Of a long one, the first wrong ones, or else the first."""
    if len(rows) <= _MOST_ROWS:
        return list(range(len(rows)))
    wrong = [index for index, row in enumerate(rows) if row["correct"] is False]
    which = (
        f"{len(wrong[:_MOST_ROWS])} of its {len(wrong):,} wrong rows" if wrong else "its first row"
    )
    notice(f"The file is long, so this traces {which}. Type an input to trace another.")
    return wrong[:_MOST_ROWS] or [0]
