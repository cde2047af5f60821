from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from circuits import CircuitsError, files
from interp.commands import shared


def sweep(
    spec: Annotated[
        Path,
        Argument(help="A TOML file that describes the grid. A task file that it names is run."),
    ],
    out: Annotated[
        Path | None, Option(help="The sweep's folder. A rerun adds what is missing.")
    ] = None,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address.")] = None,
    workers: Annotated[int | None, Option(help="Local processes. Default: one per core.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the cells and estimate the time.")
    ] = False,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if a cell fails.")] = False,
    as_json: shared.Json = False,
) -> None:
    """Train and analyse a grid of models."""
    files.check_readable(files.as_path(spec))

    import interp.sweep

    cells = interp.sweep.read(spec)
    if dry_run:
        found = {"done": 0, "failed": 0} | interp.sweep.estimate(cells, out)
        text = (
            f"{found['cells']:,} cells, {found['skipped']:,} of them done and "
            f"{found['trained']:,} trained but not analysed. "
            f"Training the rest: {found['core_seconds'] / 60:,.1f} core-minutes."
        )
    elif out is None:
        raise CircuitsError("Give the sweep's folder with --out.")
    else:
        found = interp.sweep.run(cells, out, scheduler, workers)
        text = (
            f"{found['done']:,} done, {found['failed']:,} failed, "
            f"{found['skipped']:,} skipped. Results: {out / 'results.csv'}"
        )
    shared.show(as_json, found, text)
    if found["failed"] == len(cells) or (strict and found["failed"]):
        raise Exit(1)
