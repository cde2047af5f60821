"""A sweep's folder: `sweep.json`, a folder for each cell, and `results.csv`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from circuits import CircuitsError, files
from circuits.files import staging
from interp.sweep import record
from interp.sweep.cell import Cell, Files
from interp.sweep.record import FORMAT_VERSION, RESULT, UNFINISHED
from models.checkpoint import require_empty

MANIFEST, TABLE = "sweep.json", "results.csv"


@contextmanager
def claim(folder: Path, cells: Sequence[Cell]) -> Iterator[None]:
    """Hold the folder for this sweep. Cells of earlier specs stay, outside its table."""
    with files.exclusive(folder):
        check(folder)
        for place in (folder / "cells", *folder.glob("cells/[0-9a-f]*")):
            staging.recover(place)
        manifest = {"format_version": FORMAT_VERSION, "cells": [cell.key for cell in cells]}
        files.write_files(folder, {MANIFEST: files.to_json(manifest)})
        (folder / TABLE).unlink(missing_ok=True)  # It would describe the previous spec.
        try:
            yield
        except BaseException:
            with suppress(CircuitsError):  # It must not hide what ended the sweep.
                _write_table(folder)
            raise
        _write_table(folder)


def _write_table(folder: Path) -> None:
    table = to_csv(load(folder)).encode()
    try:
        files.write_files(folder, {TABLE: table})
    except CircuitsError as error:
        raise CircuitsError(f"{error} The cells are saved; run again for their table.") from None


def check(folder: Path) -> None:
    """Refuse a folder that holds anything but a sweep."""
    if MANIFEST in files.contents(folder):
        _keys(folder)
    else:
        require_empty(folder)


def is_done(folder: Path, cell: Cell) -> bool:
    """Whether the cell is stored, and did not fail."""
    stored = _read(folder, cell.key)
    return stored is not None and stored["error"] is None


def save(folder: Path, cell: Cell, content: Files) -> None:
    """The record goes last, so a cell that has it is whole. Only a final one enters the table."""
    place = folder / "cells" / cell.key
    ordered = dict(sorted(content.items(), key=lambda item: item[0] in (RESULT, UNFINISHED)))
    files.save_result(lambda where: files.write_files(where, ordered), place)
    with suppress(OSError):
        (place / (RESULT if UNFINISHED in content else UNFINISHED)).unlink()


def errors(folder: Path, cells: Sequence[Cell]) -> list[str]:
    """Why each of these cells failed, for those that did."""
    stored = (_read(folder, cell.key) for cell in cells)
    return [each["error"] for each in stored if each and each["error"] is not None]


def load(folder: files.PathLike) -> pd.DataFrame:
    r"""A row for each finished or failed cell of the latest spec; its model is `cells/KEY`.

    >>> _ = Path("one.toml").write_text('task = {name = "histogram"}\nrecipe = {steps = 2}')
    >>> _ = interp.sweep.run(interp.sweep.read("one.toml"), "grid")
    >>> load("grid")["steps"].tolist()
    [2]
    """
    folder, rows = files.as_path(folder), []
    for key in _keys(folder):
        if stored := _read(folder, key):
            settings = {k: v for k, v in stored["settings"].items() if k != "analyses"}
            settings.get("task", {}).pop("custom", None)  # A whole vocabulary suits no column.
            rows.append({"key": key, **settings, **stored["results"], "error": stored["error"]})
    frame = pd.json_normalize(rows)
    first = [name for name in frame if name.startswith(("key", "task", "architecture.", "recipe."))]
    return frame[first + [name for name in frame if name not in first]]


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe.

    >>> print(to_csv(pd.DataFrame({"note": ["=1+1"]})), end="")
    note
    '=1+1
    """

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value

    return frame.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def _keys(folder: Path) -> list[str]:
    manifest = files.read_json(folder / MANIFEST)
    files.check_version(manifest, FORMAT_VERSION, folder / MANIFEST)
    keys = manifest.get("cells")
    if not isinstance(keys, list) or not all(re.fullmatch("[0-9a-f]+", str(key)) for key in keys):
        raise CircuitsError(f"{folder / MANIFEST} does not list its cells.")
    return keys


def _read(folder: Path, key: str) -> dict[str, Any] | None:
    return record.read(folder / "cells" / key / RESULT)
