"""What a line of the readout can return: a constant, a variable, arithmetic, or a small table."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.program.interpreter import classes
from circuits.program.language import members, name, number
from circuits.program.sample import Sample
from circuits.program.search.pool import of_type, plus
from circuits.program.syntax import NAME, NUMBER, POSITION, TRUE, TRUTH, Const, Expr, Gather, Lookup

_MOST_CONSTANTS, _MOST_PAIRED = 32, 12
_MOST_ENTRIES = {1: 200, 2: 64}
_TABLES_KEPT, _FEW_SETS = 3, 6


def leaves(variables: Sequence[Expr], sample: Sample, cells: Bool[Tensor, "n pos"]) -> list[Expr]:
    """`variables` are in order of preference."""
    codes, counts = sample.answers[cells].unique(return_counts=True)
    commonest = codes[counts.argsort(descending=True, stable=True)][:_MOST_CONSTANTS]
    found: list[Expr] = [Const(sample.codes.decode(code)) for code in commonest.tolist()]
    if found[0].type == NAME:
        found += [*of_type(variables, NAME), *_arithmetic(variables, sample, cells)]
    return found + _tables(variables, sample, cells)


def by_output(
    conditions: Sequence[Expr], holds: Bool[Tensor, "condition cell"], sample: Sample, cells: Tensor
) -> list[Expr]:
    """A set in which each output has its own condition, if the answers are many different sets."""
    codes, index = sample.answers[cells].unique(return_inverse=True)
    sets = [sample.codes.decode(code) for code in codes.tolist()]
    if len(sets) <= _FEW_SETS:
        return []
    chosen: dict[str, Expr] = {}
    given = torch.zeros(len(index), dtype=torch.bool)
    for output in sorted({each for its in sets for each in its}):
        member = torch.tensor([output in its for its in sets])[index]
        wrong = (holds != member).sum(1)
        if member.all():
            chosen[output], given = TRUE, member
        elif 2 * wrong[best := int(wrong.argmin())] < member.sum():
            chosen[output], given = conditions[best], given | holds[best]
    rest = sets[int(index[~given].mode().values)] if not given.all() else ()
    return [members(chosen, rest)] if chosen else []


def numeric_answers(sample: Sample, answers: Float[Tensor, "*any"]) -> tuple[str, Tensor]:
    """The prefix that most answers put before a number, and each answer's number or NaN."""
    distinct, index = answers.unique(return_inverse=True)
    names = [str(sample.codes.decode(code)) for code in distinct.tolist()]
    parsed = [re.fullmatch(r"(\D*?)(0|-?[1-9][0-9]{0,8})", each) for each in names]
    prefixes = Counter(each[1] for each in parsed if each).most_common(1)
    prefix = prefixes[0][0] if prefixes else ""
    numbers = [int(each[2]) if each and each[1] == prefix else math.nan for each in parsed]
    return prefix, answers.new_tensor(numbers)[index]


def _arithmetic(variables: Sequence[Expr], sample: Sample, cells: Tensor) -> Iterator[Expr]:
    prefix, wanted = numeric_answers(sample, sample.answers[cells])
    if len(levels := wanted[~wanted.isnan()].unique()) < 2:
        return
    spelled = [number(each) for each in of_type(variables, NAME)]
    spelled = [each for each in spelled if not sample.values(each)[cells].isnan().all()]
    numbers = [*spelled, *of_type(variables, NUMBER)]

    def shifted(total: Expr) -> Iterator[Expr]:
        gaps = wanted - sample.values(total)[cells]
        if len(gaps := gaps[~gaps.isnan()]):
            yield name(plus(total, int(gaps.mode().values)), prefix)

    for each in numbers:
        yield from shifted(each)
    modulus = int(levels.max()) + 1
    for one, other in combinations(spelled[:_MOST_PAIRED], 2):
        for total in (one + other, one - other, other - one):
            yield from (name(total, prefix), name(total % modulus, prefix))
    counts = [each for each in variables if isinstance(each, Gather) and each.how == "count"]
    for family in (of_type(variables, TRUTH), counts, spelled):
        if (fitted := _sum(family, sample, cells, wanted)) is not None:
            yield from shifted(fitted)


def _sum(terms: Sequence[Expr], sample: Sample, cells: Tensor, wanted: Tensor) -> Expr | None:
    """A sum with whole factors. Terms join one at a time, the most useful first."""
    if len(terms) < 2:
        return None
    columns = torch.stack([sample.values(each)[cells].double() for each in terms], 1)
    usable = ~wanted.isnan()
    columns, wanted = columns[usable].nan_to_num(), wanted[usable]
    columns, wanted = columns - columns.mean(0), wanted - wanted.mean()
    rest, left, chosen = columns, wanted, []
    for _ in terms:
        sizes = rest.square().sum(0)
        gains = ((left @ rest).square() / sizes).where(sizes > 1e-6, 0)
        if gains[best := int(gains.round(decimals=6).argmax())] < 1e-3 * wanted.square().sum():
            break
        chosen.append(best)
        unit = rest[:, best] / sizes[best].sqrt()
        rest, left = rest - unit[:, None] * (unit @ rest), left - unit * (unit @ left)
    if not (chosen := sorted(chosen)):
        return None
    factors = torch.linalg.lstsq(columns[:, chosen], wanted[:, None]).solution[:, 0].round()
    parts = [
        terms[index] if factor == 1 else int(factor) * terms[index]
        for index, factor in zip(chosen, factors.tolist(), strict=True)
        if factor
    ]
    return sum(parts[1:], parts[0]) if len(parts) > 1 else None


def _tables(variables: Sequence[Expr], sample: Sample, cells: Tensor) -> list[Expr]:
    """The few that get most answers right for their size."""
    usable = [each for each in variables if each != POSITION]
    inputs = [*((each,) for each in usable), *combinations(usable[:_MOST_PAIRED], 2)]
    fitted = [each for its in inputs if (each := fit_table(its, sample, cells))]
    fitted.sort(key=lambda each: 2 * len(each[0].entries) * len(each[0].inputs) - each[1])
    return [table for table, _ in fitted[:_TABLES_KEPT]]


def fit_table(
    inputs: Sequence[Expr], sample: Sample, cells: Bool[Tensor, "n pos"]
) -> tuple[Lookup, int] | None:
    """The commonest answer for each value, and how many that gets right; None if it is too long."""
    codes, answers = sample.answers[cells].unique(return_inverse=True)
    columns = [sample.values(each)[cells].double().nan_to_num(torch.inf) for each in inputs]
    joint = classes(*columns)
    if not 2 <= (size := int(joint.max()) + 1) <= _MOST_ENTRIES[len(inputs)]:
        return None
    votes = (joint * len(codes) + answers).bincount(minlength=size * len(codes))
    right, results = votes.view(size, -1).max(1)
    example = joint.new_zeros(size).scatter(0, joint, torch.arange(len(joint)))
    default, decode = int(results.mode().values), sample.codes.decode
    entries = []
    for cell, result in zip(example.tolist(), results.tolist(), strict=True):
        given = [float(column[cell]) for column in columns]
        if result != default and math.inf not in given:
            types = [NAME if each.type == NAME else NUMBER for each in inputs]
            entries.append((*map(decode, given, types), decode(float(codes[result]))))
    if not entries:
        return None
    return Lookup(tuple(inputs), tuple(entries), decode(float(codes[default]))), int(right.sum())
