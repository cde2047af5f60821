"""Three tests of whether a program says how a model computes its answers, and their verdict."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from circuits.data import Inputs
from circuits.errors import CircuitsError
from circuits.language.edge import EMBED
from circuits.language.expr import Expr
from circuits.language.program import Program
from circuits.language.values import NAME, SET
from circuits.model import Model
from circuits.model.sites import Site
from circuits.program import forcing, interchange
from circuits.program.interchange import Interchange
from circuits.program.sample import Sample
from circuits.shares import wilson
from circuits.table import describe_method, percent
from circuits.targets import ANY_OF, SetTarget

MATCH, FORCING, INTERCHANGE, PARTLY = 0.9, 0.9, 0.8, 0.5
FEWEST_TESTED = 6  # inputs, for a verdict of faithful
_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Evidence:
    """`match` is the share of inputs on which every answer of the program is the model's own.

    `forcing` is the share that the model answers as before when it is made to work as the program
    says. `interchange` has each variable's score. `resisting` names the parts that fail either
    test, and `differences` holds the shortest inputs on which program and model disagree.
    """

    match: float
    answer_match: float
    forcing: float
    interchange: Mapping[str, Interchange]
    resisting: tuple[str, ...]
    differences: tuple[dict[str, Any], ...]
    method: Mapping[str, Any]

    @property
    def verdict(self) -> str:
        """`faithful` if there are no `failures`; else `partial` from a match of 0.5, or `none`."""
        if not self.failures:
            return "faithful"
        return "partial" if self.match >= PARTLY else "none"

    @property
    def failures(self) -> list[str]:
        """A sentence for each test that was not passed."""
        found = []
        if (n := self.method["n"]) < FEWEST_TESTED:
            found.append(f"Too few distinct inputs: only {n} could be tested. Give more.")
        if self.match < MATCH:
            found.append(f"The match of {percent(self.match)} is below {percent(MATCH, 0)}.")
        if self.forcing < FORCING:
            found.append(
                f"Forced to work as the program says, the model keeps its answers on only "
                f"{percent(self.forcing)} of inputs, below {percent(FORCING, 0)}."
            )
        swapped = {name: each.score for name, each in self.interchange.items() if each.source}
        if lost := [name for name in self.interchange if name not in swapped]:
            found.append(f"No site in the model is given for {', '.join(lost)}.")
        if idle := [name for name, score in swapped.items() if score is None]:
            found.append(f"Too few swaps change an answer to score {', '.join(idle)}.")
        weak = {name: s for name, s in swapped.items() if s is not None and s < INTERCHANGE}
        if weak:
            listed = ", ".join(f"{name} ({percent(score)})" for name, score in weak.items())
            found.append(f"The interchange score is below {percent(INTERCHANGE, 0)} for {listed}.")
        if not self.interchange:
            found.append("The program has no variable, so no swap can test it.")
        return found

    @property
    def caveats(self) -> list[str]:
        """What the tests cannot show, even where they pass."""
        groups = {tuple(sorted((n, *e.along))) for n, e in self.interchange.items() if e.along}
        return [
            f"These share a site, so they were swapped together, and another split of what it "
            f"holds could do as well: {', '.join(group)}."
            for group in sorted(groups)
            if not any(set(group) < set(other) for other in groups)
        ]

    @property
    def interval(self) -> tuple[float, float]:
        """The match's 95% Wilson interval."""
        return wilson(self.match, self.method["n"])

    def __repr__(self) -> str:
        scores = [
            f"{name} {'untested' if each.score is None else percent(each.score)}"
            for name, each in self.interchange.items()
        ]
        head = (
            f"{self.verdict}: match {percent(self.match)}; forcing {percent(self.forcing)}; "
            f"interchange {', '.join(scores) or 'untested'}"
        )
        return "\n".join([head, *self.failures, *self.caveats, f"({describe_method(self.method)})"])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values; a score that could not be measured is null."""
        swaps = {
            name: {
                "score": each.score,
                "swaps": each.swaps,
                "source": each.source or None,
                "along": each.along,
            }
            for name, each in self.interchange.items()
        }
        derived = {"verdict": self.verdict, "failures": self.failures, "interchange": swaps}
        return vars(self) | derived | {"match_interval": self.interval}


def check(program: Program, model: Model, inputs: Inputs, seed: int = 0) -> Evidence:
    """Test a program as a hypothesis about a model. Labels only mark the positions that count.

    Half of the distinct inputs give the means for forcing, and the others are tested.

    >>> from circuits.program import TOKEN, key, name, seen, variable
    >>> distinct = sum(seen(key(TOKEN).eq(symbol)) for symbol in "abcdefghij")
    >>> found = check(Program(name(variable("n", distinct, at="L1H3"), "#")), model, data)
    >>> found.match, found.verdict  # It solves the task, but L1H3 counts only one symbol.
    (1.0, 'partial')
    """
    sample = Sample.of(model, inputs)
    if len(sample) < 2:
        raise CircuitsError("A program is tested on at least two distinct inputs. Give more.")
    require_fit(program, sample)
    order = torch.randperm(len(sample), generator=torch.Generator().manual_seed(seed))
    tested, reference = (sample.take(rows) for rows in order.tensor_split(2))
    return measure(program, tested, reference, seed)


def match(program: Program, model: Model, inputs: Inputs) -> float:
    """The share of the distinct inputs on which every answer of the program is the model's own.

    >>> match(Program(program.name(7, "#")), model, data.with_answer(7))
    1.0
    """
    sample = Sample.of(model, inputs)
    require_fit(program, sample)
    return sample.agreement(program.evaluate(sample.values))


def measure(
    program: Program, sample: Sample, reference: Sample, seed: int, blame: bool = True
) -> Evidence:
    """With `blame`, a failure of forcing is traced to parts, at one run for each."""
    ours = program.evaluate(sample.values)
    edits = forcing.edits(program, sample, reference)
    forced = forcing.kept(program, sample, edits)
    scores = interchange.scores(program, sample, seed)

    resisting = forcing.resisting(program, sample, edits) if forced < FORCING and blame else []
    for each in program.variables:
        if (score := scores[each.name].score) is not None and score < INTERCHANGE:
            resisting += each.sites or [receiver for _, _, receiver in each.route]

    wrong = sample.differs(ours)
    rows = wrong.any(1).nonzero()[:, 0]
    differences = []
    for row in rows[sample.data.lengths[rows].argsort(stable=True)][:_SHOWN].tolist():
        at = int(wrong[row].byte().argmax())
        said = [sample.codes.decode(float(each[row, at])) for each in (ours, sample.answers)]
        differences.append(
            {"tokens": sample.names(row), "position": at, "program": said[0], "model": said[1]}
        )
    return Evidence(
        sample.agreement(ours),
        1 - int(wrong.sum()) / int(sample.scored.sum()),
        forced,
        scores,
        tuple(dict.fromkeys(resisting)),
        tuple(differences),
        sample.data.method,
    )


def answer_type(sample: Sample) -> str:
    return SET if isinstance(sample.target, SetTarget) and sample.target != ANY_OF else NAME


def require_fit(program: Any, sample: Sample) -> None:
    """Refuse a program whose names, sites or form are not this model's."""
    if not isinstance(program, Program):
        raise CircuitsError(f"This takes Program(answer), not a {type(program).__name__}.")
    if program.otherwise not in (None, *sample.vocab.outputs):
        raise CircuitsError(f"The program falls back on {program.otherwise!r}, which is no output.")
    known = {None, *sample.vocab.tokens, *sample.vocab.outputs}
    names = [name for node in program.walk() if isinstance(node, Expr) for name in node._names]
    if strays := [name for name in names if name not in known]:
        raise CircuitsError(f"The program uses {strays[0]!r}, which is no token or output.")
    sites = [site for each in program.variables for site in each.sites if site != EMBED]
    for site in [*sites, *(program.mlps or ())]:
        Site.parse(site).check(sample.model)
    if program.answer.type != answer_type(sample):
        raise CircuitsError(
            f"The program answers with a {program.answer.type}, and these inputs are answered "
            f"with a {answer_type(sample)}."
        )
    if program.ahead != sample.values.ahead:
        sees = "sees" if sample.values.ahead else "cannot see"
        raise CircuitsError(
            f"This model {sees} later positions, so its program needs ahead={sample.values.ahead}."
        )
