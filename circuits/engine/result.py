"""What a run returns, and the measurements that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from circuits.data import Data
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.runtime import notebook
from circuits.shares import wilson
from circuits.table import Table, describe_method, number, percent
from circuits.targets import argmax

MAX_ELEMENTS = 2**30  # in a run's results, and in one layer's attention on one batch


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What a run found. `logits` is [n, vocab] at the answer position, or [n, pos, vocab] where
    the answers are given by position. `activations` holds the sites that were read, and
    `fallback_rates` how often each attention rule used its fallback.

    >>> out = run(model, data)
    >>> out.accuracy, out.input_accuracy
    (1.0, 1.0)
    """

    logits: Tensor
    data: Data
    method: Mapping[str, Any]
    activations: Mapping[str, Tensor]
    fallback_rates: Mapping[str, float]

    @cached_property
    def predicted(self) -> Shaped[Tensor, "n ..."]:
        """The id of the largest logit; or, as the target has it, a number or a set's mask."""
        return self.data.target.predict(self.logits)

    @property
    def predictions(self) -> list[Any]:
        """`predicted` by name."""
        target, names = self.data.target, self.data.require_vocab().outputs
        if self.data.per_position:
            return [[target.name(each, names) for each in row] for row in self.predicted]
        return [target.name(each, names) for each in self.predicted]

    @cached_property
    def _wrong(self) -> Bool[Tensor, " n *pos"]:
        if not self.data.answered.any():
            raise CircuitsError("None of these inputs has an answer.")
        return ~self.data.target.right(self.logits, self.data.truth) & self.data.answered

    @property
    def correct(self) -> Bool[Tensor, " answers"]:
        """For each answer; or, if they are real-valued, whether all of an input's are close."""
        if self.data.target.by_input:
            return self.correct_inputs
        return ~self._wrong[self.data.answered]

    @property
    def correct_inputs(self) -> Bool[Tensor, " inputs"]:
        """For each input that has answers, whether all of them are right."""
        return ~in_any_place(self._wrong)[in_any_place(self.data.answered)]

    @property
    def accuracy(self) -> float:
        """The share of `correct` answers."""
        return float(self.correct.double().mean())

    @property
    def input_accuracy(self) -> float:
        """The share of inputs with every answer right."""
        return float(self.correct_inputs.double().mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the accuracy, counting each answered input once."""
        if self.method["kind"] == "exhaustive":
            return self.accuracy, self.accuracy
        return wilson(self.accuracy, len(self.correct_inputs))

    @cached_property
    def values(self) -> Float[Tensor, " n *pos"]:
        """For ordered answers: the number that the best of the numeric outputs stands for."""
        if self.data.real_valued:
            return self.predicted
        values = self.data.require_vocab().values
        numeric = [i for i, value in enumerate(values) if value is not None]
        if not numeric:
            raise CircuitsError("This task's answers are not ordered, so they have no values.")
        table = torch.tensor([values[i] for i in numeric], dtype=torch.float64)
        return table[argmax(self.logits, numeric)]

    def check_comparable(self, baseline: "Result", what: str) -> None:
        """Refuse two runs whose logits do not belong to the same positions of the same inputs."""
        ours, theirs = self.data, baseline.data
        alike = ours is theirs or ours.tokens.equal(theirs.tokens)
        if alike and not (ours.plain and theirs.plain):
            alike = ours.unpadded.equal(theirs.unpadded) and (
                ours.per_position or ours.answer_column.equal(theirs.answer_column)
            )
        if not alike or self.logits.shape != baseline.logits.shape:
            raise CircuitsError(f"{what} needs two runs on the same inputs.")

    def shift(self, baseline: "Result") -> float:
        """The mean signed change of the answer from a run on the same inputs."""
        self.check_comparable(baseline, "An answer shift")
        change, scored = self.values - baseline.values, self.data.scored
        return float((change if scored.all() else change[scored]).mean())

    def changed(self, baseline: "Result") -> Bool[Tensor, " n *pos"]:
        """Where the answer differs from that of a run on the same inputs; false where unscored."""
        self.check_comparable(baseline, "A change of answer")
        return ~self.data.target.same(self.logits, baseline.logits) & self.data.scored

    def by_answer(self) -> Table:
        """Accuracy, with its interval, for each true answer that occurs."""
        data, rows = self.data, {}
        if data.real_valued:
            raise CircuitsError("Real-valued answers have no accuracy by answer.")
        vocab = data.vocab or Vocab.numbered(0, self.logits.shape[-1])
        truth, correct = data.truth[data.answered], self.correct
        answers, groups = truth.unique(dim=0 if truth.ndim > 1 else None, return_inverse=True)
        for group, answer in enumerate(answers):
            hits, name = correct[groups == group].double(), data.target.name(answer, vocab.outputs)
            label = name if isinstance(name, str) else "{" + ", ".join(name) + "}"
            rows[label] = [float(hits.mean()), *wilson(float(hits.mean()), len(hits)), len(hits)]
        columns = ("", ["accuracy", "95% low", "95% high", "n"])
        return Table.of(
            "Accuracy by answer", list(rows.values()), ("answer", list(rows)), columns, self.method
        )

    def mistakes(self) -> Data:
        """The inputs that were answered wrongly. Raises if there are none."""
        return self.data.where(in_any_place(self._wrong), "answered wrongly")

    def __repr__(self) -> str:
        lines = [f"logits {list(self.logits.shape)}"]
        if self.data.answers is not None and self.data.answered.any():
            low, high = self.interval
            name = "closeness accuracy" if self.data.real_valued else "accuracy"
            lines = [f"{name} {number(self.accuracy)} (95%: {number(low)} to {number(high)})"]
            if len(self.correct) > len(self.correct_inputs):
                lines[0] += f"; every answer right on {number(self.input_accuracy)} of inputs"
        lines += [
            f"fallback, {rule}: {percent(rate)}" for rule, rate in self.fallback_rates.items()
        ]
        return "\n".join([*lines, describe_method(self.method)])

    def _repr_html_(self) -> str:
        first, *rest = repr(self).split("\n")
        return notebook.output(notebook.title(first), *map(notebook.small, rest))


def in_any_place(marks: Bool[Tensor, " n *pos"]) -> Bool[Tensor, " n"]:
    """The inputs that are marked at one or more of their positions."""
    return marks.reshape(len(marks), -1).any(1)
