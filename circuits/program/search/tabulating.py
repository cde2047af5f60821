"""Where no formula fits, a table over a few variables. Each entry has its price."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Int
from numpy import ndarray

from circuits.language.expr import Expr
from circuits.language.tables import Lookup
from circuits.language.values import NAME, NUMBER, Value
from circuits.program.search.features import Features
from circuits.program.search.formula import Cells

_JOINED, _MOST_INPUTS, _KEPT = 9, 4, 2  # variables; of one table; tables
_MOST_ENTRIES, _MOST_JOINT_ENTRIES = 160, 64


@dataclass(frozen=True)
class _Input:
    expr: Expr
    price: float
    levels: ndarray
    kinds: Int[ndarray, " cell"]

    @property
    def per_entry(self) -> float:
        """A table of a number knows only the values that were seen, so a threshold is preferred."""
        return 1.5 if self.expr.type == NUMBER and self.expr.kind != "operator" else 0.3


def tables(
    features: Features,
    answers: Int[ndarray, " cell"],
    names: Sequence[Value],
    cells: Cells,
    worth: float,
) -> list[tuple[Expr, float]]:
    """The few tables that get most of these cells' answers right for their size, with prices."""
    inputs = []
    for expr, price in features.variables.items():
        levels, kinds = np.unique(features.column(expr)[cells], return_inverse=True)
        inputs += [_Input(expr, price, levels, kinds)] if len(levels) > 1 else []
    fitted: dict[tuple[int, ...], tuple[float, float, ndarray]] = {}

    def fit(group: tuple[int, ...]) -> None:
        own = [inputs[index] for index in group]
        shape = [len(one.levels) for one in own]
        if (size := int(np.prod(shape))) > (8 * _MOST_JOINT_ENTRIES if own[1:] else _MOST_ENTRIES):
            return
        joint = np.ravel_multi_index([one.kinds for one in own], shape)
        votes = np.bincount(joint * len(names) + answers[cells], minlength=size * len(names))
        votes = votes.reshape(size, -1)
        results = np.where(votes.any(1), votes.argmax(1), -1)
        entries = (results >= 0).sum() - np.bincount(results[results >= 0]).max()
        # Fewer entries read better as `if` lines.
        fewest = 3 if any(one.expr.type == NUMBER for one in own) else 2
        if fewest <= entries <= (_MOST_JOINT_ENTRIES if own[1:] else _MOST_ENTRIES):
            price = 1.5 + sum(one.price + entries * one.per_entry for one in own)
            fitted[group] = worth * price - votes.max(1).sum(), price, results.reshape(shape)

    def best() -> list[tuple[int, ...]]:
        return sorted(fitted, key=lambda group: fitted[group][0])[:_KEPT]

    for size in (1, 2, 3):
        for group in combinations(range(len(inputs))[: _JOINED if size > 1 else None], size):
            fit(group)
    for _ in range(_MOST_INPUTS - 1):
        for group in (group for group in best() if len(group) < _MOST_INPUTS):
            for index in sorted(set(range(len(inputs))) - set(group)):
                fit(tuple(sorted((*group, index))))
    return [
        (_written([inputs[i] for i in group], fitted[group][2], names, features), fitted[group][1])
        for group in best()
    ]


def _written(
    inputs: Sequence[_Input], results: ndarray, names: Sequence[Value], features: Features
) -> Expr:
    """Its commonest result is the default; of equals, the one for an input that has no value."""
    decode, entries = features.codes.decode, {}
    types = [NAME if one.expr.type == NAME else NUMBER for one in inputs]
    for place in np.argwhere(results >= 0):
        levels = [float(one.levels[kind]) for one, kind in zip(inputs, place, strict=True)]
        entries[tuple(map(decode, levels, types))] = names[results[tuple(place)]]
    given = [result for key, result in entries.items() if None in key] + list(entries.values())
    default = max(given, key=given.count)
    listed = [
        (*key, result)
        for key, result in entries.items()
        if result != default and (None, NUMBER) not in zip(key, types, strict=True)
    ]
    return Lookup(tuple(one.expr for one in inputs), tuple(listed), default)
