"""What one head attends to, with the evidence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from circuits import force
from circuits.engine.intervention import Intervention
from circuits.force import Rule
from circuits.language import patterns, places
from circuits.language.expr import TRUE
from circuits.table import number, percent
from circuits.where import Where

FITS = 0.85
"""The share of the attention that must go where a rule says."""
SAME_OUTPUT = 0.98
"""Or the share of the output's variance that the rule must explain,"""
SOME_ATTENTION = 0.25
"""with at least this share of the attention."""
HARMLESS = 0.02
"""The accuracy that forcing a rule may cost."""
_KEPT, _INPUTS_HARMED = 0.9, 0.05


@dataclass(frozen=True, repr=False)
class Finding:
    """What one head attends to from some queries. `rule` is None if no rule fits.

    `coverage` is the share of those queries for which the rule finds a key. On them, `fit` is the
    share of attention that goes where it says, and `output_fit` the share of the head's output
    variance that it explains. A `soft` rule says only where most attention goes.

    The rule is then forced on fresh inputs, leaving other queries unchanged. That gives
    `accuracy`, beside the unforced `baseline`; `kept`, the share of answers that stay as they
    were; and `harmed`, the fall in the share of inputs with every answer right.
    """

    head: str
    queries: Where
    rule: Rule | None
    fit: float = math.nan
    output_fit: float = math.nan
    accuracy: float = math.nan
    baseline: float = math.nan
    fallback_rate: float = math.nan
    even: bool = False
    method: Mapping[str, Any] | None = None
    soft: bool = False
    kept: float = 1.0
    harmed: float = 0.0

    @property
    def coverage(self) -> float:
        return 1 - self.fallback_rate

    @property
    def survives(self) -> bool:
        """Whether the model works as before with the rule forced. Such a rule is *accepted*."""
        accurate = self.accuracy >= self.baseline - HARMLESS
        return accurate and self.kept >= _KEPT and self.harmed <= _INPUTS_HARMED

    def forced(self) -> Intervention:
        """The intervention that tests the rule."""
        return force.attention(self.head, self.rule, self.queries, force.UNCHANGED)

    @property
    def action(self) -> str:
        """Such as `attends to b, else BOS`."""
        if self.rule and (picked := patterns.picked(self.rule.expr)) and picked[0] == "evenly":
            keys = "all visible positions" if picked[1] == TRUE else places.words(picked[1])
            return f"attends {'roughly ' if self.soft else ''}evenly to {keys}"
        target = str(self.rule).replace(" of symbols", " of the symbols")
        return f"attends {'most ' if self.soft else ''}to {target}"

    def __repr__(self) -> str:
        if self.rule is None:
            even = "; attention is nearly even" if self.even else ""
            return f"from {self.queries}: no rule fits{even}"
        where = " where there is one" if self.fallback_rate > 0.01 else ""
        fit = f"fit {number(self.fit)}"
        if self.fit < FITS and not math.isnan(self.output_fit):
            fit += f", output fit {number(self.output_fit)}"
        test = f"forced, accuracy {number(self.accuracy)} (unforced {number(self.baseline)})"
        if not self.survives:
            if self.accuracy >= self.baseline - HARMLESS and self.kept < _KEPT:
                test += f", but {percent(1 - self.kept)} of answers change"
            elif self.accuracy >= self.baseline - HARMLESS:
                test += f", but {percent(self.harmed)} more inputs have a mistake"
            test += ", so the rest of its attention matters"
        coverage = f"covers {percent(self.coverage)} of these queries"
        return f"from {self.queries}: {self.action}{where}; {coverage}; {fit}; {test}"

    def to_json(self) -> dict[str, Any]:
        """Plain values. `trees` holds the queries and the rule as `from_json` reads them."""
        names = ("fit", "output_fit", "accuracy", "baseline", "fallback_rate", "coverage")
        numbers = {name: getattr(self, name) for name in names}
        return {
            "queries": str(self.queries),
            "rule": self.rule and str(self.rule),
            **{name: None if math.isnan(value) else value for name, value in numbers.items()},
            "kept": self.rule and self.kept,
            "accepted": self.survives,
            "sentence": repr(self),
            "method": self.method,
            "trees": {"queries": self.queries.to_json(), "rule": self.rule and self.rule.to_json()},
        }
