"""The lists in a CSV file's cells, as JSON, Python, NumPy and people write them."""

import ast
import json
import re
from typing import Any

from circuits.errors import CircuitsError

_PIECE = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\[\]]|[^\s,\[\]]+""")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")


class Bare(str):
    """A word that was written without quotes, so that it may be a name, a number or nothing."""


def whole_number(value: object) -> int | None:
    """The integer that a value is, also where a column with a gap has made it 3.0."""
    if isinstance(value, Bare):
        match = _WHOLE_NUMBER.fullmatch(value)
        return int(match[1]) if match else None
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) is int else None


def is_bracketed(cell: str) -> bool:
    """Whether a cell has the outside of a list."""
    cell = cell.strip()
    return cell.startswith("[") and cell.endswith("]")


def words(cell: str) -> list[Any]:
    """A list that is parted by spaces."""
    return [Bare(word) for word in cell.split()]


def listed(cell: str) -> list[Any]:
    """A list in brackets, parted by commas or by spaces. It may hold other lists."""
    open_lists: list[list[Any]] = [[]]
    for piece in _PIECE.findall(cell):
        if piece == "[":
            open_lists.append([])
        elif piece == "]" and len(open_lists) > 1:
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        elif piece == "...":
            raise CircuitsError(
                f"The list {cell!r:.40} was shortened with ... when the file was written. Write "
                "it again as JSON Lines."
            )
        else:
            open_lists[-1].append(_unquoted(piece))
    if len(open_lists) > 1 or [type(entry) for entry in open_lists[0]] != [list]:
        raise CircuitsError(f"{cell!r:.60} is neither one list nor names parted by spaces.")
    return open_lists[0][0]


def numbers_in(cell: str) -> list[Any]:
    """A list that can hold no names, so that neither a comma nor a bracket is one."""
    return listed(cell) if is_bracketed(cell) else words(cell.replace(",", " "))


def _unquoted(piece: str) -> str:
    if len(piece) < 2 or piece[0] not in "'\"" or piece[-1] != piece[0]:
        return Bare(piece)
    if "\\" not in piece:
        return piece[1:-1]
    try:
        return json.loads(piece) if piece[0] == '"' else ast.literal_eval(piece)
    except (ValueError, SyntaxError):
        raise CircuitsError(f"{piece:.40} has a backslash that is no valid escape.") from None
