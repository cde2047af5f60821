"""What the tests of a program showed, and their verdict."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from circuits.program.outcome import MATCH, PARTLY, TESTS, UNTESTED, Outcome
from circuits.program.used import Interchange
from circuits.runtime import notebook
from circuits.shares import wilson
from circuits.table import describe_method, percent


@dataclass(frozen=True, repr=False)
class Evidence:
    """`match` is the share of inputs on which every answer of the program is the model's own.

    `outcomes` has the tests of each line, `possible`, `held`, `used` and `made`; and the program's
    `match` and `whole`. `forcing` is the score of `whole`, and `interchange` has those of `used`.
    `resisting` names the parts that fail, and `differences` holds the shortest inputs on which
    program and model disagree. The tested inputs had `lengths` from and to these; with `complete`,
    they were all that there are. `commonest` is the share of answers that the commonest one has.
    The `scarce` lines have values that were too rare for their codes to be fitted. `notes`
    say where a site does nothing or holds more than its variable, how heads divide one, and
    whether the model's output is graded.

    Where the time ran out, tests are `untested`, and `forcing` is NaN if `whole` is among them.
    `hurried` says that `notes` and `resisting` may be incomplete for that reason.
    """

    match: float
    answer_match: float
    forcing: float
    interchange: Mapping[str, Interchange]
    resisting: tuple[str, ...]
    differences: tuple[dict[str, Any], ...]
    method: Mapping[str, Any]
    outcomes: tuple[Outcome, ...]
    lengths: tuple[int, int]
    complete: bool
    commonest: float
    scarce: tuple[str, ...]
    notes: tuple[str, ...]
    hurried: bool = False
    by_default: float = 0.0
    """The share of the program's answers that are its `otherwise`, for lack of a value."""

    @property
    def verdict(self) -> str:
        """`faithful` if every test was passed; else `partial` from a match of 0.5, or `none`."""
        if not self.failures and not self.untested:
            return "faithful"
        return "partial" if self.match >= PARTLY else "none"

    @property
    def failures(self) -> list[str]:
        """A sentence for each test that was failed."""
        sentences = [str(outcome) for outcome in self.outcomes if outcome.failed]
        if not self.complete and wilson(1.0, n := self.method["n"])[0] < MATCH:
            sentences.insert(0, f"Too few distinct inputs: only {n} could be tested. Give more.")
        if sentences and self.scarce:
            sentences.append(
                f"Some values of {', '.join(self.scarce)} were too rare to fit their codes, so "
                "more inputs may change this."
            )
        return sentences

    @property
    def failed(self) -> dict[str, list[str]]:
        """The tests that each line failed. The program's own are under `the program`."""
        return _by_line(outcome for outcome in self.outcomes if outcome.failed)

    @property
    def untested(self) -> dict[str, list[str]]:
        """The tests for which there was no time, in the form of `failed`."""
        return _by_line(outcome for outcome in self.outcomes if not outcome.tested)

    @property
    def omissions(self) -> list[str]:
        """Sentences on what the time did not allow."""
        said = []
        if self.untested:
            said.append(f"The claims of {named_tests(self.untested)} were {UNTESTED}.")
        if self.hurried:
            said.append("The time ran out before the notes on single parts were made.")
        return said

    @property
    def tested_on(self) -> str:
        """Such as `412 unseen inputs of 4 to 50 tokens`."""
        (shortest, longest), n = self.lengths, self.method["n"]
        span = f"{shortest} to {longest}" if shortest < longest else str(longest)
        inputs = f"all {n:,} inputs" if self.complete else f"{n:,} unseen inputs"
        return f"{inputs} of {span} tokens"

    @property
    def caveats(self) -> list[str]:
        """What the tests cannot show, even where they pass."""
        fitted = " Those that were fitted on are among them." if self.complete else ""
        return [
            *self.notes,
            f"It was tested on {self.tested_on}, and may not hold at other lengths.{fitted}",
            "The tests show which values a site tells apart, and not what they are called.",
        ]

    @property
    def interval(self) -> tuple[float, float]:
        """The match's 95% Wilson interval; or the match itself, if every input was tested."""
        return (self.match, self.match) if self.complete else wilson(self.match, self.method["n"])

    @property
    def table(self) -> list[dict[str, str]]:
        """A row for each line, with the score of each of its tests."""
        rows: dict[str, dict[str, str]] = {}
        for outcome in (outcome for outcome in self.outcomes if outcome.line):
            blank = {"line": str(outcome.line), **dict.fromkeys(TESTS[:-1], "")}
            score = "yes" if outcome.score is None else percent(max(0.0, outcome.score))
            low = f" (from {percent(max(0.0, outcome.lower))})" if outcome.lower else ""
            failed = "no" if outcome.score is None else f"{score}{low}, fails"
            failed = failed if outcome.tested else UNTESTED
            rows.setdefault(blank["line"], blank)[outcome.test] = (
                score if outcome.passed else failed
            )
        return list(rows.values())

    @property
    def _headline(self) -> str:
        whole = "not tested" if math.isnan(self.forcing) else percent(self.forcing)
        return f"{self.verdict}: match {percent(self.match)}; whole {whole}"

    @property
    def _remarks(self) -> list[str]:
        return [*self.failures, *self.omissions, *self.caveats]

    def __repr__(self) -> str:
        lines = [
            f"  {row['line']}: "
            + "; ".join(f"{test} {row[test]}" for test in TESTS if row.get(test))
            for row in self.table
        ]
        method = f"({describe_method(self.method)})"
        return "\n".join([self._headline, *lines, *self._remarks, method])

    def _repr_html_(self) -> str:
        rows = self.table
        failed = [
            (n, test) for n, row in enumerate(rows) for test in self.failed.get(row["line"], ())
        ]
        return notebook.output(
            notebook.title(self._headline),
            notebook.grid(rows, failed),
            notebook.paragraphs(self._remarks),
            notebook.small(describe_method(self.method)),
        )

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values; a score that could not be measured is null."""
        swaps = {
            name: {"score": scored.score, "swaps": scored.swaps, "source": scored.source or None}
            for name, scored in self.interchange.items()
        }
        outcomes = [asdict(o) | {"passed": o.passed, "tested": o.tested} for o in self.outcomes]
        return vars(self) | {
            "verdict": self.verdict,
            "failures": self.failures,
            "untested": self.untested,
            "forcing": None if math.isnan(self.forcing) else self.forcing,
            "interchange": swaps,
            "outcomes": outcomes,
            "match_interval": self.interval,
        }


def named_tests(tests: Mapping[str, list[str]]) -> str:
    """Such as `carry (held, used); the program (whole)`."""
    return "; ".join(f"{line} ({', '.join(names)})" for line, names in tests.items())


def _by_line(outcomes: Iterable[Outcome]) -> dict[str, list[str]]:
    tests: dict[str, list[str]] = {}
    for outcome in outcomes:
        tests.setdefault(outcome.line or "the program", []).append(outcome.test)
    return tests
