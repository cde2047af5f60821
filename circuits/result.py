"""What a run returns, and the measurements that follow from it."""

import html
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.data import NO_ANSWER, Data
from circuits.errors import CircuitsError
from circuits.table import Table, describe_method, number


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """`logits` is [n, vocab] at the answer position, or [n, pos, vocab] where every position has
    an answer. `activations` holds the sites that were read, and `fallback_rates` how often each
    attention rule used its fallback.
    """

    logits: Tensor
    data: Data
    method: Mapping[str, Any]
    activations: Mapping[str, Tensor]
    fallback_rates: Mapping[str, float]

    @property
    def predicted(self) -> Int[Tensor, " n *pos"]:
        """The id of the largest logit, over the whole vocabulary."""
        return self.logits.argmax(-1)

    @property
    def predictions(self) -> list[Any]:
        """`predicted` by name."""
        names = self.data.names.outputs
        rows = self.predicted.tolist()
        return [[names[i] for i in row] if isinstance(row, list) else names[row] for row in rows]

    @property
    def correct(self) -> Bool[Tensor, " answers"]:
        return (self.predicted == self.data.truth)[self.data.truth != NO_ANSWER]

    @property
    def accuracy(self) -> float:
        return float(self.correct.double().mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the accuracy, counting each input once."""
        if self.method["kind"] == "exhaustive":
            return self.accuracy, self.accuracy
        return wilson(self.accuracy, len(self.data))

    @property
    def values(self) -> Float[Tensor, " n *pos"]:
        """For ordered answers: the number that the best of the numeric outputs stands for."""
        values = self.data.names.values
        numeric = [i for i, value in enumerate(values) if value is not None]
        if not numeric:
            raise CircuitsError("This task's answers are not ordered, so they have no values.")
        table = torch.tensor([values[i] for i in numeric], dtype=torch.float64)
        return table[self.logits[..., numeric].argmax(-1)]

    def shift(self, baseline: "Result") -> float:
        """The mean signed change of the answer from a run on the same inputs."""
        if not torch.equal(self.data.tokens, baseline.data.tokens):
            raise CircuitsError("An answer shift needs two runs on the same inputs.")
        change = self.values - baseline.values
        return float(
            change[self.data.truth != NO_ANSWER].mean() if change.ndim > 1 else change.mean()
        )

    def by_answer(self) -> Table:
        """Accuracy, with its interval, for each true answer that occurs."""
        truth, correct = self.data.truth[self.data.truth != NO_ANSWER], self.correct
        rows = {}
        for answer in truth.unique().tolist():
            hits = correct[truth == answer].double()
            accuracy, name = float(hits.mean()), self.data.names.outputs[answer]
            rows[name] = [accuracy, *wilson(accuracy, len(hits)), len(hits)]
        columns = ("", ["accuracy", "95% low", "95% high", "n"])
        return Table.of(
            "Accuracy by answer", list(rows.values()), ("answer", list(rows)), columns, self.method
        )

    def mistakes(self) -> Data:
        """The inputs that were answered wrongly. Raises if there are none."""
        wrong = (self.predicted != self.data.truth) & (self.data.truth != NO_ANSWER)
        return self.data.where(wrong.reshape(len(wrong), -1).any(1), "answered wrongly")

    def __repr__(self) -> str:
        lines = [f"logits {list(self.logits.shape)}"]
        if self.data.answers is not None:
            low, high = self.interval
            lines = [f"accuracy {number(self.accuracy)} (95%: {number(low)} to {number(high)})"]
        lines += [f"fallback, {rule}: {rate:.1%}" for rule, rate in self.fallback_rates.items()]
        return "\n".join([*lines, describe_method(self.method)])

    def _repr_html_(self) -> str:
        first, *rest = html.escape(repr(self)).split("\n")
        return f"<b>{first}</b><br><small>{'<br>'.join(rest)}</small>"


def wilson(rate: float, n: int) -> tuple[float, float]:
    z2 = 1.959964**2 / n
    centre, spread = rate + z2 / 2, math.sqrt(z2 * (rate * (1 - rate) + z2 / 4))
    low, high = (centre - spread) / (1 + z2), (centre + spread) / (1 + z2)
    return (0.0 if rate == 0 else low), (1.0 if rate == 1 else high)
