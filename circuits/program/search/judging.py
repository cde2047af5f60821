"""How far a program is from passing, on the search's own few inputs."""

from collections.abc import Iterable

from circuits.program.outcome import HELD, KEPT, Outcome

_MARGIN = 0.025  # for the interval that the real test will have
_UNSCORED, _AN_ANSWER_LOST = 0.5, 0.05


def shortfall(outcomes: Iterable[Outcome]) -> float:
    """By the scores themselves, since on so few inputs the intervals are wide."""
    total = 0.0
    for outcome in outcomes:
        least = HELD + _MARGIN if outcome.test in ("held", "used") else KEPT
        if outcome.score is None:
            total += 0 if outcome.passed else _UNSCORED
        elif outcome.score < least + _MARGIN and not (outcome.passed and outcome.test == "made"):
            total += least + _MARGIN - max(0.0, outcome.score)
        elif not outcome.passed and (outcome.lower or 0) >= least:
            total += _AN_ANSWER_LOST
    return total
