"""Functions that are written out case by case: sets of outputs, and tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.language.expr import Expr, as_expr, require_expr
from circuits.language.printer import Binding, Code, Printer, literal
from circuits.language.values import (
    NUMBER,
    SET,
    TRUTH,
    Codes,
    Value,
    as_value,
    names_in,
    place,
    type_of,
)


@dataclass(frozen=True, repr=False, eq=False)
class Members(Expr, kind="members"):
    outputs: tuple[str, ...]
    conditions: tuple[Expr, ...]
    otherwise: tuple[str, ...]
    type = SET

    def __post_init__(self) -> None:
        types = {condition.type for condition in self.conditions}
        if types != {TRUTH} or len(self.outputs) != len(self.conditions):
            raise CircuitsError("A set needs at least one output, and a condition for each.")
        type_of((*self.outputs, *self.otherwise))

    @property
    def _names(self) -> tuple[str, ...]:
        return *self.outputs, *self.otherwise

    def combine(self, parts: Sequence[Tensor], codes: Codes) -> Tensor:
        holds = torch.stack(torch.broadcast_tensors(*parts), -1)
        distinct, index = holds.reshape(-1, len(parts)).unique(dim=0, return_inverse=True)
        sets = [tuple(compress(self.outputs, row)) or self.otherwise for row in distinct.tolist()]
        table = torch.tensor([*map(codes.of, sets)], dtype=torch.float64)
        return table[index].view(holds.shape[:-1])

    def python(self, printer: Printer) -> Code:
        return self._listed(", ".join(self._pairs(printer))), Binding.OR

    def _long_python(self, printer: Printer) -> str:
        return self._listed("".join(f"\n    {pair}," for pair in self._pairs(printer)) + "\n")

    def _pairs(self, printer: Printer) -> list[str]:
        pairs = zip(self.outputs, self.conditions, strict=True)
        return [f"({output!r}, {printer.text(condition)})" for output, condition in pairs]

    def _listed(self, pairs: str) -> str:
        text = f"[each for each, holds in [{pairs}] if holds]"
        return f"{text} or {literal(self.otherwise)}" if self.otherwise else text


@dataclass(frozen=True, repr=False, eq=False)
class Lookup(Expr, kind="table"):
    """A small table. Each entry holds a value of every input, and then the result."""

    inputs: tuple[Expr, ...]
    entries: tuple[tuple[Value, ...], ...]
    default: Value

    def __post_init__(self) -> None:
        wanted = [NUMBER if expr.type == TRUTH else expr.type for expr in self.inputs]
        for entry in self.entries:
            if [type_of(value) for value in entry] != [*wanted, self.type]:
                raise CircuitsError(
                    f"This table takes {' and '.join(wanted)} to a {self.type}, as its default "
                    f"is; the entry {entry!r} does not."
                )

    @property
    def type(self) -> str:
        return type_of(self.default)

    @property
    def _names(self) -> tuple[str, ...]:
        return names_in(self.default, *(value for entry in self.entries for value in entry))

    def combine(self, parts: Sequence[Tensor], codes: Codes) -> Tensor:
        """Each input becomes a digit: its place among the table's values, or one past them."""
        types = [expr.type for expr in (*self.inputs, self)]
        default = codes.encode(self.default, self.type)
        if not self.entries:
            return torch.full_like(parts[0], default, dtype=torch.float64)
        rows = [[*map(codes.encode, entry, types)] for entry in self.entries]
        entries = torch.tensor(rows, dtype=torch.float64)
        wanted, listed = torch.zeros((), dtype=torch.long), torch.zeros((), dtype=torch.long)
        for part, column in zip(parts, entries.T, strict=False):
            known, digit = column.unique(return_inverse=True)
            wanted = wanted * (len(known) + 1) + place(known, part.double(), len(known))
            listed = listed * (len(known) + 1) + digit
        listed, order = listed.sort()
        results = torch.cat([entries[order, -1], entries.new_tensor([default])])
        return results[place(listed, wanted, len(listed))]

    def python(self, printer: Printer) -> Code:
        inputs = _tuple([printer.text(expr) for expr in self.inputs])
        rows = [f"{_tuple([*map(literal, row[:-1])])}: {literal(row[-1])}" for row in self.entries]
        return f"{printer.constant('TABLE', rows, '{}')}.get({inputs}, {literal(self.default)})"


def members(conditions: Mapping[str, Expr], otherwise: Iterable[str] = ()) -> Expr:
    """The set of the outputs whose condition holds; if there is none, `otherwise`.

    >>> print(members({"a": program.POSITION > 2}))
    [each for each, holds in [('a', i > 2)] if holds]
    """
    outputs = tuple(sorted(conditions))
    tests = tuple(require_expr(conditions[output], "An operand") for output in outputs)
    return Members(outputs, tests, tuple(sorted(set(otherwise), key=str)))


def table(inputs: Expr | Sequence[Expr], entries: Mapping[Any, Any], default: Any = None) -> Expr:
    """Look up one expression, or several by a tuple of their values.

    >>> print(table(program.POSITION % 2, {0: "even"}, "odd"))
    {0: 'even'}.get(i % 2, 'odd')
    """
    several = not isinstance(inputs, Expr)
    rows = [(*(given if several else [given]), result) for given, result in entries.items()]
    listed = (inputs,) if isinstance(inputs, Expr) else tuple(map(as_expr, inputs))
    return Lookup(listed, tuple(tuple(map(as_value, row)) for row in rows), as_value(default))


def _tuple(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"({', '.join(items)})"
