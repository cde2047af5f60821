"""An expression as a condition on positions. `circuits.where` has the named ones."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from jaxtyping import Bool
from torch import Tensor

from circuits.data import Data
from circuits.data.alignment import Alignment
from circuits.language import places
from circuits.language.expr import TRUE, Expr, is_op
from circuits.language.inputs import BY_ANYTHING, FROM_END, IS_ANSWERED, Fact, OwnCondition
from circuits.language.interpreter import Computed, Interpreter
from circuits.language.phrase import Phrase
from circuits.language.values import TRUTH


class Where(Phrase):
    """A condition on positions. Conditions print, compare, save, and combine by `&`, `|`, `~`.

    `Where(description, test)` makes one from your own function of a batch of inputs, which gives
    a [batch, pos] mask or a column for each input. That kind alone cannot be saved.

    >>> condition = where.token("a") & ~where.ANSWER
    >>> where.Where.from_json(condition.to_json()) == condition
    True
    """

    def __init__(
        self, description: str, test: Callable[[Data], Any], reads: frozenset[str] = BY_ANYTHING
    ) -> None:
        self.expr = OwnCondition(description, test, reads)

    @staticmethod
    def _takes(expr: Expr) -> bool:
        return expr.type == TRUTH and not expr.reads_key

    @cached_property
    def description(self) -> str:
        return places.words(self.expr)

    @property
    def reads(self) -> frozenset[str]:
        """What it looks at: a position's own `token`, its `position`, or `anything`."""
        return _reads(self.expr)

    @property
    def alignment(self) -> Alignment:
        """How the positions that it picks pair up with those of reference inputs."""
        return _alignment(self.expr)

    def test(self, data: Data) -> Bool[Tensor, "batch pos"]:
        """Like `mask`, but it may also pick padding."""
        return Interpreter(data)(self._for(data)).to(data.tokens.device)

    def mask(self, data: Data) -> Bool[Tensor, "batch pos"]:
        """The positions that meet the condition."""
        return self.test(data) & data.unpadded

    def __and__(self, other: "Where | Expr") -> "Where":
        return Where.of(self.expr & other)

    def __or__(self, other: "Where | Expr") -> "Where":
        return Where.of(self.expr | other)

    def __invert__(self) -> "Where":
        return Where.of(~self.expr)


ANYWHERE, ANSWER = Where.of(TRUE), Where.of(IS_ANSWERED)


def _reads(expr: Expr) -> frozenset[str]:
    if isinstance(expr, Fact | OwnCondition):
        return expr.reads
    if isinstance(expr, Computed):
        return BY_ANYTHING
    return frozenset[str]().union(*map(_reads, expr.parts))


def _alignment(expr: Expr) -> Alignment:
    if is_op(expr, "and"):
        special = (kind for kind in map(_alignment, expr.parts) if kind is not Alignment.START)
        return next(special, Alignment.START)
    if is_op(expr, "or"):
        kinds = set(map(_alignment, expr.parts))
        return kinds.pop() if len(kinds) == 1 else Alignment.START
    if expr == IS_ANSWERED:
        return Alignment.ANSWER
    return Alignment.END if places.listed(expr, FROM_END) else Alignment.START
