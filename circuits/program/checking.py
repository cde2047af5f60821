"""Test a program as a hypothesis about a model: its match, and five tests of how answers arise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.data import Inputs
from circuits.errors import CircuitsError, blaming
from circuits.language.edge import EMBED
from circuits.language.expr import Expr
from circuits.language.inputs import TOKEN
from circuits.language.program import Program
from circuits.language.tree import substitute
from circuits.language.values import NAME, SET
from circuits.language.variables import Variable
from circuits.model import Model
from circuits.model.sites import Site, name_parts
from circuits.program import made, used, whole
from circuits.program.clock import partway, until
from circuits.program.division import division
from circuits.program.evidence import Evidence
from circuits.program.held import held, is_scarce
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import ANSWER, Line, gathers, steps
from circuits.program.outcome import KEPT, TESTS, UNTESTED, Outcome, keeps
from circuits.program.sample import Sample
from circuits.program.used import Interchange
from circuits.runtime.progress import progress
from circuits.shares import KeptAnswers
from circuits.table import percent
from circuits.targets import ANY_OF, SetTarget

_SHOWN = 10
_SURE, _SPREAD = 0.9, 0.1  # of an answer's probability: its median, and its range
_BLAMING = 0.5  # of the time that the tests leave


def check(program: Program, model: Model, inputs: Inputs, seed: int = 0) -> Evidence:
    """Test a program as a hypothesis about a model. Labels only mark the positions that count.

    Half of the distinct inputs give the codes and means, and the others are tested. If they are all
    that there are, every one is tested.

    >>> from circuits.program import TOKEN, key, name, seen, variable
    >>> distinct = sum(seen(key(TOKEN).eq(symbol)) for symbol in "abcdefghij")
    >>> evidence = check(Program(name(variable("n", distinct, at="L1H3"), "#")), model, data)
    >>> evidence.match, evidence.verdict  # It solves the task, but L1H3 counts only one symbol.
    (1.0, 'partial')
    """
    sample = Sample.of(model, inputs)
    if len(sample) < 2:
        raise CircuitsError("A program is tested on at least two distinct inputs. Give more.")
    require_fit(program, sample)
    reference, tested = (sample, sample) if sample.complete else sample.split(0.5, seed)
    with progress("check", 1, unit=" programs"):  # In place of a bar for each of its many runs.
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
    program: Program,
    sample: Sample,
    reference: Sample,
    seed: int,
    blame: bool = True,
    end: float = math.inf,
) -> Evidence:
    """With `blame`, notes are made and a failure of `whole` is traced, at some runs for each part.

    The match is always measured. What is not done by the `end` is left out, and said to be.
    """
    ours, hypothesis = (
        program.evaluate(sample.values),
        Hypothesis(_with_a_line(program), sample, reference, seed),
    )
    wrong = sample.differs(ours)
    outcomes = [keeps(None, "match", sample, wrong, "by the program")]
    interchange: dict[str, Interchange] = {}
    resisting: list[str] = []
    for line in hypothesis.lines:
        own = _in_time(of_line(hypothesis, line, interchange), line.name, TESTS[:-1], end)
        outcomes += own
        resisting += line.variable.sites if any(outcome.refuted for outcome in own) else ()
    outcomes += _in_time(_of_answer(hypothesis), ANSWER, ["made"], end)

    kept = Outcome(None, "whole", failure=UNTESTED)
    with until(end):
        stages = whole.stages(hypothesis)
        change = "with all that it leaves out removed from the model"
        kept = keeps(None, "whole", sample, whole.lost(sample, stages), change)
    outcomes.append(kept)

    notes, hurried = [], blame
    if blame and kept.tested:
        with until(partway(end, _BLAMING)):
            for line in hypothesis.lines:
                notes += list(_notes(hypothesis, line))
            notes += _graded(sample)
            if kept.failed and (kept.score or 0) < KEPT:
                resisting = whole.resisting(sample, stages) + resisting
            hurried = False
    lengths = sample.data.lengths
    return Evidence(
        sample.agreement(ours),
        1 - int(wrong.sum()) / int(sample.scored.sum()),
        math.nan if kept.score is None else kept.score,
        {variable.name: Interchange() for variable in program.variables} | interchange,
        tuple(dict.fromkeys(resisting)),
        tuple(_differences(sample, ours)),
        sample.data.method,
        tuple(outcomes),
        (int(lengths.min()), int(lengths.max())),
        sample.complete,
        KeptAnswers.of(sample.answers[sample.scored].long(), ~wrong[sample.scored]).commonest,
        tuple(line.name for line in hypothesis.lines if is_scarce(hypothesis, line)),
        tuple(notes),
        hurried,
        float((ours != sample.values(program.answer))[sample.scored].double().mean()),
    )


def _in_time(
    outcomes: Iterator[Outcome], line: str, tests: Sequence[str], end: float
) -> list[Outcome]:
    """The outcomes that come before the end. The `tests` that it cuts off are untested."""
    done: list[Outcome] = []
    with until(end):
        for outcome in outcomes:
            done += [outcome]
        return done
    reached = {outcome.test for outcome in done if outcome.line == line}
    return done + [Outcome(line, test, failure=UNTESTED) for test in tests if test not in reached]


def _with_a_line(program: Program) -> Program:
    """A program of the token alone has that tested, at the embedding."""
    if any(variable.sites for variable in program.variables) or gathers(program.answer):
        return program
    return substitute(program, {TOKEN: Variable("own_token", TOKEN, (EMBED,))})


def of_line(
    hypothesis: Hypothesis, line: Line, interchange: dict[str, Interchange]
) -> Iterator[Outcome]:
    yield (possible := Outcome(line.name, "possible", failure=next(hypothesis.obstacles(line), "")))
    if not possible.passed:
        return
    yield held(hypothesis, line)
    interchange[line.name] = used.setting(hypothesis, line)
    yield interchange[line.name].outcome(line.name, "used", "setting it")
    for variable in line.routed:
        scored, idle = used.by_route(hypothesis, variable)
        interchange.setdefault(variable.name, scored)
        outcome = scored.outcome(variable.name, "used", "patching its route")
        yield (
            replace(outcome, failure=f"its edge {idle[0]} carries nothing of it")
            if idle
            else outcome
        )
    yield made.made(hypothesis, line)


def _notes(hypothesis: Hypothesis, line: Line) -> Iterator[str]:
    """What is true of a line's sites, though the line would lead a reader to think otherwise."""
    if idle := used.idle_sites(hypothesis, line):
        yield f"Setting {line.name} at {', '.join(idle)} does nothing; its other sites do the work."
    if divided := division(hypothesis, line):
        yield divided
    if (
        line.heads
        and (number := line.before_rounding) is not None
        and held(hypothesis, line, number).passed
    ):
        yield (
            f"The output of {name_parts(line.variable.sites)} also holds the number that "
            f"{line.name} is worked out from, so that last step may be its reader's."
        )


