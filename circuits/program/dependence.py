"""What one answer depends on: which variable at which position reads which other."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from circuits.language.expr import Expr, is_op
from circuits.language.gathers import Gather
from circuits.language.inputs import TOKEN
from circuits.language.interpreter import Cells, Interpreter
from circuits.language.variables import Variable
from circuits.program.lines import ANSWER, CARRYING, sides

TOKENS = "token"
"""The input's row in a trace. No variable can have its name."""


class Link(NamedTuple):
    """A variable or a token at one position, read by another or by the answer.

    `port` is `q`, `k` or `v` where attention does the reading, and otherwise empty.
    """

    sender: str
    start: int
    receiver: str
    end: int
    port: str


def links(answer: Expr, values: Interpreter, row: int, position: int) -> list[Link]:
    """Back from an answer to the tokens, through the chosen keys and the branches taken."""
    found: dict[tuple[str, int, str, int], str] = {}
    waiting, seen = [(ANSWER, answer, position)], set()
    while waiting:
        name, expr, at = waiting.pop()
        for source, start, port in _reads(expr, values, row, at, ""):
            sender = source.name if isinstance(source, Variable) else TOKENS
            found.setdefault((sender, start, name, at), port)  # A value comes before its key.
            if isinstance(source, Variable) and (sender, start) not in seen:
                seen.add((sender, start))
                waiting.append((sender, source.expr, start))
    return [Link(*ends, port) for ends, port in found.items()]


def _reads(
    expr: Expr, values: Interpreter, row: int, at: int, port: str
) -> Iterator[tuple[Expr, int, str]]:
    """The tokens and the variables with sites from which it gets its value at one position."""
    if isinstance(expr, Variable) and not values(expr.where)[row, at]:
        return
    if expr == TOKEN or (isinstance(expr, Variable) and expr.sites):
        yield expr, at, port
        return
    steps = [(part, at, port) for part in _deciding(expr, values, row, at)]
    for part, start, through in (
        _gathered(expr, values, row, at) if isinstance(expr, Gather) else steps
    ):
        yield from _reads(part, values, row, start, through)


def _deciding(expr: Expr, values: Interpreter, row: int, at: int) -> list[Expr]:
    """The parts that decide its value here."""
    if isinstance(expr, Variable):
        return [expr.expr]
    if is_op(expr, "if"):
        return [expr.parts[0], expr.parts[1 if values(expr.parts[0])[row, at] else 2]]
    if is_op(expr, "and", "or"):
        deciding = [part for part in expr.parts if values(part)[row, at] == is_op(expr, "or")]
        return deciding[:1] or list(expr.parts)
    return list(expr.parts)


def _gathered(
    gather: Gather, values: Interpreter, row: int, at: int
) -> Iterator[tuple[Expr, int, str]]:
    query = Cells(torch.tensor([row]), torch.tensor([at]))
    chosen = gather.keys.select(values, query, values.visible(query))[0].nonzero()[:, 0].tolist()
    at_query, at_key = sides(gather.keys)
    for position in chosen:
        if gather.value is not None:
            yield gather.value, position, "v"
        yield from ((part, position, "k" if gather.how in CARRYING else "v") for part in at_key)
    yield from ((part, at, "q") for part in at_query)
