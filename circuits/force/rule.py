"""An expression as a rule for a head's attention. `named` has the usual ones."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.language import patterns
from circuits.language.attention import NATURAL, Attention, Given, Keys, OwnRule, Priority
from circuits.language.expr import Expr
from circuits.language.interpreter import AttentionBatch, Cells, Interpreter
from circuits.language.phrase import Phrase
from circuits.where import ANYWHERE, At, Where, as_where

Choices = tuple[tuple[str, Where | None], ...]


class Rule(Phrase):
    """Where a head attends. Rules print, compare, save and simplify.

    `Rule(description, pattern)` makes one from your own function of an `AttentionBatch`. That
    kind alone cannot be saved.

    >>> rule = force.priority("b", "BOS")
    >>> rule, force.Rule.from_json(rule.to_json()) == rule
    (<b, else BOS>, True)
    """

    expr: Attention

    def __init__(
        self,
        description: str,
        pattern: Callable[[AttentionBatch], Tensor],
        n_inputs: int | None = None,
        choices: Choices = (("other", None),),
    ) -> None:
        self.expr = OwnRule(description, pattern, n_inputs, choices)

    @staticmethod
    def _takes(expr: Expr) -> bool:
        return isinstance(expr, Attention)

    @cached_property
    def description(self) -> str:
        return patterns.words(self.expr)

    @property
    def n_inputs(self) -> int | None:
        """Set when the rule is tied, row by row, to that many inputs."""
        tied = [part for part in self.expr.below() if isinstance(part, Given | OwnRule)]
        if len(sizes := {part.n_inputs for part in tied if part.n_inputs}) > 1:
            raise CircuitsError("These rules hold patterns for different numbers of inputs.")
        return min(sizes, default=None)

    @property
    def choices(self) -> Choices:
        """The rule as a priority list of the `all`, `first`, `last` or `natural` of some keys."""
        return _choices(self.expr)

    def pattern(self, batch: AttentionBatch) -> Float[Tensor, "batch pos pos"]:
        """The weights, with a row of zeros where the rule finds no key."""
        rule: Any = self._for(batch.data)
        visible = batch.visible.cpu().expand(batch.natural.shape)
        values = Interpreter(batch.data, head=batch)
        return rule.weights(values, Cells.every(batch.data), visible).to(batch.natural)

    def otherwise(self, other: "Rule | At") -> "Rule":
        """This rule where it finds a key, and `other` elsewhere."""
        return Rule.of(Priority.of([self.expr, as_rule(other).expr]))


def as_rule(rule: Rule | At) -> Rule:
    """A condition, or whatever stands for one, means the keys that meet it."""
    if isinstance(rule, Rule):
        return rule
    if rule is None or getattr(rule, "ndim", 0) > 1:
        raise CircuitsError("Expected a rule or a token. For a pattern, use force.given(pattern).")
    if isinstance(rule, Expr) and rule.reads_key:
        return Rule.of(rule if isinstance(rule, Attention) else Keys(rule))
    return Rule.of(patterns.to(as_where(rule).expr))


def _choices(attention: Attention) -> Choices:
    if isinstance(attention, Priority):
        return tuple(choice for inner in attention.choices for choice in _choices(inner))
    if isinstance(attention, OwnRule):
        return attention.choices
    if picked := patterns.picked(attention):
        return (("all" if picked[0] == "evenly" else picked[0], Where.of(picked[1])),)
    return (("natural", ANYWHERE),) if attention == NATURAL else (("other", None),)
