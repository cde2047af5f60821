"""Where a program's steps might be computed: in which layer's heads, and in which MLP."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from circuits.language.edge import EMBED
from circuits.language.expr import Const, Expr, Op, is_op
from circuits.language.functions import Name
from circuits.language.inputs import POSITION
from circuits.language.program import Program
from circuits.language.tree import substitute
from circuits.language.values import NAME, NUMBER
from circuits.language.variables import Variable, is_head
from circuits.program.held import held
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import gathers, inputs, steps, turn
from circuits.program.outcome import HELD
from circuits.program.search.pool import length

_BETTER = 0.3  # of the score for `held`


def at_embedding(program: Program) -> Program:
    """Where no head is needed, what the answer reads of the position is in the embedding."""
    read = [s for s in steps(program.answer) if is_op(s, "%") and s.parts[0] == POSITION]
    if not read and inputs(program.answer) == [POSITION]:
        read = [POSITION]
    return substitute(program, {s: Variable(f"v{n}", s, (EMBED,)) for n, s in enumerate(read)})


def in_their_layers(
    program: Program, test: Callable[[Program], Hypothesis], needed: Sequence[str]
) -> Program:
    """Several layers may offer the same values. One that does not hold them gives way."""
    layers = [tuple(own) for _, own in groupby(filter(is_head, needed), key=turn)]

    def holding(one: Program, name: str) -> float:
        hypothesis = test(one)
        if any(next(hypothesis.obstacles(line), "") for line in hypothesis.lines):
            return -1.0
        return held(hypothesis, hypothesis.line(name)).score or 0.0

    for name in [v.name for v in program.variables if v.sites] if len(layers) > 1 else ():
        variable = next(v for v in program.variables if v.name == name)
        if (score := holding(program, name)) < HELD:
            for sites in (own for own in layers if turn(own[0]) != turn(variable.sites[0])):
                moved = substitute(program, {variable: replace(variable, sites=sites)})
                if holding(moved, name) >= max(HELD, score + _BETTER):
                    program = moved
                    break
    return program


def results(program: Program) -> Iterator[Program]:
    """The whole answer at each MLP, from the last; and then at all together."""
    answer = program.answer.number if isinstance(program.answer, Name) else program.answer
    mlps = program.mlps or ()
    if not isinstance(answer, Variable) and _computes(answer):
        for sites in [*((mlp,) for mlp in reversed(mlps)), *[mlps] * (len(mlps) > 1)]:
            yield substitute(program, {answer: Variable("result", answer, sites)})


def inner_steps(program: Program) -> Iterator[Program]:
    """At each MLP from the first, all the named steps together, and then each alone.

    An MLP gets only what its lines read, so one that computes two things needs both.
    """
    for mlp in program.mlps or ():
        for worded in dict.fromkeys((_with_sums(program, True), _with_sums(program, False))):
            loose = [v for v in worded.variables if not (v.sites or v.route) and _computes(v.expr)]
            outer = [v for v in loose if not any(v in other.below()[:-1] for other in loose)]
            for group in dict.fromkeys([tuple(outer), *((step,) for step in loose)]):
                if group:
                    yield substitute(worded, {v: replace(v, sites=(mlp,)) for v in group})


def _with_sums(program: Program, reduced: bool) -> Program:
    """What a carry is added to becomes a step of its own: as it is, or as a remainder."""
    changed: dict[Expr, Expr] = {}
    for step in program.answer.below():
        if is_op(step, "%") and is_op(total := step.parts[0], "+"):
            numbers = [term for term in total.parts if term.type == NUMBER and inputs(term)]
            rest = [term for term in total.parts if term not in numbers]
            if numbers and any(map(inputs, rest)):
                column = _opened(sum(numbers[1:], numbers[0]))
                column = Op("%", (column, step.parts[1])) if reduced else column
                if not isinstance(column, Variable):
                    changed[total] = sum(rest, Variable(f"column{len(changed)}", column))
    return substitute(program, changed)


def _opened(expr: Expr) -> Expr:
    return expr.expr if isinstance(expr, Variable) and not expr.sites else expr


def _computes(expr: Expr) -> bool:
    """More than giving a variable other names."""
    read: Sequence[Expr] = inputs(expr)
    if gathers(expr) or not any(isinstance(variable, Variable) for variable in read):
        return False
    renames = len(read) == 1 and (read[0].type == NAME or Const(None) in steps(expr))
    return not renames and length(expr) > 1
