"""One test's result, and the thresholds that decide it. These are the protocol, and are fixed."""

from dataclasses import dataclass

from jaxtyping import Bool
from torch import Tensor

from circuits.engine.retention import KEPT
from circuits.program.sample import Sample
from circuits.shares import KeptAnswers, wilson
from circuits.table import percent

MATCH = KEPT
HELD = USED = 0.8
PARTLY = 0.5  # a match, from which a program is partial
_ROUNDING = 0.0005  # of a share that is printed
TESTS = ("possible", "held", "used", "made", "whole")
UNTESTED = "not tested: the time ran out"


@dataclass(frozen=True)
class Outcome:
    """A test of one `line`, or with None of the program. `failure` is empty if it passed.

    It is judged by the `lower` end of the score's 95% interval, over `n` cases. One that the
    time did not allow is not `tested`: it has not passed, and refutes nothing. One is `undecided`
    if it fails only by its interval, so that more inputs may pass it.
    """

    line: str | None
    test: str
    score: float | None = None
    lower: float | None = None
    n: int = 0
    failure: str = ""
    undecided: bool = False

    @classmethod
    def judged(
        cls,
        line: str | None,
        test: str,
        score: float,
        lower: float,
        n: int,
        least: float,
        what: str,
    ) -> "Outcome":
        """`what` says the score in words."""
        if lower >= least:
            return cls(line, test, score, lower, n)
        doubt = (
            f"; its interval starts at {percent(lower)}"
            if lower < least - _ROUNDING <= score
            else ""
        )
        below = "just below" if lower >= least - _ROUNDING else "below"
        failure = f"{what}{doubt}, {below} {percent(least, 0)}"
        return cls(line, test, score, lower, n, failure, score >= least)

    @property
    def passed(self) -> bool:
        return not self.failure

    @property
    def tested(self) -> bool:
        return self.failure != UNTESTED

    @property
    def failed(self) -> bool:
        return self.tested and not self.passed

    @property
    def refuted(self) -> bool:
        return self.failed and not self.undecided

    def __str__(self) -> str:
        subject = "The program" if self.line is None else f"The line {self.line}"
        if not self.tested:
            return f"{subject}, for “{self.test}”, was {UNTESTED}."
        more = " More inputs may pass it." * self.undecided
        return f"{subject} fails the test “{self.test}”: {self.failure}.{more}"


def keeps(
    line: str | None, test: str, sample: Sample, lost: Bool[Tensor, "n pos"], change: str
) -> Outcome:
    """By the share of inputs that lose no answer; and each answer must be kept as often."""
    n, share = len(sample), 1 - float(lost.any(1).double().mean())
    lower = share if sample.complete else wilson(share, n)[0]
    what = f"{change}, {percent(share)} of inputs get the model's answers"
    outcome = Outcome.judged(line, test, share, lower, n, KEPT, what)
    answers = KeptAnswers.of(sample.answers[sample.scored].long(), ~lost[sample.scored])
    if not outcome.passed or not (rare := answers.lost(KEPT)):
        return outcome
    code, kept = next(iter(rare.items()))
    answer = sample.codes.decode(code)
    failure = f"{what}, but the answer {answer!r} is given in only {percent(kept)} of its places"
    return Outcome(line, test, share, lower, n, failure)
