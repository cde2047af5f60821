"""What a line of the readout can return: a constant, a variable, arithmetic, or a small table."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.language.expr import TRUE, Const, Expr, plus
from circuits.language.functions import name, number
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION
from circuits.language.measures import of_type
from circuits.language.tables import Lookup, members
from circuits.language.values import NAME, NUMBER, TRUTH, classes
from circuits.program.sample import Sample
from circuits.program.search.settings import SearchSettings


def leaves(
    variables: Sequence[Expr],
    sample: Sample,
    cells: Bool[Tensor, "n pos"],
    settings: SearchSettings,
) -> list[Expr]:
    """The expressions that a line may return, from `variables` in order of preference."""
    codes, counts = sample.answers[cells].unique(return_counts=True)
    commonest = codes[counts.argsort(descending=True, stable=True)][: settings.constants]
    options: list[Expr] = [Const(sample.codes.decode(code)) for code in commonest.tolist()]
    if options[0].type == NAME:
        options += [*of_type(variables, NAME), *_arithmetic(variables, sample, cells, settings)]
    return options + _tables(variables, sample, cells, settings)


def by_output(
    conditions: Sequence[Expr],
    holds: Bool[Tensor, "condition cell"],
    sample: Sample,
    cells: Tensor,
    settings: SearchSettings,
) -> list[Expr]:
    """A set in which each output has its own condition, if the answers are many different sets."""
    codes, index = sample.answers[cells].unique(return_inverse=True)
    sets = [sample.codes.decode(code) for code in codes.tolist()]
    if len(sets) <= settings.few_sets:
        return []
    chosen: dict[str, Expr] = {}
    given = torch.zeros(len(index), dtype=torch.bool)
    for output in sorted({output for answer in sets for output in answer}):
        member = torch.tensor([output in answer for answer in sets])[index]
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
    parsed = [re.fullmatch(r"(\D*?)(0|-?[1-9][0-9]{0,8})", text) for text in names]
    prefixes = Counter(match[1] for match in parsed if match).most_common(1)
    prefix = prefixes[0][0] if prefixes else ""
    numbers = [int(match[2]) if match and match[1] == prefix else math.nan for match in parsed]
    return prefix, answers.new_tensor(numbers)[index]


def _arithmetic(
    variables: Sequence[Expr], sample: Sample, cells: Tensor, settings: SearchSettings
) -> Iterator[Expr]:
    prefix, wanted = numeric_answers(sample, sample.answers[cells])
    if len(levels := wanted[~wanted.isnan()].unique()) < 2:
        return
    spelled = [number(variable) for variable in of_type(variables, NAME)]
    spelled = [expr for expr in spelled if not sample.values(expr)[cells].isnan().all()]
    numbers = [*spelled, *of_type(variables, NUMBER)]

    def shifted(total: Expr) -> Iterator[Expr]:
        gaps = wanted - sample.values(total)[cells]
        if len(gaps := gaps[~gaps.isnan()]):
            yield name(plus(total, int(gaps.mode().values)), prefix)

    for variable in numbers:
        yield from shifted(variable)
    modulus = int(levels.max()) + 1
    for one, other in combinations(spelled[: settings.paired_variables], 2):
        for total in (one + other, one - other, other - one):
            yield from (name(total, prefix), name(total % modulus, prefix))
    counts = [expr for expr in variables if isinstance(expr, Gather) and expr.how == "count"]
    for family in (of_type(variables, TRUTH), counts, spelled):
        if (fitted := _sum(family, sample, cells, wanted, settings)) is not None:
            yield from shifted(fitted)


def _sum(
    terms: Sequence[Expr], sample: Sample, cells: Tensor, wanted: Tensor, settings: SearchSettings
) -> Expr | None:
    """A sum with whole factors. Terms join one at a time, the most useful first."""
    if len(terms) < 2:
        return None
    columns = torch.stack([sample.values(term)[cells].double() for term in terms], 1)
    usable = ~wanted.isnan()
    columns, wanted = columns[usable].nan_to_num(), wanted[usable]
    columns, wanted = columns - columns.mean(0), wanted - wanted.mean()
    rest, left, chosen = columns, wanted, []
    for _ in terms:
        sizes = rest.square().sum(0)
        gains = ((left @ rest).square() / sizes).where(sizes > 1e-6, 0)
        best = int(gains.round(decimals=6).argmax())
        if gains[best] < settings.term_variance * wanted.square().sum():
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


def _tables(
    variables: Sequence[Expr], sample: Sample, cells: Tensor, settings: SearchSettings
) -> list[Expr]:
    """The few tables, of one variable or two, that get most answers right for their size."""
    usable = [variable for variable in variables if variable != POSITION]
    choices = [*combinations(usable, 1), *combinations(usable[: settings.paired_variables], 2)]
    fits = [fit for inputs in choices if (fit := fit_table(inputs, sample, cells, settings))]
    fits.sort(key=lambda fit: 2 * len(fit[0].entries) * len(fit[0].inputs) - fit[1])
    return [table for table, _ in fits[: settings.tables]]


def fit_table(
    inputs: Sequence[Expr], sample: Sample, cells: Bool[Tensor, "n pos"], settings: SearchSettings
) -> tuple[Lookup, int] | None:
    """A table of each value's commonest answer, and how many it gets right; None if too long."""
    codes, answers = sample.answers[cells].unique(return_inverse=True)
    columns = [sample.values(expr)[cells].double().nan_to_num(torch.inf) for expr in inputs]
    joint = classes(*columns)
    most = settings.table_entries if len(inputs) == 1 else settings.pair_table_entries
    if not 2 <= (size := int(joint.max()) + 1) <= most:
        return None
    votes = (joint * len(codes) + answers).bincount(minlength=size * len(codes))
    right, results = votes.view(size, -1).max(1)
    example = joint.new_zeros(size).scatter(0, joint, torch.arange(len(joint)))
    default, decode = int(results.mode().values), sample.codes.decode
    entries = []
    for cell, result in zip(example.tolist(), results.tolist(), strict=True):
        given = [float(column[cell]) for column in columns]
        if result != default and math.inf not in given:
            types = [NAME if expr.type == NAME else NUMBER for expr in inputs]
            entries.append((*map(decode, given, types), decode(float(codes[result]))))
    if not entries:
        return None
    return Lookup(tuple(inputs), tuple(entries), decode(float(codes[default]))), int(right.sum())