def _graded(sample: Sample) -> list[str]:
    """A model that is seldom sure holds degrees of belief, which no answer shows."""
    if answer_type(sample) != NAME:
        return []
    likeliest = sample.logits([]).double().softmax(-1).amax(-1)
    low, median, high = likeliest.quantile(torch.tensor([0.05, 0.5, 0.95]).double()).tolist()
    if median >= _SURE or high - low < _SPREAD:
        return []
    return [
        "The model's output is graded: its likeliest answer has a probability of "
        f"{percent(low, 0)} to {percent(high, 0)} (5th to 95th percentile). The program gives only "
        "an answer, and leaves out how likely each one is and what the model keeps to know that."
    ]


def _of_answer(hypothesis: Hypothesis) -> Iterator[Outcome]:
    """The answer is read from one position, by the unembedding and MLPs that hold no variable."""
    named = [step for step in steps(hypothesis.program.answer) if isinstance(step, Variable)]
    loose = [step.name for step in named if not step.sites and (gathers(step) or step.route)]
    if loose or gathers(hypothesis.program.answer):
        what = ", ".join(loose) or "what it takes from other positions"
        yield Outcome(ANSWER, "possible", failure=f"no site in the model is given for {what}")
    elif not hypothesis.lines:
        yield Outcome(ANSWER, "used", failure="it reads no variable, so nothing can test it")
    elif hypothesis.helpers:
        yield made.answered(hypothesis)


def _differences(sample: Sample, ours: Float[Tensor, "n pos"]) -> Iterator[dict[str, Any]]:
    wrong = sample.differs(ours)
    rows = wrong.any(1).nonzero()[:, 0]
    for row in rows[sample.data.lengths[rows].argsort(stable=True)][:_SHOWN].tolist():
        at = int(wrong[row].byte().argmax())
        said = [sample.codes.decode(float(codes[row, at])) for codes in (ours, sample.answers)]
        yield {"tokens": sample.names(row), "position": at, "program": said[0], "model": said[1]}


def answer_type(sample: Sample) -> str:
    return SET if isinstance(sample.target, SetTarget) and sample.target != ANY_OF else NAME


def require_fit(program: Any, sample: Sample) -> None:
    """Refuse a program whose names, sites or form are not this model's."""
    if not isinstance(program, Program):
        raise CircuitsError(f"This takes Program(answer), not a {type(program).__name__}.")
    with blaming("The program does not fit this model"):
        _check_fit(program, sample)


def _check_fit(program: Program, sample: Sample) -> None:
    if program.otherwise not in (None, *sample.vocab.outputs):
        raise CircuitsError(f"The program falls back on {program.otherwise!r}, which is no output.")
    known = {None, *sample.vocab.tokens, *sample.vocab.outputs}
    names = [name for node in program.walk() if isinstance(node, Expr) for name in node._names]
    if strays := [name for name in names if name not in known]:
        raise CircuitsError(f"The program uses {strays[0]!r}, which is no token or output.")
    sites = [site for variable in program.variables for site in variable.sites]
    sites += [
        end for v in program.variables for edge in v.route for end in (edge.sender, edge.receiver)
    ]
    for site in sorted({*sites, *(program.mlps or ())} - {EMBED}):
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
