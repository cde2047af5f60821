"""Evaluate expressions on many inputs at once.

A condition is a boolean tensor. A number is a float64, and NaN if there is none. A name or a set
is a float64 too: its code in `Codes`.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, reduce
from itertools import compress
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from circuits.program.syntax import (
    NAME,
    NUMBER,
    TRUTH,
    Const,
    Expr,
    Gather,
    Keys,
    Lookup,
    Op,
    Value,
)
from circuits.program.variables import Variable

NONE = -1
_CHUNK = 1_000_000  # pairs of a query and a key
_NOTHING = {NAME: NONE, NUMBER: math.nan, TRUTH: False}
_COMPARE = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
_COMPARE |= {">": operator.gt, ">=": operator.ge, "and": operator.and_, "or": operator.or_}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": operator.mod}


class Codes:
    """A number for each name and set that has been met. A token's is its id."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.values: list[Any] = list(tokens)
        self._codes: dict[Any, int] = {None: NONE} | {name: i for i, name in enumerate(tokens)}

    def of(self, value: Value) -> int:
        if value not in self._codes:
            self._codes[value] = len(self.values)
            self.values.append(value)
        return self._codes[value]

    def encode(self, value: Any, type_: str) -> float:
        return float(value if type_ in (NUMBER, TRUTH) else self.of(value))

    def decode(self, code: float | int, type_: str = NAME) -> Any:
        if type_ == TRUTH:
            return bool(code)
        if type_ == NUMBER:
            return None if math.isnan(code) else int(code) if code == int(code) else code
        return None if code == NONE else self.values[int(code)]


class Cells(NamedTuple):
    """Some queries, each a row and a position."""

    rows: Tensor
    positions: Tensor

    @classmethod
    def of(cls, mask: Bool[Tensor, "n pos"]) -> "Cells":
        return cls(*mask.nonzero(as_tuple=True))

    def take(self, index: Any) -> "Cells":
        return Cells(self.rows[index], self.positions[index])


