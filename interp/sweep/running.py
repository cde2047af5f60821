"""Hand the missing cells to workers, and store what comes back."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuits import files
from circuits.progress import notice, progress
from circuits.verify.lattice import cores
from interp.sweep import store, workers
from interp.sweep.cell import Cell
from models.settings import require_range
from models.training.stack import stack_size
from models.training.timing import estimate_seconds

_TIMED = 12
_CAUSES_SHOWN = 3


def run(
    cells: Sequence[Cell],
    out: files.PathLike,
    scheduler: str | None = None,
    processes: int | None = None,
) -> dict[str, int]:
    r"""Counts of the cells `done` now, `failed`, and `skipped` as done before.

    >>> _ = Path("one.toml").write_text('task = {name = "histogram"}\nrecipe = {steps = 2}')
    >>> run(interp.sweep.read("one.toml"), "grid")
    {'done': 1, 'failed': 0, 'skipped': 0}
    """
    folder, processes = Path(out).expanduser(), cores() if processes is None else processes
    require_range(1, 1024, workers=processes)
    with workers.connect(scheduler) as client, store.claim(folder, cells):
        missing, groups = _missing(cells, folder)
        results = workers.on_dask(client, groups) if client else workers.locally(groups, processes)
        with closing(results), progress("sweep", len(missing), unit=" cells") as bar:
            for group, contents in results:
                for cell, content in zip(group, contents, strict=True):
                    if cell.key in missing:
                        store.save(folder, cell, content)
                        bar.update()
        errors = store.errors(folder, cells)
    for error, count in Counter(errors).most_common(_CAUSES_SHOWN):
        notice(f"{count:,} of the cells failed with: {error}")
    failed = len(errors)
    return {"done": len(missing) - failed, "failed": failed, "skipped": len(cells) - len(missing)}


def estimate(cells: Sequence[Cell], out: files.PathLike | None = None) -> dict[str, Any]:
    r"""Training time on one core like this one, from a few steps of up to twelve of the groups.

    Restarts and analyses are not included.

    >>> _ = Path("one.toml").write_text('task = {name = "histogram"}\nrecipe = {steps = 2}')
    >>> estimate(interp.sweep.read("one.toml"))["cells"]
    1
    """
    folder = None if out is None else Path(out).expanduser()
    if folder:
        store.check(folder)
    missing, groups = _missing(cells, folder)
    timed = (
        [groups[i * len(groups) // _TIMED] for i in range(_TIMED)]
        if len(groups) > _TIMED
        else groups
    )
    seconds = sum(
        estimate_seconds(g[0].task, g[0].architecture, g[0].recipe, len(g)) for g in timed
    )
    return {
        "cells": len(cells),
        "skipped": len(cells) - len(missing),
        "core_seconds": seconds * len(groups) / max(1, len(timed)),
    }


def _missing(cells: Sequence[Cell], folder: Path | None) -> tuple[set[str], list[list[Cell]]]:
    """Groups depend on the spec alone, so an interrupted sweep rounds as an unbroken one does."""
    missing = {cell.key for cell in cells if not (folder and store.is_done(folder, cell))}
    alike: dict[str, list[Cell]] = {}
    for cell in cells:
        alike.setdefault(replace(cell, seed=0).key, []).append(cell)
    groups = []
    for seeds in alike.values():
        size = stack_size(seeds[0].architecture, seeds[0].recipe)
        groups += [seeds[start : start + size] for start in range(0, len(seeds), size)]
    return missing, [group for group in groups if any(cell.key in missing for cell in group)]
