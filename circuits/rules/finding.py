"""What one head attends to, with the evidence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from circuits import force
from circuits.engine.intervention import Intervention
from circuits.engine.retention import KEPT, name_lost
from circuits.force import Rule
from circuits.language import patterns, places
from circuits.language.attention import Within
from circuits.language.expr import TRUE
from circuits.table import number, percent
from circuits.where import Where

FITS = 0.85
"""The share of the attention that must go where a rule says."""
SAME_OUTPUT = 0.98
"""Or the share of the output's variance that the rule must explain,"""
SOME_ATTENTION = 0.25
"""with at least this share of the attention."""
LEAST_COVERAGE = 0.1
"""The share of the queries for which a rule must find a key."""
HARMLESS = 0.02
"""The accuracy that forcing a rule may cost."""
IDLE = 0.02
"""Removing an idle output changes the answers of less than this share of the inputs."""
_INPUTS_HARMED = 0.05


@dataclass(frozen=True, repr=False)
class Finding:
    """What one head attends to from some queries. `rule` is None if no rule fits.

    `coverage` is the share of those queries for which the rule finds a key. On them, `fit` is the
    share of attention that goes where it says, and `output_fit` the share of the head's output
    variance that it explains. A `soft` rule says only where most attention goes. One that
    `confines` says within which keys the attention stays, and leaves their shares to the head.
    `even` means that the attention was measured to be about even over all that the head sees.

    The rule is then forced on fresh inputs, leaving other queries unchanged. That gives
    `accuracy`, beside the unforced `baseline`; `kept`, the share of answers that stay as they
    were, and `kept_low`, the lower end of its 95% interval; `lost`, the answers of which clearly
    under 90% stay, each with its share, among `n_answers` different ones; and `harmed`, the fall in
    the share of inputs with every answer right. A finding is `idle` if the answers were shown not
    to depend on the head's output at these queries.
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
    kept_low: float = 1.0
    lost: Mapping[str, float] = field(default_factory=dict, hash=False)
    n_answers: int = 1
    idle: bool = False

    @property
    def coverage(self) -> float:
        return 1 - self.fallback_rate

    @property
    def confines(self) -> bool:
        """Whether the rule only limits the keys, as `force.within` does."""
        return self.rule is not None and isinstance(self.rule.expr, Within)

    @property
    def spreads(self) -> bool:
        """Whether the rule shares attention evenly among some keys."""
        picked = self.rule and patterns.picked(self.rule.expr)
        return bool(picked and picked[0] == "evenly")

    @property
    def survives(self) -> bool:
        """Whether the model is shown to work as before with the rule forced."""
        return not self.harm and self.kept_low >= KEPT

    @property
    def accepted(self) -> bool:
        """Whether the rule survives, and is not idle. Only such a rule explains anything."""
        return self.survives and not self.idle

    @property
    def harm(self) -> str:
        """What forcing the rule does wrong, such as `loses accuracy`; empty if nothing."""
        if 2 * len(self.lost) >= self.n_answers:
            return f"loses {name_lost(self.lost)}"
        if not self.accuracy >= self.baseline - HARMLESS:
            return "loses accuracy"
        if self.kept < KEPT:
            return f"changes {percent(1 - self.kept)} of answers"
        if self.harmed > _INPUTS_HARMED:
            return f"adds a mistake to {percent(self.harmed)} of inputs"
        return ""

    @property
    def too_few(self) -> bool:
        """Whether forcing the rule did no harm, but on too few inputs to show that."""
        return not self.harm and not self.survives

    @property
    def caveat(self) -> str:
        """What must be said wherever the rule is stated: the answers that it loses, if any."""
        return f", though forcing that loses {name_lost(self.lost)}" if self.lost else ""

    def forced(self) -> Intervention:
        """The intervention that tests the rule."""
        return force.attention(self.head, self.rule, self.queries, force.UNCHANGED)

    @property
    def action(self) -> str:
        """Such as `attends to b, else BOS`."""
        if self.rule and isinstance(self.rule.expr, Within):
            return f"attends within {patterns.limits(self.rule.expr.keys)}"
        if self.rule and (picked := patterns.picked(self.rule.expr)) and picked[0] == "evenly":
            keys = "all visible positions" if picked[1] == TRUE else places.words(picked[1])
            if self.fit < FITS and not self.soft:  # Only its output is that of even attention.
                return f"attends unevenly, but with the output of even attention, to {keys}"
            return f"attends {'roughly ' if self.soft else ''}evenly to {keys}"
        target = str(self.rule).replace(" of symbols", " of the symbols")
        return f"attends {'most ' if self.soft else ''}to {target}"

    def __repr__(self) -> str:
        idle = "; idle: the answers do not depend on its output there" if self.idle else ""
        if self.rule is None:
            even = "; attention is nearly even" if self.even else ""
            return f"from {self.queries}: no rule fits{even}{idle}"
        where = " where there is one" if self.fallback_rate > 0.01 else ""
        fit = f"fit {number(self.fit)}"
        if self.fit < FITS and not math.isnan(self.output_fit):
            fit += f", output fit {number(self.output_fit)}"
        test = f"forced, accuracy {number(self.accuracy)} (unforced {number(self.baseline)})"
        if self.harm:
            test += f"; that {self.harm}, so the rest of its attention matters"
        elif self.too_few:
            test += f", but on too few inputs: as little as {percent(self.kept_low, 0)} may be kept"
        else:
            test += self.caveat
        coverage = f"covers {percent(self.coverage)} of these queries"
        return f"from {self.queries}: {self.action}{where}; {coverage}; {fit}; {test}{idle}"

    def to_json(self) -> dict[str, Any]:
        """Plain values. `trees` holds the queries and the rule as `from_json` reads them."""
        names = ("fit", "output_fit", "accuracy", "baseline", "fallback_rate", "coverage")
        numbers = {name: getattr(self, name) for name in names}
        return {
            "queries": str(self.queries),
            "rule": self.rule and str(self.rule),
            **{name: None if math.isnan(value) else value for name, value in numbers.items()},
            "kept": self.rule and self.kept,
            "kept_low": self.rule and self.kept_low,
            "lost": dict(self.lost),
            "idle": self.idle,
            "accepted": self.accepted,
            "sentence": repr(self),
            "method": self.method,
            "trees": {"queries": self.queries.to_json(), "rule": self.rule and self.rule.to_json()},
        }
