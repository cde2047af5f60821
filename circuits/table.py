"""Labelled numbers that carry the method that produced them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from circuits.errors import CircuitsError
from circuits.runtime import notebook
from circuits.runtime.terminal import printable

if TYPE_CHECKING:  # It is slow to import, and `run` needs it only once a table is asked for.
    import pandas as pd

_FLOAT64_NOISE = 1e-15  # An interval that ends at 0 or 1 is computed to within this.


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """`table["L1H0", "b"]` is one number, and `table.frame` is the pandas DataFrame."""

    title: str
    frame: "pd.DataFrame"
    method: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        title: str,
        values: Any,
        rows: tuple[str, Sequence[str]],
        columns: tuple[str, Sequence[str]],
        method: Mapping[str, Any],
    ) -> "Table":
        """`rows` and `columns` are each an axis name and its labels."""
        import pandas as pd

        if hasattr(values, "detach"):
            values = values.detach().cpu().double().numpy()
        index, header = (pd.Index(list(labels), name=name) for name, labels in (rows, columns))
        grid = np.array(values, dtype=float).reshape(len(index), len(header))
        return cls(title, pd.DataFrame(grid, index, header), dict(method))

    def __getitem__(self, cell: tuple[str, str]) -> float:
        for label, axis in zip(cell, self.frame.axes, strict=True):
            if label not in axis:
                raise CircuitsError(f"No {label!r} in '{self.title}'; it has {list(axis)}.")
        return float(self.frame.loc[cell])

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values; a cell that has no value is null."""
        return {
            "title": self.title,
            "axes": [axis.name for axis in self.frame.axes],
            "rows": list(self.frame.index),
            "columns": list(self.frame.columns),
            "values": [
                [None if math.isnan(v) else v for v in r] for r in self.frame.values.tolist()
            ],
            "method": dict(self.method),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Table":
        """The table that `to_json` saved."""
        rows, columns = zip(saved["axes"], (saved["rows"], saved["columns"]), strict=True)
        return cls.of(saved["title"], saved["values"], rows, columns, saved["method"])

    def cells(self) -> "pd.DataFrame":
        """The cells as text: counts as integers, the rest to four significant places or so."""

        def column(values: "pd.Series") -> "pd.Series":
            known = values.dropna()
            digits = 0 if (known % 1 == 0).all() and known.abs().max() > 1 else 3
            return values.map(lambda v: _cell(v, digits, "MSE" in f"{self.title} {values.name}"))

        return self.frame.apply(column)

    def __repr__(self) -> str:
        cells = self.cells().rename(index=printable, columns=printable).to_string()
        return printable(f"{self.title}\n{cells}\n({describe_method(self.method)})")

    def _repr_html_(self) -> str:
        cells, method = self.cells().to_html(border=0), describe_method(self.method)
        return notebook.output(notebook.title(self.title), cells, notebook.small(method))


class Tabular:
    """A result that prints, and shows in a notebook, as tables: by default, those that it holds."""

    def _tables(self) -> list[Table]:
        return [value for value in vars(self).values() if isinstance(value, Table)]

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self._tables())


def _cell(value: float, digits: int, significant: bool) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:.3g}" if significant else number(value, digits)


def number(value: float, digits: int = 3) -> str:
    """Rounded for reading, but never up to a perfect 1, nor down to 0.

    >>> number(0.5), number(0.99996), number(0.0002), number(3e-9)
    ('0.500', '0.99996', '0.0002', '3e-09')
    """
    return _rounded(value, digits, perfect=1)


def percent(share: float, digits: int = 1) -> str:
    """A share of 1 as a percentage, which is 100% or 0% only if the share is all or none.

    >>> percent(0.25), percent(0.9999616, 2), percent(1, 0)
    ('25.0%', '99.996%', '100%')
    """
    return f"{_rounded(100 * share, digits, perfect=100)}%"


def listing(names: Iterable[str], word: str = "and") -> str:
    """`a`, `a and b`, `a, b and c`."""
    *rest, last = names
    return f"{', '.join(rest)} {word} {last}" if rest else str(last)


def span(shares: Collection[float], digits: int = 1) -> str:
    """`96% to 100%`, or one figure if the ends agree."""
    return " to ".join(dict.fromkeys(percent(end(shares), digits) for end in (min, max)))


def ranges(numbers: Sequence[int]) -> str:
    """Rising whole numbers in words, such as `2, 5 to 9`."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ", ".join(
        f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(map(str, run)) for run in runs
    )


def _rounded(value: float, digits: int, perfect: int) -> str:
    noise = _FLOAT64_NOISE * perfect
    if abs(value) > noise and round(value, digits) == 0:
        return f"{value:.1g}"
    while value < perfect - noise and round(value, digits) == perfect:
        digits += 1
    return f"{value:z,.{digits}f}"


def describe_method(method: Mapping[str, Any]) -> str:
    """How a number was obtained, on one line.

    >>> describe_method({"kind": "sampled", "n": 100, "subset": []})
    'sampled; n: 100'
    """
    parts = []
    for key, value in method.items():
        if value not in (None, [], ""):
            text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            parts.append(text if key == "kind" else f"{key}: {text}")
    return "; ".join(parts)
