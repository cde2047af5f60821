"""Functions of the values at one position: between names and numbers, and choices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from circuits.errors import CircuitsError
from circuits.language.expr import Expr, Op, as_expr, require_expr, require_types
from circuits.language.printer import Code, Printer, helper, literal
from circuits.language.values import (
    NAME,
    NUMBER,
    TRUTH,
    Codes,
    names_in,
    sortable,
    type_of,
)

_NUMBER = helper("""
def number(token):
    digits = token[1:] if str(token).startswith(('+', '-')) else str(token)
    return int(token) if digits.isdecimal() else nan
""")
_NAME = helper("""
def name(value, prefix=''):
    return None if isnan(value) else prefix + str(int(value))
""")
_RANK = helper("""
def rank(token, order):
    return order.index(token) if token in order else nan
""")


@dataclass(frozen=True, repr=False, eq=False)
class Number(Expr, kind="number"):
    name: Expr
    type = NUMBER

    def __post_init__(self) -> None:
        require_types("`number`", [NAME], self.name.type)

    def combine(self, parts: Sequence[Tensor], codes: Codes) -> Tensor:
        return codes.map(as_number, parts[0])

    def python(self, printer: Printer) -> Code:
        return printer.call(_NUMBER, printer.text(self.name))


@dataclass(frozen=True, repr=False, eq=False)
class Rank(Expr, kind="rank"):
    name: Expr
    order: tuple[str | None, ...]
    type = NUMBER

    def __post_init__(self) -> None:
        require_types("`rank`", [NAME], self.name.type, *map(type_of, self.order))

    @property
    def _names(self) -> tuple[str, ...]:
        return names_in(self.order)

    def combine(self, parts: Sequence[Tensor], codes: Codes) -> Tensor:
        places = {name: self.order.index(name) for name in self.order}
        return codes.map(lambda name: places.get(name, math.nan), parts[0])

    def python(self, printer: Printer) -> Code:
        order = printer.constant("ORDER", [*map(literal, self.order)], "[]")
        return printer.call(_RANK, printer.text(self.name), order)


@dataclass(frozen=True, repr=False, eq=False)
class Name(Expr, kind="name"):
    number: Expr
    prefix: str
    type = NAME

    def __post_init__(self) -> None:
        if self.number.type not in (NUMBER, TRUTH) or not isinstance(self.prefix, str):
            raise CircuitsError(f"name(...) takes a number and a text, not a {self.number.type}.")

    def combine(self, parts: Sequence[Tensor], codes: Codes) -> Tensor:
        distinct, index = sortable(parts[0]).unique(return_inverse=True)
        names = [None if math.isinf(n) else f"{self.prefix}{int(n)}" for n in distinct.tolist()]
        return distinct.new_tensor([codes.of(name) for name in names])[index]

    def python(self, printer: Printer) -> Code:
        prefix = [literal(self.prefix)] if self.prefix else []
        return printer.call(_NAME, printer.text(self.number), *prefix)


def as_number(name: Any) -> float | int:
    digits = name[1:] if str(name).startswith(("+", "-")) else str(name)
    return int(name) if digits.isdecimal() else math.nan


def number(name: Expr) -> Expr:
    """The whole number that a name spells, such as `7`, `+7` or `-7`.

    Any other name gives NaN, with which every comparison is false.

    >>> print(number(program.TOKEN) + 1)
    number(tokens[i]) + 1
    """
    return Number(require_expr(name, "An operand"))


def rank(name: Expr, order: Sequence[str]) -> Expr:
    """A name's place in a list, from 0; or NaN.

    >>> print(rank(program.TOKEN, "ba"))
    rank(tokens[i], ['b', 'a'])
    """
    return Rank(require_expr(name, "An operand"), tuple(order))


def name(value: Expr | int, prefix: str = "") -> Expr:
    """The name of a number, such as `7` or, with a prefix, `#7`.

    >>> print(name(program.POSITION, "#"))
    name(i, '#')
    """
    return Name(as_expr(value), prefix)


def choose(condition: Any, then: Any, otherwise: Any) -> Expr:
    """One of two values. A Python set or list stands for a set of outputs.

    >>> print(choose(program.TOKEN.eq("a"), {"b", "a"}, {"b"}))
    ['a', 'b'] if tokens[i] == 'a' else ['b']
    """
    return Op("if", (require_expr(condition, "An operand"), as_expr(then), as_expr(otherwise)))
