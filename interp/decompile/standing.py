"""How far a line's tests bear it out."""

from dataclasses import dataclass

from circuits.language.variables import Variable
from circuits.program import Evidence, Outcome
from circuits.program.lines import Line

ESTABLISHED, UNDECIDED, GUESS = "established", "undecided", "a guess"


@dataclass(frozen=True)
class Standing:
    """`outcomes` are those of the line and of its steps' routes."""

    variable: Variable
    outcomes: tuple[Outcome, ...]

    @classmethod
    def of(cls, variable: Variable, evidence: Evidence) -> "Standing":
        names = {variable.name, *(step.name for step in Line(variable, ()).routed)}
        return cls(variable, tuple(o for o in evidence.outcomes if o.line in names))

    @property
    def tag(self) -> str:
        if not any(outcome.refuted for outcome in self.outcomes):
            passed = self.outcomes and all(outcome.passed for outcome in self.outcomes)
            return ESTABLISHED if passed else UNDECIDED
        if not self.passes("held"):
            return GUESS
        return "held and used" if self.passes("used") else "held only"

    @property
    def tone(self) -> str:
        return {ESTABLISHED: "good", GUESS: "bad"}.get(self.tag, "open")

    def own(self, test: str) -> Outcome | None:
        """The line's outcome of a test; of several, the first that it did not pass."""
        outcomes = [o for o in self.outcomes if (o.line, o.test) == (self.variable.name, test)]
        return min(outcomes, key=lambda outcome: outcome.passed, default=None)

    def passes(self, test: str) -> bool:
        return (outcome := self.own(test)) is not None and outcome.passed
