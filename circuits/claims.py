"""A claim can fail: a statement, an expectation fixed beforehand, a measurement and a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from circuits.engine.result import Result
from circuits.errors import CircuitsError
from circuits.table import describe_method

__all__ = ["Claim", "Expectation", "Verdict", "at_least", "at_most", "equals", "monotone", "near"]

Numbers = float | Sequence[float]


@dataclass(frozen=True)
class Expectation:
    """A published value, the tolerance in words, and the test that a measurement must pass."""

    published: Any
    tolerance: str
    test: Callable[[Any], object] = field(repr=False)


def near(published: Numbers, within: float = 0.0, relative: float = 0.0) -> Expectation:
    """Every measured number lies within `within + relative × |published|` of the published one.

    >>> Claim("c", "About a half", near(0.5, within=0.05)).check(0.53).verdict
    'holds'
    """
    slack = f"{within:g}"
    if relative:
        slack = f"{slack} + {relative:.0%}" if within else f"{relative:.0%}"

    def test(measured: Numbers) -> object:
        if np.ndim(published) and np.shape(measured) != np.shape(published):
            raise CircuitsError(f"Measured {measured} cannot be compared with {published}.")
        return (
            abs(np.subtract(measured, published)) <= within + relative * np.abs(published) + 1e-12
        ).all()

    return Expectation(published, f"± {slack}", test)


def at_least(bound: float, published: Any = None) -> Expectation:
    """Every measured number is `bound` or more. `published` is the source's value, if it has one.

    >>> Claim("c", "All are high", at_least(0.9)).check([0.95, 0.85]).verdict
    'fails'
    """
    shown = f"≥ {bound:g}"
    return Expectation(
        shown if published is None else published, shown, lambda m: np.min(m) >= bound
    )


def at_most(bound: float, published: Any = None) -> Expectation:
    """Every measured number is `bound` or less. `published` is the source's value, if it has one.

    >>> Claim("c", "All are low", at_most(0.1)).check([0.0, 0.1]).verdict
    'holds'
    """
    shown = f"≤ {bound:g}"
    return Expectation(
        shown if published is None else published, shown, lambda m: np.max(m) <= bound
    )


def equals(published: Any) -> Expectation:
    """The measurement is exactly the published value.

    >>> Claim("c", "L1H0 counts b", equals({"L1H0": "b"})).check({"L1H0": "b"}).verdict
    'holds'
    """
    return Expectation(published, "exactly", lambda measured: measured == published)


def monotone(direction: Literal["increasing", "decreasing"]) -> Expectation:
    """Two or more measured numbers strictly rise, or strictly fall.

    >>> Claim("c", "It rises", monotone("increasing")).check([1, 2, 2]).verdict
    'fails'
    """
    sign = {"increasing": 1, "decreasing": -1}[direction]
    return Expectation(
        direction,
        "strictly",
        lambda m: len(m) > 1 and all(sign * (b - a) > 0 for a, b in pairwise(m)),
    )


@dataclass(frozen=True)
class Claim:
    """A statement with its expectation and its source. `check` gives the verdict.

    >>> Claim("right", "The model is right", at_least(0.99)).check(run(model, data)).verdict
    'holds'
    """

    id: str
    statement: str
    expect: Expectation
    source: str = ""
    reference: bool = False
    """Whether the expectation is an earlier measurement of your own, and not a published value."""

    def check(
        self, measured: Any, method: Mapping[str, Any] | str = "", note: str = ""
    ) -> "Verdict":
        """Judge a measurement. A `Result` stands for its accuracy, and brings its own method."""
        examples: list[str] = []
        if isinstance(measured, Result):
            if measured.accuracy < 1 and measured.data.vocab:
                examples = measured.mistakes()[:5].texts()
            measured, method = measured.accuracy, method or measured.method
        measured = measured.tolist() if hasattr(measured, "tolist") else measured
        if isinstance(measured, float | list) and not _complete(measured):
            return self.not_applicable(f"The measurement is empty or undefined: {show(measured)}.")
        how = method if isinstance(method, str) else describe_method(method)
        verdict: Literal["holds", "fails"] = "holds" if self.expect.test(measured) else "fails"
        return Verdict(self, verdict, measured, how, note, tuple(examples))

    def not_applicable(self, reason: str) -> "Verdict":
        return Verdict(self, "not-applicable", None, "", reason)


@dataclass(frozen=True, repr=False)
class Verdict:
    """A claim with its measurement and method. It is true only if the claim holds."""

    claim: Claim
    verdict: Literal["holds", "fails", "not-applicable"]
    measured: Any
    method: str
    note: str
    mistakes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.verdict == "holds"

    def require(self) -> None:
        """For pytest: raise AssertionError, with the evidence, unless the claim holds."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(repr(self))

    def __repr__(self) -> str:
        expect = self.claim.expect
        details = {
            "expected": ", ".join(dict.fromkeys([show(expect.published), expect.tolerance])),
            "measured": show(self.measured),
            "method": self.method,
            "note": self.note,
            "answered wrongly": ", ".join(self.mistakes),
        }
        lines = [f"  {name}: {text}" for name, text in details.items() if text]
        return "\n".join([f"{self.claim.id} {self.verdict}: {self.claim.statement}", *lines])

    def to_json(self) -> dict[str, Any]:
        claim = self.claim
        return {
            "id": claim.id,
            "published": claim.expect.published,
            "measured": self.measured,
            "verdict": self.verdict,
            "statement": claim.statement,
            "tolerance": claim.expect.tolerance,
            "source": claim.source,
            "reference": claim.reference,
            "method": self.method,
            "note": self.note,
        }


def show(value: Any) -> str:
    """A published or measured value as short text."""
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {show(each)}" for key, each in value.items())
    if isinstance(value, list | tuple):
        return " ".join(map(show, value))
    if isinstance(value, float):
        text = f"{value:.4g}" if abs(value) >= 1 else f"{value:z.4f}".rstrip("0").rstrip(".")
        return f"{value:.6g}" if text == "1" and value < 1 else text
    return "–" if value is None else str(value)


def _complete(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(_complete, value))
    return not isinstance(value, float) or bool(np.isfinite(value))
