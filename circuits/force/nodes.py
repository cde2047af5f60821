"""The nodes that a rule is made of. `circuits.force` builds them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.data import Data
from circuits.data.rows import Index
from circuits.errors import CircuitsError
from circuits.language.conditions import Symbols
from circuits.language.tree import Constant, Node
from circuits.where import ANYWHERE, At, Where, as_where

Pattern = Float[Tensor, "batch pos pos"]
Choices = tuple[tuple[str, Where | None], ...]


@dataclass(frozen=True)
class AttentionBatch:
    """One batch as a rule sees it. `natural` and `visible` are [batch, query, key]."""

    data: Data
    rows: Index
    natural: Tensor
    visible: Tensor

    @property
    def identity(self) -> Bool[Tensor, "pos pos"]:
        return torch.eye(self.visible.shape[-1], dtype=torch.bool, device=self.visible.device)

    @property
    def same_token(self) -> Bool[Tensor, "batch pos pos"]:
        tokens = self.data.tokens
        return (tokens[:, :, None] == tokens[:, None, :]) & self.data.unpadded[:, None, :]

    def meeting(self, keys: At) -> Bool[Tensor, "batch pos pos"]:
        return as_where(keys).mask(self.data)[:, None, :] & self.visible

    def evenly(self, keys: Bool[Tensor, "*batch pos pos"]) -> Float[Tensor, "n pos pos"]:
        weights = (keys & self.visible).to(self.natural.dtype)
        return weights / weights.sum(-1, keepdim=True).clamp(min=1)


class Rule(Node):
    """Where a head attends. Rules print, compare, save and simplify.

    `Rule(description, pattern)` makes one from your own function of an `AttentionBatch`. That
    kind alone cannot be saved.

    >>> rule = force.priority("b", "BOS")
    >>> rule, force.Rule.from_json(rule.to_json()) == rule
    (<b, else BOS>, True)
    """

    _n_inputs: int | None = None
    _choices: Choices = (("other", None),)

    def __init__(
        self,
        description: str,
        pattern: Callable[[AttentionBatch], Tensor],
        n_inputs: int | None = None,
        choices: Choices = (("other", None),),
    ) -> None:
        self._description, self._pattern = description, pattern
        self._n_inputs, self._choices = n_inputs, choices

    def __str__(self) -> str:
        return self._description

    @property
    def description(self) -> str:
        return str(self)

    @property
    def n_inputs(self) -> int | None:
        """Set when the rule is tied, row by row, to that many inputs."""
        return self._n_inputs

    @property
    def choices(self) -> Choices:
        """The rule as a priority list of the `all`, `first`, `last` or `natural` of some keys."""
        return self._choices

    def pattern(self, batch: AttentionBatch) -> Pattern:
        """The weights, with a row of zeros where the rule finds no key."""
        return self._pattern(batch)

    def otherwise(self, other: "Rule | At") -> "Rule":
        """This rule where it finds a key, and `other` elsewhere."""
        return Priority.of([self, as_rule(other)])

    def simplified(self) -> "Rule":
        """An equivalent rule without repeated or unreachable choices."""
        return self


@dataclass(frozen=True, repr=False)
class Pick(Rule, kind="pick"):
    """The `first`, the `last` or `all` of the visible keys that meet a condition."""

    which: Literal["all", "evenly", "first", "last"]
    keys: Where

    def __str__(self) -> str:
        forms = {
            "all": "{}",
            "evenly": "{}, evenly",
            "first": "the first of {}",
            "last": "the last of {}",
        }
        return forms[self.which].format(self.keys)

    @property
    def choices(self) -> Choices:
        return (("all" if self.which == "evenly" else self.which, self.keys),)

    def pattern(self, batch: AttentionBatch) -> Pattern:
        found = batch.meeting(self.keys)
        if self.which in ("first", "last"):
            rank = found.cumsum(-1)
            found = found & (rank == (1 if self.which == "first" else rank[..., -1:]))
        return batch.evenly(found)

    def simplified(self) -> Rule:
        return Pick(self.which, self.keys.simplified())


@dataclass(frozen=True, repr=False)
class Priority(Rule, kind="priority"):
    rules: tuple[Rule, ...]

    @staticmethod
    def of(choices: Sequence[Rule]) -> Rule:
        """One flat list, or the only choice itself."""
        rules: list[Rule] = []
        for rule in choices:
            rules += rule.rules if isinstance(rule, Priority) else [rule]
        return rules[0] if len(rules) == 1 else Priority(tuple(rules))

    def __post_init__(self) -> None:
        if len({rule.n_inputs for rule in self.rules} - {None}) > 1:
            raise CircuitsError("These rules hold patterns for different numbers of inputs.")

    def __str__(self) -> str:
        return ", else ".join(map(str, self.rules))

    @property
    def n_inputs(self) -> int | None:
        return next((rule.n_inputs for rule in self.rules if rule.n_inputs), None)

    @property
    def choices(self) -> Choices:
        return tuple(choice for rule in self.rules for choice in rule.choices)

    def pattern(self, batch: AttentionBatch) -> Pattern:
        weights = self.rules[0].pattern(batch)
        for rule in self.rules[1:]:
            weights = torch.where(weights.ne(0).any(-1, keepdim=True), weights, rule.pattern(batch))
        return weights

    def simplified(self) -> Rule:
        kept, always = [], (Offset(0), Pick("evenly", ANYWHERE))  # These never lack a key.
        for rule in dict.fromkeys(rule.simplified() for rule in self.rules):
            kept.append(rule)
            if isinstance(rule, Unchanged | SameToken) or rule in always:
                break
        return Priority.of(kept)


@dataclass(frozen=True, repr=False)
class Offset(Rule, kind="offset"):
    back: int

    def __str__(self) -> str:
        near = {0: "itself", 1: "the previous position", -1: "the next position"}
        way = "back" if self.back > 0 else "ahead"
        return near.get(self.back, f"the position {abs(self.back)} {way}")

    def pattern(self, batch: AttentionBatch) -> Pattern:
        columns = torch.arange(batch.visible.shape[-1], device=batch.visible.device)
        return batch.evenly(columns == columns[:, None] - self.back)


@dataclass(frozen=True, repr=False)
class Mirror(Rule, kind="mirror"):
    mark: Where

    def __str__(self) -> str:
        return f"the next symbol in reverse order, counting back from {self.mark}"

    def pattern(self, batch: AttentionBatch) -> Pattern:
        passed = self.mark.mask(batch.data).cumsum(1) > 0
        centre = (~passed).sum(1)[:, None, None]
        columns = torch.arange(passed.shape[1], device=passed.device)
        opposite = columns[:, None] + columns == 2 * centre - 1
        return batch.evenly(opposite & passed[:, :, None] & batch.meeting(Symbols(())))


@dataclass(frozen=True, repr=False)
class SameToken(Rule, kind="same token"):
    _description = "copies of its own token"

    def pattern(self, batch: AttentionBatch) -> Pattern:
        return batch.evenly(batch.same_token)


@dataclass(frozen=True, repr=False)
class AfterSameToken(Rule, kind="after same token"):
    _description = "what follows earlier copies of its token"

    def pattern(self, batch: AttentionBatch) -> Pattern:
        return batch.evenly(torch.nn.functional.pad(batch.same_token.tril(-1), (1, -1)))


@dataclass(frozen=True, repr=False)
class Unchanged(Rule, kind="unchanged"):
    _description = "its own attention"

    @property
    def choices(self) -> Choices:
        return (("natural", ANYWHERE),)

    def pattern(self, batch: AttentionBatch) -> Pattern:
        return batch.natural


@dataclass(frozen=True, repr=False)
class Given(Rule, kind="given"):
    weights: Constant
    _description = "a given pattern"

    @property
    def n_inputs(self) -> int | None:
        return len(self.weights.tensor) if self.weights.tensor.ndim == 3 else None

    def pattern(self, batch: AttentionBatch) -> Pattern:
        stored, natural = self.weights.tensor, batch.natural
        if (size := stored.shape[-1]) != (length := natural.shape[-1]):
            raise CircuitsError(f"The pattern has {size} positions; the inputs have {length}.")
        return (stored[batch.rows] if self.n_inputs else stored).to(natural).expand_as(natural)


def as_rule(rule: Rule | At) -> Rule:
    if rule is None or getattr(rule, "ndim", 0) > 1:
        raise CircuitsError("Expected a rule or a token. For a pattern, use force.given(pattern).")
    return rule if isinstance(rule, Rule) else Pick("all", as_where(rule))
