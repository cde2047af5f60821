"""What a run returns, and the measurements that follow from it."""

import html
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Bool, Float, Real
from torch import Tensor

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.table import Table, describe_method, number

CLOSE = 0.05  # absolute plus relative, for a real-valued answer to count as right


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

    @cached_property
    def predicted(self) -> Real[Tensor, " n *pos"]:
        """The id of the largest logit, over the whole vocabulary; or the real-valued output."""
        return self.logits[..., 0] if self.data.real_valued else _argmax(self.logits)

    @property
    def predictions(self) -> list[Any]:
        """`predicted` by name."""
        names = self.data.names.outputs
        rows = self.predicted.tolist()
        return [[names[i] for i in row] if isinstance(row, list) else names[row] for row in rows]

    @property
    def correct(self) -> Bool[Tensor, " answers"]:
        """For each answer; or, if they are real-valued, whether all of an input's are close."""
        return ~self._wrong.any(1) if self.data.real_valued else ~self._wrong[self.data.answered]

    @property
    def _wrong(self) -> Bool[Tensor, " n *pos"]:
        truth = self.data.truth
        if self.data.real_valued:
            return (self.predicted - truth).abs() > CLOSE * (1 + truth.abs())
        return (self.predicted != truth) & self.data.answered

    @property
    def accuracy(self) -> float:
        return float(self.correct.double().mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the accuracy, counting each input once."""
        if self.method["kind"] == "exhaustive":
            return self.accuracy, self.accuracy
        return wilson(self.accuracy, len(self.data))

    @cached_property
    def values(self) -> Float[Tensor, " n *pos"]:
        """For ordered answers: the number that the best of the numeric outputs stands for."""
        if self.data.real_valued:
            return self.predicted
        values = self.data.names.values
        numeric = [i for i, value in enumerate(values) if value is not None]
        if not numeric:
            raise CircuitsError("This task's answers are not ordered, so they have no values.")
        table = torch.tensor([values[i] for i in numeric], dtype=torch.float64)
        return table[_argmax(self.logits, numeric)]

    def shift(self, baseline: "Result") -> float:
        """The mean signed change of the answer from a run on the same inputs."""
        if self.data is not baseline.data and not torch.equal(
            self.data.tokens, baseline.data.tokens
        ):
            raise CircuitsError("An answer shift needs two runs on the same inputs.")
        change = self.values - baseline.values
        return float(change[self.data.answered].mean() if change.ndim > 1 else change.mean())

    def by_answer(self) -> Table:
        """Accuracy, with its interval, for each true answer that occurs."""
        truth, correct = self.data.truth[self.data.answered], self.correct
        outputs, rows = self.data.names.outputs, {}
        for answer in truth.unique().tolist():
            hits = correct[truth == answer].double()
            accuracy, name = float(hits.mean()), outputs[answer]
            rows[name] = [accuracy, *wilson(accuracy, len(hits)), len(hits)]
        columns = ("", ["accuracy", "95% low", "95% high", "n"])
        return Table.of(
            "Accuracy by answer", list(rows.values()), ("answer", list(rows)), columns, self.method
        )

    def mistakes(self) -> Data:
        """The inputs that were answered wrongly. Raises if there are none."""
        return self.data.where(self._wrong.reshape(len(self.data), -1).any(1), "answered wrongly")

    def __repr__(self) -> str:
        lines = [f"logits {list(self.logits.shape)}"]
        if self.data.answers is not None:
            low, high = self.interval
            name = "closeness accuracy" if self.data.real_valued else "accuracy"
            lines = [f"{name} {number(self.accuracy)} (95%: {number(low)} to {number(high)})"]
        lines += [f"fallback, {rule}: {rate:.1%}" for rule, rate in self.fallback_rates.items()]
        return "\n".join([*lines, describe_method(self.method)])

    def _repr_html_(self) -> str:
        first, *rest = html.escape(repr(self)).split("\n")
        return f"<b>{first}</b><br><small>{'<br>'.join(rest)}</small>"


def _argmax(logits: Tensor, among: Any = slice(None)) -> Tensor:
    # On short rows, NumPy is several times quicker.
    plain = logits if logits.dtype == torch.float64 else logits.float()
    return torch.from_numpy(plain.numpy()[..., among].argmax(-1))


def wilson(rate: float, n: int) -> tuple[float, float]:
    z2 = 1.959964**2 / n
    centre, spread = rate + z2 / 2, math.sqrt(z2 * (rate * (1 - rate) + z2 / 4))
    low, high = (centre - spread) / (1 + z2), (centre + spread) / (1 + z2)
    return (0.0 if rate == 0 else low), (1.0 if rate == 1 else high)
