"""The candidate variables, and the simple conditions that can be asked of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits.program.language import number
from circuits.program.rewriting import substitute
from circuits.program.sample import Sample
from circuits.program.search.alphabet import FEW, Alphabet
from circuits.program.search.settings import SearchSettings
from circuits.program.syntax import (
    NAME,
    NUMBER,
    POSITION,
    TOKEN,
    TRUE,
    TRUTH,
    Const,
    Expr,
    Gather,
    Lookup,
    Op,
)
from circuits.program.variables import Attention


@dataclass
class Offer:
    """A variable that some heads may compute, and how each would then attend.

    `surcharge` is added to its size, so that what the model plainly has is preferred.
    """

    surcharge: float
    attention: dict[str, Attention] = field(default_factory=dict)


Pool = dict[Expr, Offer]


@lru_cache(maxsize=100_000)
def size(expr: Expr) -> float:
    """An expression's length for a reader, in operations."""
    return _own_size(expr) + sum(map(size, expr.parts))


def _own_size(expr: Expr) -> float:
    """One node's size. Large constants cost more, since they tend to fit one length of input."""
    if isinstance(expr, Const):
        return min(2.0, abs(expr.value) / 8) if isinstance(expr.value, int | float) else 0.0
    own = 1.0 if expr.parts and getattr(expr, "op", "") not in ("key", "number", "name") else 0.0
    if isinstance(expr, Lookup):
        own += 1.5 + len(expr.entries) * len(expr.inputs)
    if isinstance(expr, Op) and expr.op in ("in", "rank"):
        own += min(3.0, (len(expr.args) - 2) / 2)
    if isinstance(expr, Gather) and expr.keys.order != "all":
        own += 0.5
    return own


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
    return _own_size(expr) + sum(_size_above(part, pool) for part in expr.parts)


def of_type(variables: Sequence[Expr], type_: str) -> list[Expr]:
    return [variable for variable in variables if variable.type == type_]


def plus(expr: Expr, shift: int) -> Expr:
    """The sum as one would write it: `x - 1` for `x + -1`, and `x` for `x + 0`."""
    if shift == 0:
        return expr
    return expr + shift if shift > 0 else expr - abs(shift)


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
                if getattr(variable, "op", "") != "%":
                    yield from (variable > level, variable < level)
    for one, other in combinations(of_type(variables, NAME), 2):
        yield from (one.eq(other), one.ne(other))
        if number(TOKEN) in alphabet.sizes:
            yield from (number(one) < number(other), number(one) > number(other))


def alike(exprs: Sequence[Expr], evaluate: Callable[[Expr], Tensor]) -> list[list[Expr]]:
    """Groups of expressions that have the same values, each in the order given."""
    groups: dict[bytes, list[Expr]] = {}
    for expr in exprs:
        values = evaluate(expr)
        plain = values if values.dtype == torch.bool else values.nan_to_num(torch.inf)
        groups.setdefault(plain.contiguous().numpy().tobytes(), []).append(expr)
    return list(groups.values())
