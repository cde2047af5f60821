"""How far the model's answers under some interventions are those of the program."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from jaxtyping import Bool
from torch import Tensor

from circuits.engine.result import Result
from circuits.engine.runs import Interventions, measure
from circuits.model import Model
from circuits.probe.subspaces.counterfactuals import Answers, Counterfactuals
from circuits.shares import wilson
from circuits.table import percent


@dataclass(frozen=True)
class Proportion:
    """A share, and the number of distinct inputs behind it. Without any it is NaN."""

    value: float
    inputs: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%. It counts each input once, whatever its pairs and answers."""
        return wilson(self.value, self.inputs) if self.inputs else (math.nan, math.nan)

    def __str__(self) -> str:
        low, high = map(percent, self.interval)
        return f"{percent(self.value)} (95%: {low} to {high})"


class SwapScore(NamedTuple):
    changed: Proportion
    """Of the answers that should change, those that become the program's."""
    kept: Proportion
    """Of the pairs with answers that should stay, those in which all stay or are the program's.
    It counts pairs, since a long input has many answers that no swap could reach."""

    @property
    def lesser(self) -> float:
        return min(share.value for share in self if share.inputs)


class Outcomes:
    """The model's `answers` on some pairs under each variant, and its `unedited` ones."""

    def __init__(
        self,
        model: Model,
        pairs: Counterfactuals,
        variants: Mapping[Hashable, Interventions],
        batch_size: int | None,
    ) -> None:
        def predicted(out: Result, clean: Result) -> Tensor:
            return out.predicted if out.data.per_position else out.predicted[:, None]

        self.pairs = pairs
        every: dict[Hashable, Interventions] = {None: [], **variants}
        self.answers = measure(model, pairs.inputs, every, predicted, batch_size=batch_size)
        self.unedited = self.answers[None]

    def score(self, variant: Hashable) -> SwapScore:
        answers, stay = self.answers[variant], self.pairs.stay
        right = _same(answers, self.pairs.after)
        kept = (right | _same(answers, self.unedited) | ~stay).all(1, keepdim=True)
        return SwapScore(self._of_changing(right), self._share(kept, stay.any(1, keepdim=True)))

    def followed(self) -> Proportion:
        """Of the answers that should change, those that are the program's without any swap."""
        return self._of_changing(_same(self.unedited, self.pairs.before))

    def moved(self, variant: Hashable, baseline: Hashable = None) -> Proportion:
        """Of the answers that should change, those that differ in any way from the baseline's."""
        return self._of_changing(~_same(self.answers[variant], self.answers[baseline]))

    def _of_changing(self, hits: Bool[Tensor, "pair answer"]) -> Proportion:
        return self._share(hits, self.pairs.change)

    def _share(self, hits: Bool[Tensor, "pair k"], counted: Bool[Tensor, "pair k"]) -> Proportion:
        inputs = self.pairs.rows[counted.any(1)].unique()
        return Proportion(float(hits[counted].double().mean()), len(inputs))


def _same(one: Answers, other: Answers) -> Bool[Tensor, "pair answer"]:
    return (one == other).reshape(*one.shape[:2], -1).all(-1)
