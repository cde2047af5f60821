"""Conditions that pick positions of an input. Combine them with `&`, `|` and `~`.

A condition of `circuits.program`, such as `POSITION % 2 < 1`, serves as one too.
"""

from collections.abc import Iterable, Sequence, Set
from typing import Any

import numpy as np
import torch
from torch import Tensor

from circuits.data.convert import Array, as_integer, as_integers, as_tensor
from circuits.errors import CircuitsError
from circuits.language import conditions, places
from circuits.language.conditions import Where
from circuits.language.expr import Expr, require_expr
from circuits.language.inputs import Marked
from circuits.language.tree import Constant

__all__ = ["ANSWER", "ANYWHERE", "Where", "after", "before", "position", "symbol", "token"]

ANYWHERE: Where = conditions.ANYWHERE
"""Every position that is not padding."""
ANSWER: Where = conditions.ANSWER
"""The answered positions: each input's one answer position, or all that have an answer."""

At = Where | Expr | str | int | np.integer | Tensor | np.ndarray | Sequence[Any] | Set[Any] | None


def token(*names: str | Array) -> Where:
    """Positions that hold one of these tokens, given by name or by id.

    >>> where.token("a", 3)
    <a or token 3>
    """
    if not (listed := _flat(names)):
        raise CircuitsError("Name at least one token.")
    tokens = [str(name) if isinstance(name, str) else as_integer(name) for name in listed]
    if None in tokens:
        raise CircuitsError(f"A token is a name or an id, not {listed[tokens.index(None)]!r}.")
    return Where.of(places.tokens([token for token in tokens if token is not None]))


def symbol(but: str | Iterable[str] = ()) -> Where:
    """Positions that hold a symbol (so not BOS or ANS), other than those in `but`.

    >>> where.symbol(but=["b", "f"])
    <symbols other than b, f>
    """
    return Where.of(places.symbols([name for name in _flat([but]) if name]))


def position(*indices: Array) -> Where:
    """Positions counted from each input's first token, or if negative from its last.

    A single array or list gives each input a position of its own, as a column of the tokens.

    >>> where.position(0, -1)
    <position 0, -1>
    """
    shared = [index for index in map(as_integer, indices) if index is not None]
    if indices and len(shared) == len(indices):
        return Where.of(places.positions(shared))
    if len(indices) != 1 or (columns := as_integers(indices[0], "Positions")).ndim != 1:
        raise CircuitsError("Give positions as integers, or as one array with one for each input.")
    return Where.of(Marked(Constant(columns)))


def before(mark: At, among: At = None) -> Where:
    """Positions before the first `mark`; all of them, in an input without one.

    >>> where.before("SEP", among=where.symbol())
    <symbols before SEP>
    """
    return Where.of(places.before(as_where(mark).expr, as_where(among).expr))


def after(mark: At, among: At = None) -> Where:
    """Positions after the first `mark`.

    >>> where.after("SEP")
    <positions after SEP>
    """
    return Where.of(places.after(as_where(mark).expr, as_where(among).expr))


def as_where(at: At) -> Where:
    """None is everywhere, integers are positions, strings are tokens, and a mask marks places."""
    if at is None or isinstance(at, Where):
        return at or ANYWHERE
    if isinstance(at, Expr | bool):
        return Where.of(require_expr(at, "The condition"))
    if isinstance(at, Tensor | np.ndarray) and at.ndim and not isinstance(next(iter(at), ""), str):
        marks = as_tensor(at, "Positions")
        if marks.dtype == torch.bool:
            return Where.of(Marked(Constant(marks)))
        if marks.dtype == torch.long and marks.ndim == 1:
            return Where.of(Marked(Constant(marks), or_shared=True))
    else:
        listed = _flat([at])
        if listed and all(isinstance(item, str) for item in listed):
            return token(*listed)
        if listed and all(as_integer(item) is not None for item in listed):
            return position(*listed)
    raise CircuitsError(f"Expected positions, token names or a condition, not {at!r}.")


def _flat(values: Iterable[Any]) -> list[Any]:
    flat = []
    for value in values:
        value = value.tolist() if isinstance(value, Tensor | np.ndarray) else value
        if isinstance(value, Set):
            value = sorted(value, key=str)
        several = isinstance(value, Iterable) and not isinstance(value, str)
        flat += list(value) if several else [value]
    return flat
