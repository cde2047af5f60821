"""A sweep's TOML file, checked whole and expanded into cells before anything is trained."""

import difflib
import math
import tomllib
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from circuits import CircuitsError, files
from circuits.errors import blaming
from interp.sweep.analyses import ANALYSES
from interp.sweep.cell import Cell
from interp.sweep.own_task import OwnTask, TaskFile
from models import Task
from models.choices import task_file
from models.settings import require_range
from models.tasks import find_task
from models.training import setup

FORMAT_VERSION = 1
MAX_CELLS = 20_000
_TABLES = ("task", "architecture", "recipe")
Named = tuple[Task, TaskFile | None]


def read(path: files.PathLike) -> list[Cell]:
    r"""Every list is an axis of the grid. Each of `cases` overrides some settings together.

    If the spec names a Python file as its task, that file is run.

    >>> _ = Path("grid.toml").write_text('seeds = 3\ntask = {name = "histogram", length = [4, 5]}')
    >>> len(read("grid.toml"))
    6
    """
    path = files.as_path(path)
    try:
        spec = tomllib.loads(files.read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CircuitsError(f"{path} is not valid TOML: {error}.") from None
    files.check_version({"format_version": FORMAT_VERSION} | spec, FORMAT_VERSION, path)
    with blaming(path):
        return _cells(spec, path.parent)


def _cells(spec: Mapping[str, Any], folder: Path) -> list[Cell]:
    _known(spec, (*_TABLES, "seeds", "analyses", "cases", "format_version"), "key")
    seeds, analyses = spec.get("seeds", 1), spec.get("analyses", [])
    if not isinstance(seeds, list):
        require_range(1, MAX_CELLS, seeds=seeds)
        seeds = list(range(seeds))
    for seed in _axis("seeds", seeds):
        require_range(0, 2**62, seeds=seed)
    if not isinstance(analyses, list) or not all(isinstance(name, str) for name in analyses):
        raise CircuitsError(f"analyses must be a list of names, not {analyses!r}.")
    _known(analyses, ANALYSES, "analysis")
    grids = []
    for case in _axis("cases", spec.get("cases", {})):
        if not isinstance(case, dict):
            raise CircuitsError(f"Each of cases must be a table, not {case!r}.")
        _known(case, _TABLES, "key in cases")
        grids.append(_axes(spec) | _axes(case))
    size = len(seeds) * sum(math.prod(map(len, grid.values())) for grid in grids)
    if size > MAX_CELLS:
        longest = max(
            [(len(seeds), "seeds"), *((len(v), ".".join(k)) for k, v in grids[0].items())]
        )
        raise CircuitsError(
            f"The grid has {size:,} cells; the limit is {MAX_CELLS:,}. Shorten {longest[1]}."
        )
    points = (
        dict(zip(grid, values, strict=True)) for grid in grids for values in product(*grid.values())
    )
    named, names = cache(partial(_named, folder)), tuple(sorted({*analyses}))
    cells = (cell for point in points for cell in _at(point, named, seeds, names))
    return list({cell.key: cell for cell in cells}.values())


def _axes(tables: Mapping[str, Any]) -> dict[tuple[str, str], list[Any]]:
    axes: dict[tuple[str, str], list[Any]] = {}
    for name in _TABLES:
        table = tables.get(name, {})
        if not isinstance(table, dict):
            if name != "task":
                raise CircuitsError(f"{name} must be a table of settings, not {table!r}.")
            table = {"name": table}
        axes |= {(name, key): _axis(f"{name}.{key}", value) for key, value in table.items()}
    return axes


def _axis(key: str, value: Any) -> list[Any]:
    if value == []:
        raise CircuitsError(f"{key} is an empty list, so the grid has no cells.")
    return value if isinstance(value, list) else [value]


def _named(folder: Path, name: str) -> Named:
    if not task_file(name):
        return find_task(name), None
    file = TaskFile.read(name, folder)
    return file.run(), file


def _at(
    point: Mapping[tuple[str, str], Any],
    named: Callable[[str], Named],
    seeds: list[int],
    analyses: tuple[str, ...],
) -> list[Cell]:
    task, *rest = ({k: v for (table, k), v in point.items() if table == name} for name in _TABLES)
    if not isinstance(name := task.pop("name", None), str):
        raise CircuitsError(
            'task must name a task, as in task = "histogram", or name = … in [task].'
        )
    default, file = named(name)
    chosen, architecture, recipe = setup(default, task, *rest)
    if wrong := [each for each in analyses if not ANALYSES[each].applies(chosen)]:
        fitting = ", ".join(each for each in ANALYSES if ANALYSES[each].applies(chosen))
        raise CircuitsError(
            f"analyses: {wrong[0]} does not apply to the task {name}. These do: {fitting}."
        )
    source = OwnTask.of(file, chosen) if file else chosen
    return [Cell(source, architecture, recipe, seed, analyses) for seed in seeds]


def _known(names: Collection[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"known are {', '.join(known)}."
            raise CircuitsError(f"Unknown {what} {name!r}; {hint}")
