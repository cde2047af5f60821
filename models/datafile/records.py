"""The rows of a JSON or CSV file, each with its line. What they mean is not known here."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from circuits.errors import CircuitsError, blaming
from circuits.files import read_text

MAX_ROWS = 1_000_000
MAX_CELLS = 10_000_000  # lines × columns, blank ones included
_TITLE_LINES = 20  # among which a header is looked for
_SPACE = re.compile(r"[ \t\n]*")
# Counting these refuses most files of too many rows long before parsing would.
_NEXT_OBJECT, _PLAIN_LINE = re.compile(r'\}[\s,]*\{\s*"\w+":'), re.compile(r"\n[^\s,;]")


@dataclass(frozen=True, slots=True)
class Record:
    """One row. Field names are in lower case. If `typed` is false, every value is a cell's text."""

    path: Path
    line: int
    fields: Mapping[str, Any]
    typed: bool

    def has(self, field: str) -> bool:
        """Whether the field holds anything."""
        return self.fields.get(field) not in (None, "")

    def blamed(self) -> AbstractContextManager[None]:
        """Put the file and the line before any refusal."""
        return blaming(f"{self.path}, line {self.line}")


def read_records(path: Path, wanted: Collection[str], known: Collection[str] = ()) -> list[Record]:
    """The rows that are not blank. A CSV's header names a `wanted` field, and may follow a title.

    No field that is `wanted`, or otherwise `known` to the caller, may head two columns.

    >>> _ = Path("rows.csv").write_text("Text;answer\\n\\nabc;3\\n")
    >>> [(row.line, row.fields) for row in read_records(Path("rows.csv"), ["text"])]
    [(3, {'text': 'abc', 'answer': '3'})]
    """
    text, suffix = read_text(path), path.suffix.lower()
    _check_cells(path, text, 1)
    opener = re.match(r"\s*(\[\s*[{\]]|\{|)", text)
    assert opener is not None
    if suffix in (".csv", ".tsv") or not (opener[1] or suffix in (".jsonl", ".ndjson", ".json")):
        rows = _table(path, text, wanted, {*wanted, *known})
    else:
        rows = _json_rows(path, text, in_array=opener[1].startswith("["))
    # The file's size is the limit. The setting is global, so it is put back.
    usual = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        records = [] if text.isspace() or not text else list(islice(rows, MAX_ROWS + 1))
    finally:
        csv.field_size_limit(usual)
    if not records:
        raise CircuitsError(f"{path} has no rows.")
    _check_rows(path, records)
    return records


def _check_rows(path: Path, rows: Iterable[object]) -> None:
    if next(islice(rows, MAX_ROWS, None), None) is not None:
        raise CircuitsError(f"{path} has more rows than the limit of {MAX_ROWS:,}. Give fewer.")


def _check_cells(path: Path, text: str, columns: int) -> None:
    if (lines := text.count("\n")) * columns > MAX_CELLS:
        size = f"{lines:,} lines" + (f" of {columns:,} columns" if columns > 1 else "")
        raise CircuitsError(
            f"{path} has {size}; the limits are {MAX_ROWS:,} rows and {MAX_CELLS:,} cells. "
            "Give fewer."
        )


