"""Other ways to say a program, which agree on real inputs and differ when a variable is set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

import torch

from circuits.language.attention import Keys
from circuits.language.expr import Const, Expr, Op, branches, key
from circuits.language.functions import choose
from circuits.language.gathers import Gather
from circuits.language.program import Program
from circuits.language.tree import substitute
from circuits.language.values import NAME, TRUTH
from circuits.language.variables import Variable, is_head
from circuits.program import made, used
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import inputs, steps, turn
from circuits.program.sample import Sample
from circuits.rules import relations
from circuits.rules.alphabet import Alphabet


def other_orders(program: Program, failing: Sequence[str]) -> Iterator[Program]:
    """A pick that reads a failing variable may take the first, last or any of its keys."""
    for variable in program.variables:
        pick = variable.expr
        if not (isinstance(pick, Gather) and pick.how == "pick" and pick.keys.by is None):
            continue
        if any(isinstance(read, Variable) and read.name in failing for read in inputs(pick.keys)):
            for order in (order for order in ("all", "last", "first") if order != pick.keys.order):
                yield substitute(program, {pick.keys: Keys(pick.keys.where, order)})


def with_default(program: Program) -> Iterator[Program]:
    """A pick has no value where its keys disagree, and the program then need not predict."""
    lines = list(branches(program.answer))
    results = [value for _, value in lines]
    picked = [value for value in results if isinstance(value, Variable)]
    constants = [str(v.value) for v in results if isinstance(v, Const) and v.value is not None]
    if len(lines) == 2 and picked and constants and picked[0].type == NAME:
        yield replace(program, answer=picked[0], otherwise=constants[0])


def merged(program: Program, failing: Sequence[str]) -> Program:
    """A variable that is only ever put to one test becomes that test's result."""
    for name in failing:
        variable = next(v for v in program.variables if v.name == name)
        every, forms = program.answer.below(), (variable, key(variable))
        readers = [e for e in every if e not in forms and not set(e.parts).isdisjoint(forms)]
        if len(readers) != 1 or not isinstance(test := readers[0], Op) or test.type != TRUTH:
            continue
        if test.args[1:] and all(isinstance(arg, Const) for arg in test.args[1:]):
            truth = replace(variable, expr=Op(test.op, (variable.expr, *test.args[1:])))
            program = substitute(program, {test: key(truth) if test.reads_key else truth})
    return program


def fusions(
    program: Program, failing: Sequence[str], sample: Sample, alphabet: Alphabet
) -> Iterator[dict[Expr, list[Variable]]]:
    """Heads that mix two keys may hold their sum or difference, or both without their order.

    Gives, for the variables that would go, those that would take their place.
    """
    pairs: list[tuple[Variable, Variable]] = []
    operations = [step for step in steps(program.answer) if isinstance(step, Op)]
    for operation in sorted(operations, key=lambda step: len(inputs(step))):
        taken = {variable for pair in pairs for variable in pair}
        picks = [v for v in inputs(operation) if isinstance(v, Variable) and _is_pick(v)]
        for one, other in combinations((v for v in picks if v not in taken), 2):
            if turn(one.sites[0]) == turn(other.sites[0]) and operation.op != "if":
                pairs.append((one, other))
                break
    wanting = [pair for pair in pairs if any(variable.name in failing for variable in pair)]
    for some in dict.fromkeys(map(tuple, (wanting, pairs))) if wanting else ():
        for how in ("sum", "difference", "unordered"):
            fused = {v: _fused(how, *pair, sample, alphabet) for pair in some for v in pair}
            if all(fused.values()):
                yield dict(fused.items())


def _is_pick(variable: Variable) -> bool:
    return (
        isinstance(variable.expr, Gather)
        and variable.expr.how == "pick"
        and all(map(is_head, variable.sites))
    )


def _fused(
    how: str, one: Variable, other: Variable, sample: Sample, alphabet: Alphabet
) -> list[Variable]:
    plain = [Variable(variable.name, variable.expr) for variable in (one, other)]
    readings = [relations.numbers(variable, alphabet, sample.values) for variable in plain]
    if not all(readings):
        return []
    x, y = (reading[0] for reading in readings)
    exprs = {
        "sum": [x + y],
        "difference": [x - y],
        "unordered": [choose(x < y, x, y), choose(x < y, y, x)],
    }[how]
    sites = tuple(sorted({*one.sites, *other.sites}))
    return [Variable(f"{one.name}_{index}", expr, sites) for index, expr in enumerate(exprs)]


def swapped(hypothesis: Hypothesis, failing: Sequence[str], unmade: Sequence[str]) -> Sample | None:
    """The real inputs, and the same with each failing variable set, with the model's answers.

    On real inputs many formulas agree. Only the model's own still holds on the others.
    """
    sample, swaps = hypothesis.sample, list[used.Swap]()
    for name in failing:
        swaps += islice(used.settings(hypothesis, hypothesis.line(name))[1], 2)
    for line in (line for line in map(hypothesis.line, unmade) if made.does_arithmetic(line)):
        swaps += islice(made.other_values(hypothesis, line), 2)
    if not swaps:
        return None
    swaps += [used.Swap({}, [])] * max(1, len(swaps) // 2)
    joined = sample.take(torch.arange(len(sample)).repeat(len(swaps)))
    joined.answers = torch.cat([sample.answer(swap.edits) for swap in swaps])
    runs = [sample.values.given(swap.values) for swap in swaps]
    read = inputs(hypothesis.program.answer)
    return joined.given({expr: torch.cat([run(expr) for run in runs]) for expr in read})
