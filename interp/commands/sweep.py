from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from interp.commands import shared


def sweep(
    spec: Annotated[Path, Argument(help="A TOML file that describes the grid.")],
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
    import interp.sweep
    from circuits import CircuitsError

    with shared.quiet_stdout():
        cells = interp.sweep.read(spec)
        if dry_run:
            found = {"done": 0, "failed": 0} | interp.sweep.estimate(cells, out)
            text = "{cells:,} cells, {skipped:,} of them done. The rest: {:,.1f} core-minutes."
            text = text.format(found["core_seconds"] / 60, **found)
        elif out is None:
            raise CircuitsError("Give the sweep's folder with --out.")
        else:
            found = interp.sweep.run(cells, out, scheduler, workers)
            text = "{done:,} done, {failed:,} failed, {skipped:,} skipped. Results: {}"
            text = text.format(out / "results.csv", **found)
    shared.show(as_json, found, text)
    if strict and found["failed"]:
        raise Exit(1)
