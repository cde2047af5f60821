"""The candidate variables, and the simple conditions that can be asked of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from jaxtyping import Bool
from torch import Tensor

from circuits.language.expr import TRUE, Const, Expr, is_op
from circuits.language.functions import number
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.measures import of_type, own_size, size
from circuits.language.tree import substitute
from circuits.language.values import NAME, NUMBER, TRUTH
from circuits.language.variables import Attends
from circuits.program.sample import Sample
from circuits.program.search.settings import SearchSettings
from circuits.rules.alphabet import FEW, Alphabet


@dataclass
class Offer:
    """A variable that some heads may compute, and how each would then attend.

    `surcharge` is added to its size, so that what the model plainly has is preferred.
    """

    surcharge: float
    attention: dict[str, Attends] = field(default_factory=dict)


Pool = dict[Expr, Offer]


def cost(expr: Expr, pool: Pool) -> float:
    """An expression's size with its variables' prices, each paid once however often it is read."""
    if expr in pool:
        return pool[expr].surcharge + size(expr) / 4
    return _size_above(expr, pool) + sum(cost(variable, pool) for variable in read(expr, pool))


def read(expr: Expr, pool: Pool) -> list[Expr]:
    """The pool's variables that an expression reads directly."""
    if expr in pool:
        return [expr]
    return list(dict.fromkeys(variable for part in expr.parts for variable in read(part, pool)))


def _size_above(expr: Expr, pool: Pool) -> float:
    if expr in pool:
        return 0.0
    return own_size(expr) + sum(_size_above(part, pool) for part in expr.parts)


def with_differences(pool: Pool, settings: SearchSettings) -> Pool:
    """The pool and the differences between its counts over the same keys, where those are few."""
    families: dict[object, list[Expr]] = {}
    for expr in pool:
        if isinstance(expr, Gather) and expr.how == "count":
            names = {
                e: Const(None) for e in expr.below() if isinstance(e, Const) and e.type == NAME
            }
            families.setdefault(substitute(expr, names), []).append(expr)
    wider = dict(pool)
    for family in families.values():
        for one, other in combinations(family, 2) if len(family) <= settings.paired_counts else ():
            offers = pool[one], pool[other]
            attention = offers[1].attention | offers[0].attention
            wider[one - other] = Offer(max(offer.surcharge for offer in offers), attention)
    return wider


def conditions(
    variables: Sequence[Expr],
    sample: Sample,
    cells: Bool[Tensor, "n pos"],
    alphabet: Alphabet,
    settings: SearchSettings,
) -> list[Expr]:
    """Conditions on one variable or two that hold at some of the cells, and their negations.

    Where no value is common enough to ask about, the only condition is the one that always holds.
    """
    return list(_conditions(variables, sample, cells, alphabet, settings)) or [TRUE]


def _conditions(
    variables: Sequence[Expr],
    sample: Sample,
    cells: Bool[Tensor, "n pos"],
    alphabet: Alphabet,
    settings: SearchSettings,
) -> Iterator[Expr]:
    for variable in variables:
        values = sample.values(variable)[cells]
        if variable.type == TRUTH:
            yield from (variable, ~variable)
            continue
        distinct, counts = values[~values.isnan()].unique(return_counts=True)
        if variable.type == NAME:
            few = len(distinct) <= FEW + len(alphabet.special) + 1
            for code, times in zip(distinct.tolist(), counts.tolist(), strict=True):
                name = sample.codes.decode(code)
                common = times >= settings.common_name * len(values)
                if few or common or name in (None, *alphabet.special):
                    yield from (variable.eq(name), variable.ne(name))
        elif variable.type == NUMBER:
            levels = sorted({0, *map(int, distinct.tolist())}, key=abs)[: settings.thresholds]
            if variable == POSITION and not alphabet.fixed_length:
                levels = levels[: settings.position_thresholds]
            for level in levels:
                yield from (variable.eq(level), variable.ne(level))
                if not is_op(variable, "%"):
                    yield from (variable > level, variable < level)
    for one, other in combinations(of_type(variables, NAME), 2):
        yield from (one.eq(other), one.ne(other))
        if number(TOKEN) in alphabet.sizes:
            yield from (number(one) < number(other), number(one) > number(other))
