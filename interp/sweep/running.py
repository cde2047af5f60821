"""Hand the missing cells to workers, and store what comes back."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from circuits import files
from circuits.runtime.progress import notice, progress
from circuits.verify.lattice import cores
from interp.sweep import reuse, store, workers
from interp.sweep.cell import Cell, Draft
from interp.sweep.jobs import Job, Measuring, Training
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

    A model that `out` already holds is not trained again, whichever analyses it had.

    >>> _ = Path("one.toml").write_text('task = {name = "histogram"}\nrecipe = {steps = 2}')
    >>> run(interp.sweep.read("one.toml"), "grid")
    {'done': 1, 'failed': 0, 'skipped': 0}
    """
    folder, processes = files.as_path(out), cores() if processes is None else processes
    require_range(1, 1024, workers=processes)
    with workers.connect(scheduler) as client, store.claim(folder, cells):
        plan = _plan(cells, folder)
        with progress("sweep", len(plan.missing), unit=" cells") as bar:

            def keep(draft: Draft) -> Iterator[Job]:
                """Store a cell as it stands, and give its next job, if any."""
                store.save(folder, draft.cell, draft.files())
                if draft.pending:
                    yield Measuring(replace(draft, unsaved={}))
                else:
                    bar.update()

            resumed = (job for cell, stored in plan.resumed for job in keep(stored.draft(cell)))
            backlog = workers.Backlog(chain(resumed, plan.groups))
            processes = min(processes, len(plan.resumed) + len(plan.groups))
            drafts = (
                workers.run_on_dask(client, backlog)
                if client
                else workers.run_locally(backlog, processes)
            )
            with closing(drafts):
                for draft in drafts:
                    for job in keep(draft):
                        backlog.add(job)
        errors = store.errors(folder, cells)
    for error, count in Counter(errors).most_common(_CAUSES_SHOWN):
        notice(f"{count:,} of the cells failed with: {error}")
    failed, tried = len(errors), len(plan.missing)
    return {"done": tried - failed, "failed": failed, "skipped": len(cells) - tried}


def estimate(cells: Sequence[Cell], out: files.PathLike | None = None) -> dict[str, Any]:
    r"""Training time on one core like this one, from a few steps of up to twelve of the groups.

    Restarts and analyses are not included. `trained` counts the cells that lack only analyses.

    >>> _ = Path("one.toml").write_text('task = {name = "histogram"}\nrecipe = {steps = 2}')
    >>> estimate(interp.sweep.read("one.toml"))["cells"]
    1
    """
    folder = None if out is None else files.as_path(out)
    if folder:
        store.check(folder)
    plan = _plan(cells, folder)
    groups = [training.cells for training in plan.groups]
    timed = (
        [groups[i * len(groups) // _TIMED] for i in range(_TIMED)]
        if len(groups) > _TIMED
        else groups
    )
    seconds = sum(
        estimate_seconds(g[0].make_task(), g[0].architecture, g[0].recipe, len(g)) for g in timed
    )
    return {
        "cells": len(cells),
        "skipped": len(cells) - len(plan.missing),
        "trained": len(plan.resumed),
        "core_seconds": seconds * len(groups) / max(1, len(timed)),
    }


@dataclass(frozen=True)
class _Plan:
    """Each missing cell goes on from a stored model, or is wanted from one of the groups."""

    missing: list[Cell]
    resumed: list[tuple[Cell, reuse.Stored]]
    groups: list[Training]


def _plan(cells: Sequence[Cell], folder: Path | None) -> _Plan:
    missing = [cell for cell in cells if not (folder and store.is_done(folder, cell))]
    stored = reuse.find(folder, missing) if folder else {}
    untrained = {cell.key for cell in missing} - stored.keys()
    groups = [
        Training(group, frozenset(wanted))
        for group in _groups(cells)
        if (wanted := untrained & {cell.key for cell in group})
    ]
    return _Plan(
        missing, [(cell, stored[cell.key]) for cell in missing if cell.key in stored], groups
    )


def _groups(cells: Sequence[Cell]) -> list[list[Cell]]:
    """They depend on the spec alone, so an interrupted sweep rounds as an unbroken one does."""
    alike: dict[str, list[Cell]] = {}
    for cell in cells:
        alike.setdefault(replace(cell, seed=0).key, []).append(cell)
    groups = []
    for seeds in alike.values():
        size = stack_size(seeds[0].architecture, seeds[0].recipe)
        groups += [seeds[start : start + size] for start in range(0, len(seeds), size)]
    return groups