class Interpreter:
    """For inputs padded on the right. With `ahead`, a query's keys include later positions."""

    def __init__(
        self,
        tokens: Int[Tensor, "n pos"],
        real: Bool[Tensor, "n pos"],
        codes: Codes,
        ahead: bool = False,
    ) -> None:
        self.tokens, self.real, self.codes, self.ahead = tokens, real, codes, ahead
        self._values: dict[Expr, Tensor] = {}
        self._unchanged: tuple[Interpreter, set[Expr]] | None = None
        """Where to find whatever does not depend on the given expressions."""

    def given(self, values: Mapping[Any, Tensor]) -> "Interpreter":
        """The same inputs, with these values in place of some expressions' own."""
        other = Interpreter(self.tokens, self.real, self.codes, self.ahead)
        other._values, other._unchanged = dict(values), (self, set(values))
        return other

    def at(self, cells: Bool[Tensor, "n pos"]) -> Callable[[Expr], Tensor]:
        """Evaluates at these cells alone, where it can. A search tries thousands of conditions."""
        index = Cells.of(cells)

        @cache
        def column(expr: Expr) -> Shaped[Tensor, " cell"]:
            if isinstance(expr, Op | Lookup) and expr.parts and expr not in self._values:
                args = [self._part(each, lambda e: column(e)[None]) for each in expr.parts]
                return self._combine(expr, args)[0].expand(len(index.rows))
            return self(expr)[index]

        return column

    def __call__(self, expr: Expr) -> Shaped[Tensor, "n pos"]:
        """What it gives in the padding means nothing."""
        if expr not in self._values:
            if self._unchanged and self._unchanged[1].isdisjoint(expr.below()):
                return self._unchanged[0](expr)
            self._values[expr] = self._compute(expr).expand(self.tokens.shape)
        return self._values[expr]

    def pairs(self, expr: Expr, cells: Cells) -> Shaped[Tensor, "#cell #key"]:
        """Its value for each of the queries and every key."""
        if isinstance(expr, Const):
            return self._compute(expr)
        if not expr.reads_key:
            return self(expr)[cells][:, None]
        if _key_only(expr):
            return self._at_keys(expr)[cells.rows]
        return self._combine(expr, [self.pairs(part, cells) for part in expr.parts])

    def visible(self, cells: Cells) -> Bool[Tensor, "cell key"]:
        if self.ahead:
            return self.real[cells.rows]
        return torch.arange(self.tokens.shape[1]) <= cells.positions[:, None]

    def select(self, keys: Keys, cells: Cells) -> Bool[Tensor, "cell key"]:
        return self.ordered(keys, self.visible(cells) & self.pairs(keys.where, cells), cells)

    def ordered(
        self, keys: Keys, chosen: Bool[Tensor, "cell key"], cells: Cells
    ) -> Bool[Tensor, "cell key"]:
        """Of the keys that meet the condition, those that the order keeps."""
        if keys.order == "all":
            return chosen
        places = torch.arange(chosen.shape[1])
        merit = places.float() if keys.by is None else self(keys.by)[cells.rows]
        chosen = chosen & ~merit.isnan()
        merit = -merit if keys.order in ("first", "smallest") else merit
        return chosen & (places == merit.where(chosen, -torch.inf).argmax(1, keepdim=True))

    def chunks(self, mask: Bool[Tensor, "n pos"]) -> Iterator[Cells]:
        cells, size = Cells.of(mask), max(1, _CHUNK // mask.shape[1])
        for start in range(0, len(cells.rows), size):
            yield cells.take(slice(start, start + size))

    def _compute(self, expr: Expr) -> Shaped[Tensor, "#n #pos"]:
        if isinstance(expr, Const):
            return torch.tensor([[self.codes.encode(expr.value, expr.type)]], dtype=torch.float64)
        if isinstance(expr, Variable):
            return self(expr.expr)
        if isinstance(expr, Gather):
            return self._gather(expr)
        if isinstance(expr, Op) and expr.op in ("token", "position", "true"):
            places = torch.arange(self.tokens.shape[1], dtype=torch.float64)[None]
            return {"token": self.tokens.double(), "position": places, "true": places >= 0}[expr.op]
        return self._combine(expr, [self._part(each, self) for each in expr.parts])

    def _part(self, expr: Expr, evaluate: Callable[[Expr], Tensor]) -> Tensor:
        return self._compute(expr) if isinstance(expr, Const) else evaluate(expr)

    def _at_keys(self, expr: Expr) -> Shaped[Tensor, "n pos"]:
        """What depends on the key alone is computed once for each row, not for each query."""
        if isinstance(expr, Op) and expr.op == "key":
            return self(expr.args[0])
        parts = [self._part(each, self._at_keys) for each in expr.parts]
        return self._combine(expr, parts).expand(self.tokens.shape)

    def _combine(self, expr: Expr, args: Sequence[Tensor]) -> Tensor:
        if isinstance(expr, Lookup):
            return self._look_up(expr, args)
        assert isinstance(expr, Op)
        if expr.op in _COMPARE:
            ordering = expr.op[0] in "<>"
            return reduce(_COMPARE[expr.op], [arg.double() if ordering else arg for arg in args])
        if expr.op in _ARITHMETIC:
            return reduce(_ARITHMETIC[expr.op], [arg.double() for arg in args])
        if expr.op == "not":
            return ~args[0]
        if expr.op == "if":
            return torch.where(args[0], args[1], args[2])
        listed = [each.value for each in expr.args[1:] if isinstance(each, Const)]
        if expr.op == "members":
            return self._members(expr, args)
        if expr.op == "in":
            return self._by_name(args[0], lambda name: name in listed) > 0
        if expr.op == "rank":
            return self._by_name(args[0], lambda n: listed.index(n) if n in listed else math.nan)
        if expr.op == "number":
            return self._by_name(args[0], as_number)
        distinct, index = args[0].double().nan_to_num(math.inf).unique(return_inverse=True)
        names = [None if math.isinf(n) else f"{listed[0]}{int(n)}" for n in distinct.tolist()]
        return distinct.new_tensor([self.codes.of(name) for name in names])[index]

    def _members(self, expr: Op, args: Sequence[Tensor]) -> Float[Tensor, "..."]:
        constants: list[Any] = [each.value for each in expr.args[::2] if isinstance(each, Const)]
        holds = torch.stack(torch.broadcast_tensors(*args[1::2]), -1)
        distinct, index = holds.flatten(0, -2).unique(dim=0, return_inverse=True)
        sets = [tuple(compress(constants, row)) or constants[-1] for row in distinct.tolist()]
        return args[0].new_tensor([*map(self.codes.of, sets)])[index].view(holds.shape[:-1])

    def _by_name(self, codes: Float[Tensor, "..."], function: Callable[[Any], Any]) -> Tensor:
        # None comes last, where its code indexes.
        return codes.new_tensor([function(n) for n in (*self.codes.values, None)])[codes.long()]

    def _look_up(self, table: Lookup, args: Sequence[Tensor]) -> Float[Tensor, "..."]:
        """Each input becomes a digit: its place among the table's values, or one past them."""
        types = [each.type for each in (*table.inputs, table)]
        default = self.codes.encode(table.default, table.type)
        if not table.entries:
            return torch.full_like(args[0], default, dtype=torch.float64)
        rows = [[*map(self.codes.encode, entry, types)] for entry in table.entries]
        entries = torch.tensor(rows, dtype=torch.float64)
        wanted, listed = torch.zeros((), dtype=torch.long), torch.zeros((), dtype=torch.long)
        for arg, column in zip(args, entries.T, strict=False):
            known, digit = column.unique(return_inverse=True)
            wanted = wanted * (len(known) + 1) + _place(known, arg.double())
            listed = listed * (len(known) + 1) + digit
        listed, order = listed.sort()
        results = torch.cat([entries[order, -1], entries.new_tensor([default])])
        return results[_place(listed, wanted)]

    def _gather(self, expr: Gather) -> Shaped[Tensor, "n pos"]:
        if expr.value is None and _key_only(expr.keys.where):
            met = (self._at_keys(expr.keys.where) & self.real).double()
            total = met.sum(1, keepdim=True) if self.ahead else met.cumsum(1)
            return total if expr.how == "count" else total > 0
        dtype = torch.bool if expr.type == TRUTH else torch.float64
        out = torch.full(self.tokens.shape, _NOTHING[expr.type], dtype=dtype)
        for cells in self.chunks(self.real):
            chosen = self.select(expr.keys, cells)
            if expr.value is None:
                out[cells] = chosen.sum(1).to(dtype)
                continue
            values = self(expr.value)[cells.rows]
            if expr.how != "pick":
                chosen = _by_frequency(values.long() - NONE, chosen, expr.how == "commonest")
            first = values.gather(1, chosen.max(1, keepdim=True).indices)
            agreed = chosen.any(1) & ((values == first) | ~chosen).all(1)
            out[cells] = first[:, 0].where(agreed, _NOTHING[expr.type])
        return out


def classes(*columns: Shaped[Tensor, " cell"]) -> Int[Tensor, " cell"]:
    """Numbers from 0, the same for cells that agree in every column."""
    joint = torch.zeros(len(columns[0]), dtype=torch.long)
    for column in columns:
        distinct, index = column.double().nan_to_num(math.inf).unique(return_inverse=True)
        joint = (joint * len(distinct) + index).unique(return_inverse=True)[1]
    return joint


def as_number(name: Any) -> float | int:
    return int(name) if str(name).removeprefix("-").isdecimal() else math.nan


def _key_only(expr: Expr) -> bool:
    if isinstance(expr, Op) and expr.op == "key":
        return True
    return expr.reads_key and all(isinstance(p, Const) or _key_only(p) for p in expr.parts)


def _place(known: Shaped[Tensor, " value"], wanted: Shaped[Tensor, "*any"]) -> Int[Tensor, "*any"]:
    """Where each stands among sorted values, or their number if it is not there."""
    place = torch.searchsorted(known, wanted.contiguous()).clamp(max=len(known) - 1)
    return place.where(known[place] == wanted, len(known))


def _by_frequency(
    values: Int[Tensor, "cell key"], chosen: Bool[Tensor, "cell key"], most: bool
) -> Bool[Tensor, "cell key"]:
    """The first chosen key whose value occurs most often among them, or least."""
    votes = chosen.float()
    tally = votes.new_zeros(len(values), int(values.max()) + 1).scatter_add(1, values, votes)
    merit = tally.gather(1, values) * (1 if most else -1)
    best = merit.where(chosen, -torch.inf).argmax(1, keepdim=True)
    return chosen & (torch.arange(chosen.shape[1]) == best)
