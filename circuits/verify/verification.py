"""What a check of many inputs found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from circuits import metrics
from circuits.data import Data
from circuits.engine.intervention import Intervention
from circuits.engine.runs import run
from circuits.model import Model
from circuits.table import describe_method

SHOWN = 20


@dataclass(frozen=True, repr=False)
class Verification:
    """A margin is the true answer's logit less the best other one; at zero or below is wrong.

    `borderline` counts the inputs, right or wrong, whose margin is within `method["rounding"]`
    of zero. A search counts nothing, so its `wrong` is None and `min_margin` is the least seen.
    Its `inputs` is None too where only some of very many words are valid.
    `hardest` holds inputs of least margin, worst first, and `counterexamples` the worst of them
    that the real model was seen to get wrong.
    """

    inputs: int | None
    wrong: int | None
    wrong_by_answer: Mapping[str, int] | None
    borderline: int | None
    min_margin: float
    counterexamples: list[dict[str, Any]]
    hardest: Data
    method: Mapping[str, Any]

    @property
    def summary(self) -> str:
        warning = self.method.get("warning")
        return f"{self._finding} Warning: {warning}" if warning else self._finding

    @property
    def _finding(self) -> str:
        if self.wrong is None:
            found = "none, which proves nothing"
            if self.counterexamples:
                found = "some, such as {input}, answered {prediction} for {answer}".format_map(
                    {key: _text(value) for key, value in self.counterexamples[0].items()}
                )
            return f"A search for wrong answers among inputs {self.method['words']} found {found}."
        return (
            f"{self.wrong:,} wrong of {self.inputs:,} inputs {self.method['words']}. "
            f"The smallest margin is {self.min_margin:.4g}, "
            f"and {self.borderline:,} are within rounding of zero."
        )

    def __repr__(self) -> str:
        return f"{self.summary}\n({self.describe_method()})"

    def describe_method(self) -> str:
        """The method as text, without the warning that the summary gives."""
        return describe_method({k: v for k, v in self.method.items() if k != "warning"})

    def rows(self) -> list[dict[str, str]]:
        """The counterexamples as text."""
        return [{key: _text(value) for key, value in each.items()} for each in self.counterexamples]

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "hardest"}


def confirm(
    model: Model, hardest: Data, interventions: Sequence[Intervention], texts: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Those of the first inputs that the model itself, by hooks, gets wrong. `texts` name them."""
    data = hardest[:SHOWN]
    out, found = run(model, data, list(interventions), fast=False), []
    texts, margins = texts or data.texts(), metrics.margin(out).tolist()
    for row, margin in enumerate(margins):
        if margin <= 0:
            said, true = (_named(data, row, each[row]) for each in (out.predicted, data.truth))
            found.append(
                {"input": texts[row], "prediction": said, "answer": true, "margin": margin}
            )
    return found


def _named(data: Data, row: int, answers: Tensor) -> Any:
    names = data.require_vocab().outputs
    if not data.per_position:
        return data.target.name(answers, names)
    return [data.target.name(each, names) for each in answers[data.answered[row]]]


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if not isinstance(value, list):
        return str(value)
    return " ".join(f"{{{_text(e)}}}" if isinstance(e, list) else e for e in value) or "{}"
