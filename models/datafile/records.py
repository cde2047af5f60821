"""The rows of a JSON Lines or CSV file, each with its line. What they mean is not known here."""

import csv
import io
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from circuits.errors import CircuitsError
from circuits.files import read_text

MAX_ROWS = 1_000_000
_DELIMITERS = ",;\t"


@dataclass(frozen=True)
class Record:
    """One row. Field names are in lower case. If `typed` is false, every value is a cell's text."""

    path: Path
    line: int
    fields: Mapping[str, Any]
    typed: bool

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the file and the line before any refusal."""
        try:
            yield
        except CircuitsError as error:
            raise CircuitsError(f"{self.path}, line {self.line}: {error}") from None


def read_records(path: Path, wanted: Collection[str]) -> list[Record]:
    """The rows that are not blank. A CSV's header is its first line that names a `wanted` field.

    >>> _ = Path("rows.csv").write_text("Text;answer\\n\\nabc;3\\n")
    >>> [(row.line, row.fields) for row in read_records(Path("rows.csv"), ["text"])]
    [(3, {'text': 'abc', 'answer': '3'})]
    """
    text = read_text(path)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    if path.suffix.lower() not in (".csv", ".tsv"):
        is_json = is_json or text.lstrip().startswith("{")
    rows = _json_lines(path, text) if is_json else _table(path, text, wanted)
    records = list(islice(rows, MAX_ROWS + 1)) if text.strip() else []
    if not records:
        raise CircuitsError(f"{path} has no rows.")
    if len(records) > MAX_ROWS:
        raise CircuitsError(f"{path} has more rows than the limit of {MAX_ROWS:,}.")
    return records


def _json_lines(path: Path, text: str) -> Iterator[Record]:
    # Not splitlines, which also splits at characters that a JSON string may hold.
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip():
            continue
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise CircuitsError(
                f"{path}, line {line}: This is not valid JSON ({getattr(error, 'msg', error)}). "
                "Each line holds one whole object."
            ) from None
        if not isinstance(fields, dict):
            raise CircuitsError(
                f'{path}, line {line}: Each line holds one object, such as {{"tokens": […]}}, '
                f"not {content.strip()[:40]}."
            )
        yield Record(path, line, {_name(key): value for key, value in fields.items()}, typed=True)


def _table(path: Path, text: str, wanted: Collection[str]) -> Iterator[Record]:
    lines = io.StringIO(text).readlines()
    start, delimiter, header = _header(path, lines, wanted)
    reader, line = csv.reader(lines[start:], delimiter=delimiter, strict=True), start + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(f"{len(cells)} cells under a header of {len(header)}")
            if any(cell.strip() for cell in cells):
                filled = cells + [""] * (len(header) - len(cells))
                yield Record(path, line, dict(zip(header, filled, strict=False)), typed=False)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise CircuitsError(
            f"{path}, line {line}: This is not valid CSV ({error}). "
            f"Put a cell that holds {delimiter!r} in double quotes, and close them."
        ) from None


def _header(path: Path, lines: list[str], wanted: Collection[str]) -> tuple[int, str, list[str]]:
    """The header's line, the delimiter that splits it into most columns, and their names."""
    for line, content in enumerate(lines[:20], 1):
        splits = {d: next(csv.reader([content[:10_000]], delimiter=d)) for d in _DELIMITERS}
        for delimiter in sorted(splits, key=lambda d: -len(splits[d])):
            names = [_name(cell) for cell in splits[delimiter]]
            if any(name in wanted for name in names):
                if repeated := [name for name in wanted if names.count(name) > 1]:
                    raise CircuitsError(f"{path}, line {line}: Two columns are {repeated[0]}.")
                return line, delimiter, names
    raise CircuitsError(
        f"{path}, line 1: A CSV file starts with a header that names one of these columns: "
        f"{', '.join(wanted)}. This one starts with {lines[0].strip()[:60]!r}."
    )


def _name(field: str) -> str:
    return field.strip().strip('"').lower()
