"""The JSON that describes a stored cell, and its earlier versions."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from circuits import CircuitsError, files

FORMAT_VERSION = 2
RESULT, UNFINISHED = "cell.json", "unfinished.json"
Record = dict[str, Any]

# Version 1 did not say which analysis gave which column. A final dot makes a name a prefix.
_VERSION_1_COLUMNS = {
    "partition": ("partition", "groups", "sizes", "shared", "unassigned"),
    "mechanisms": ("mechanisms", "rules"),
    "emergence": ("settled.",),
    "verify": ("wrong", "min_margin"),
    "diagnosis": ("counting", "transfer", "rank"),
    "scaling": ("mse.",),
}


def encode(
    settings: Mapping[str, Any],
    scores: Mapping[str, Any],
    measured: Mapping[str, Mapping[str, Any]],
    error: str | None,
) -> bytes:
    """`measured` is by analysis. They are stored in order of name, whichever was run first."""
    results, columns = dict(scores), {}
    for name in sorted(measured):
        results |= measured[name]
        columns[name] = list(measured[name])
    content = {"settings": settings, "results": results, "columns": columns, "error": error}
    return files.to_json({"format_version": FORMAT_VERSION, **content})


def read(path: Path) -> Record | None:
    """In the latest version's form; None if there is no such file."""
    if not path.exists():
        return None
    stored = files.read_json(path)
    files.check_version(stored, FORMAT_VERSION, path)
    try:
        if stored["format_version"] == 1:
            stored["columns"] = _infer_columns(stored["settings"]["analyses"], stored["results"])
        named = {column for columns in stored["columns"].values() for column in columns}
        whole = named <= stored["results"].keys() and isinstance(stored["settings"], dict)
    except (KeyError, TypeError, AttributeError):
        whole = False
    if not whole or "error" not in stored:
        raise CircuitsError(f"{path} is not a cell's result. Remove it to train that cell again.")
    return stored


def _infer_columns(analyses: Iterable[str], results: Mapping[str, Any]) -> dict[str, list[str]]:
    """Which of the results each analysis of version 1 gave. One that failed left none."""
    found: dict[str, list[str]] = {}
    for name in analyses:
        for column in results:
            if "".join(column.partition(".")[:2]) in _VERSION_1_COLUMNS.get(name, ()):
                found.setdefault(name, []).append(column)
    return found
