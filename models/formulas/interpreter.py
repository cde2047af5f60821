"""What a program means, computed in the plainest way. The compiler is tested against this."""

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any

from models.formulas.expression import Expression, ordered
from models.formulas.parser import as_program
from models.formulas.program import Program
from models.formulas.syntax import Formula

_POINTWISE: dict[str, Callable[..., Any]] = {
    "not": operator.not_,
    "and": lambda *xs: all(xs),
    "or": lambda *xs: any(xs),
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
    "+": lambda *xs: sum(xs),
    "min": min,
    "max": max,
    "if": lambda condition, x, y: x if condition else y,
}


def evaluate(roots: Iterable[Expression], word: Sequence[str]) -> dict[Expression, list[Any]]:
    """Every node's value after 0, 1, 2, … symbols. After none, no symbol holds and counts are 0."""
    values: dict[Expression, list[Any]] = {}
    for node in ordered(roots):
        args = [values[arg] for arg in node.args]
        if node.op == "symbol":
            values[node] = [False, *(each == node.value for each in word)]
        elif node.op == "position":
            remainder, modulus = node.value
            values[node] = [i % modulus == remainder for i in range(len(word) + 1)]
        elif node.op == "#":
            values[node] = list(accumulate(args[0][1:], initial=0))
        elif node.op == "*":
            values[node] = [node.value * x for x in args[0]]
        elif args:
            values[node] = list(map(_POINTWISE[node.op], *args))
        else:
            fixed = node.value if node.op == "constant" else node.op == "true"
            values[node] = [fixed] * (len(word) + 1)
    return values


def trace(program: Program | Formula | str, word: Sequence[str]) -> dict[str, list[Any]]:
    r"""Each named value, and `accept`, at the empty prefix and after each symbol.

    >>> trace(models.logic.parse("lead := #a - #b\nlead > 0"), "aab")["lead"]
    [0, 1, 2, 1]
    """
    program = as_program(program)
    named = {**program.definitions, "accept": program.formula}
    values = evaluate(named.values(), word)
    return {name: values[node] for name, node in named.items()}


def accepts(program: Program | Formula | str, word: Sequence[str]) -> bool:
    """Whether the program's formula holds at the word's last position, by the interpreter.

    >>> accepts(models.logic.parse("#a > #b"), "aab")
    True
    """
    return trace(program, word)["accept"][-1]
