"""The rule language: where each query attends, as a function of the tokens."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.where import ANYWHERE, At, Where, as_where


@dataclass(frozen=True)
class Scene:
    """One batch as a rule sees it. `natural` and `visible` are [batch, query, key]."""

    data: Data
    rows: slice
    natural: Tensor
    visible: Tensor

    @property
    def identity(self) -> Bool[Tensor, "pos pos"]:
        return torch.eye(self.visible.shape[-1], dtype=torch.bool, device=self.visible.device)

    @property
    def same_token(self) -> Bool[Tensor, "batch pos pos"]:
        return self.data.tokens[:, :, None] == self.data.tokens[:, None, :]

    def meeting(self, keys: At) -> Bool[Tensor, "batch pos pos"]:
        return as_where(keys).mask(self.data)[:, None, :] & self.visible

    def evenly(self, keys: Bool[Tensor, "*batch pos pos"]) -> Float[Tensor, "n pos pos"]:
        weights = (keys & self.visible).to(self.natural.dtype)
        return weights / weights.sum(-1, keepdim=True).clamp(min=1)


@dataclass(frozen=True)
class Rule:
    """`pattern` gives [batch, query, key] weights, with a row of zeros where it finds no key."""

    description: str
    pattern: Callable[[Scene], Tensor] = field(repr=False)
    n_inputs: int | None = None
    """Set when the rule is tied, row by row, to that many inputs."""
    choices: tuple[tuple[str, Where | None], ...] = (("other", None),)
    """The rule as a priority list of the `all`, `first`, `last` or `natural` of some keys."""

    def __str__(self) -> str:
        return self.description

    def otherwise(self, other: "Rule | At") -> "Rule":
        """This rule where it finds a key, and `other` elsewhere."""
        second = as_rule(other)
        if len({self.n_inputs, second.n_inputs} - {None}) > 1:
            raise CircuitsError("These rules hold patterns for different numbers of inputs.")

        def pattern(scene: Scene) -> Tensor:
            ours = self.pattern(scene)
            return torch.where(ours.ne(0).any(-1, keepdim=True), ours, second.pattern(scene))

        return Rule(
            f"{self}, else {second}",
            pattern,
            self.n_inputs or second.n_inputs,
            self.choices + second.choices,
        )


def as_rule(rule: Rule | At) -> Rule:
    if rule is None or isinstance(rule, Tensor):
        raise CircuitsError("Expected a rule or a token. For a pattern, use force.given(pattern).")
    return rule if isinstance(rule, Rule) else to(rule)


def to(keys: At) -> Rule:
    """A token, a position or any condition. Several matches share the attention evenly."""
    return Rule(
        str(as_where(keys)),
        lambda scene: scene.evenly(scene.meeting(keys)),
        choices=(("all", as_where(keys)),),
    )


def uniform(keys: At = None) -> Rule:
    """Evenly over every visible position, or over those that meet a condition."""
    return replace(to(keys), description=f"{as_where(keys)}, evenly")


def first(keys: At) -> Rule:
    """The earliest visible position that meets a condition."""

    def pattern(scene: Scene) -> Tensor:
        found = scene.meeting(keys)
        return scene.evenly(found & (found.cumsum(-1) == 1))

    return Rule(f"the first of {as_where(keys)}", pattern, choices=(("first", as_where(keys)),))


def last(keys: At) -> Rule:
    """The latest visible position that meets a condition, the query's own included."""

    def pattern(scene: Scene) -> Tensor:
        found = scene.meeting(keys)
        return scene.evenly(found & (found.cumsum(-1) == found.sum(-1, keepdim=True)))

    return Rule(f"the last of {as_where(keys)}", pattern, choices=(("last", as_where(keys)),))


def priority(*choices: Rule | At) -> Rule:
    """The first choice that is present: `priority("b", "BOS")` is "b, else BOS"."""
    if not choices:
        raise CircuitsError("A priority list needs at least one choice.")
    return reduce(Rule.otherwise, map(as_rule, choices))


def given(pattern: Tensor) -> Rule:
    """A [query, key] pattern for every input, or [n, query, key] with one for each."""
    if pattern.ndim not in (2, 3) or pattern.shape[-1] != pattern.shape[-2]:
        raise CircuitsError(f"A pattern is [pos, pos] or [n, pos, pos], not {list(pattern.shape)}.")
    stored, each = pattern.detach().clone(), pattern.ndim == 3

    def weights(scene: Scene) -> Tensor:
        if (size := stored.shape[-1]) != (length := scene.natural.shape[-1]):
            raise CircuitsError(f"The pattern has {size} positions; the inputs have {length}.")
        return (stored[scene.rows] if each else stored).to(scene.natural).expand_as(scene.natural)

    return Rule("a given pattern", weights, len(stored) if each else None)


def _after_same_token(scene: Scene) -> Tensor:
    return scene.evenly(torch.nn.functional.pad(scene.same_token.tril(-1), (1, -1)))


SELF = Rule("itself", lambda scene: scene.evenly(scene.identity))
PREVIOUS = Rule("the previous position", lambda s: s.evenly(s.identity.roll(-1, 1).tril(-1)))
SAME_TOKEN = Rule("copies of its own token", lambda scene: scene.evenly(scene.same_token))
AFTER_SAME_TOKEN = Rule("what follows earlier copies of its token", _after_same_token)
UNCHANGED = Rule("its own attention", lambda scene: scene.natural, choices=(("natural", ANYWHERE),))