def _json_rows(path: Path, text: str, in_array: bool) -> Iterator[Record]:
    """Objects that follow one another, or that fill one array. Each is parsed on its own."""
    _check_rows(path, _NEXT_OBJECT.finditer(text))
    decoder, line, counted = json.JSONDecoder(), 1, 0
    form = 'Each row is one object, such as {"tokens": […]}, on its own line or in an array.'
    at = _skip(text, text.index("[") + 1 if in_array else 0)
    while at < len(text) and not (in_array and text[at] == "]"):
        line, counted = line + text.count("\n", counted, at), at
        try:
            fields, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise _refusal(path, line, f"This is not valid JSON ({cause}). {form}") from None
        if not isinstance(fields, dict):
            raise _refusal(path, line, f"{text[at : min(end, at + 40)]} is no row. {form}")
        yield Record(path, line, {_name(key): value for key, value in fields.items()}, typed=True)
        at = _skip(text, end)
        if in_array and text.startswith(",", at):
            at = _skip(text, at + 1)
    if in_array and (at == len(text) or _skip(text, at + 1) < len(text)):
        cause = "is never closed" if at == len(text) else "is followed by more text"
        raise _refusal(path, text.count("\n", 0, at) + 1, f"The array of rows {cause}.")


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _table(
    path: Path, text: str, wanted: Collection[str], known: Collection[str]
) -> Iterator[Record]:
    lines = io.StringIO(text)
    start, delimiter, header = _header(path, list(islice(lines, _TITLE_LINES)), wanted, known)
    if repeated := [name for name in known if header.count(name) > 1]:
        raise _refusal(path, start, f"Two columns are {min(repeated)}. Keep one.")
    _check_cells(path, text, len(header))
    if '"' not in text:  # Otherwise a row may have several lines.
        _check_rows(path, islice(_PLAIN_LINE.finditer(text), start, None))
    lines.seek(0)
    reader = csv.reader(islice(lines, start, None), delimiter=delimiter, strict=True)
    line, width = start + 1, len(header)
    try:
        for cells in reader:
            is_blank = not "".join(cells).strip()
            # Under one column, even a final delimiter would be cut from the input.
            if "".join(cells[width:]).strip() or (width == 1 < len(cells) and not is_blank):
                raise csv.Error(f"{len(cells)} cells under a header of {width}")
            is_header = width > 1 and cells and _name(cells[0][:100]) == header[0]
            if not is_blank and not (is_header and [*map(_name, cells)] == header):
                filled = cells + [""] * (width - len(cells))
                yield Record(path, line, dict(zip(header, filled, strict=False)), typed=False)
            line = start + reader.line_num + 1
    except csv.Error as error:
        remedy = f"Put a cell that holds {delimiter!r} in double quotes, and close them."
        raise _refusal(path, line, f"This is not valid CSV ({error}). {remedy}") from None


def _header(
    path: Path, lines: list[str], wanted: Collection[str], known: Collection[str]
) -> tuple[int, str, list[str]]:
    """The header's line, the delimiter that splits it into most columns, and their names.

    A title may hold a field's name too, so the next line replaces it if that has more of them.
    """
    delimiters = ",;\t" if path.suffix.lower() == ".csv" else "\t,;"
    header: tuple[int, str, list[str]] | None = None
    most = 0
    for line, content in enumerate(lines, 1):
        cells = {d: next(csv.reader([content[:100_000]], delimiter=d), []) for d in delimiters}
        splits = [(d, [*map(_name, cells[d])]) for d in delimiters]
        splits = [split for split in splits if any(name in wanted for name in split[1])]
        delimiter, names = max(splits, key=lambda split: len(split[1]), default=("", []))
        count = sum(name in known for name in names)
        if count > most or (header and names == header[2]):
            header, most = (line, delimiter, names), count
        elif header and count == most:
            cause = f"Both this line and line {header[0]} name columns. Keep one header."
            raise _refusal(path, line, cause)
        elif header and content.strip(" \n" + delimiters):
            break
    if header is None:
        raise _refusal(
            path,
            1,
            f"A CSV file has a header in its first {_TITLE_LINES} lines that names one of these "
            f"columns: {', '.join(islice(wanted, 8))}. This one starts with "
            f"{lines[0].strip()[:60]!r}.",
        )
    return header


@lru_cache(maxsize=256)  # The rows of a JSON file then share their names.
def _name(field: str) -> str:
    return re.sub(r"[\s-]+", "_", field.strip().strip('"').lower())


def _refusal(path: Path, line: int, cause: str) -> CircuitsError:
    return CircuitsError(f"{path}, line {line}: {cause}")
