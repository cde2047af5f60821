"""The short expressions over some variables at one position: sums, and tests on them.

They are enumerated by type and size, and of tests that agree on every cell the cheapest is kept.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64
from numpy import ndarray

from circuits.language.expr import Const, Expr, Op, is_op, plus
from circuits.language.inputs import POSITION
from circuits.language.interpreter import Interpreter
from circuits.language.measures import alike, of_type
from circuits.language.values import NAME, NUMBER, TRUTH
from circuits.language.variables import Variable
from circuits.program.sample import Mask
from circuits.rules import relations
from circuits.rules.alphabet import Alphabet

Bits = UInt64[ndarray, "*any word"]
_PAIRED, _TRIPLED = 16, 10  # the cheapest numbers, of which sums are formed
_CUTS, _CUTS_OF_THREE, _NAMES = 24, 3, 40  # the constants with which each is compared
_LARGEST_PERIOD, _FEW_PLACES = 6, 6
_COMPARE = {
    "<": np.less,
    ">": np.greater,
    "<=": np.less_equal,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


@dataclass(frozen=True)
class Sum:
    """Numbers with whole factors, and their sum at each cell."""

    terms: tuple[tuple[int, Expr], ...]
    column: Float[ndarray, " cell"]
    price: float

    def __neg__(self) -> "Sum":
        return Sum(tuple((-f, term) for f, term in self.terms), -self.column, self.price + 0.1)

    def expr(self, shift: int = 0) -> Expr:
        added, taken = self._side(1), self._side(-1)
        if not added:
            return Const(shift) - _added(taken)
        total = _added(added)
        for term in taken:
            total = total - term
        return plus(total, shift)

    def compared(self, op: str, level: int) -> Expr:
        """With what is subtracted on the right, as one would write it."""
        taken = self._side(-1)
        right = plus(_added(taken), level) if taken else Const(level)
        return Op(op, (_added(self._side(1)), right))

    def _side(self, sign: int) -> list[Expr]:
        own = [(sign * factor, term) for factor, term in self.terms if sign * factor > 0]
        return [term if factor == 1 else factor * term for factor, term in own]


def _added(terms: Sequence[Expr]) -> Expr:
    return sum(terms[1:], terms[0])


def packed(holds: Bool[ndarray, "*any cell"]) -> Bits:
    padding = [(0, 0)] * (holds.ndim - 1) + [(0, -holds.shape[-1] % 64)]
    return np.packbits(np.pad(holds, padding), axis=-1).view(np.uint64)


def ones(bits: Bits) -> Int[ndarray, "..."]:
    return np.asarray(np.bitwise_count(bits).sum(-1, dtype=np.int32))


class Features:
    """`tests` holds each test's truth at the cells, as bits; `prices` are in operations."""

    def __init__(
        self,
        prices: Mapping[Expr, float],
        values: Interpreter,
        mask: Mask,
        alphabet: Alphabet,
        most_terms: int = 3,
    ) -> None:
        self.codes, self.size, self._at = values.codes, int(mask.sum()), values.at(mask)
        # Where lengths vary, what the position alone decides is seldom true of longer inputs.
        given = {**prices, POSITION: 0.25 if alphabet.fixed_layout else 1.5}
        periods = range(2, min(_LARGEST_PERIOD, len(self._at(POSITION).unique()) // 3) + 1)
        given |= {POSITION % period: 1.5 + period / 4 for period in periods}
        varying = [v for v in sorted(given, key=given.__getitem__) if self._varies(v)]
        groups = [
            same for t in (NAME, NUMBER, TRUTH) for same in alike(of_type(varying, t), self._at)
        ]
        distinct = {same[0] for same in groups}
        self.variables = {v: given[v] for v in varying if v in distinct}
        self.numbers = [
            Sum(((1, reading),), self.column(reading), price + 0.25 * (reading.kind == "rank"))
            for variable, price in self.variables.items()
            for reading in relations.numbers(variable, alphabet, values)
            if self._varies(reading)
        ]
        self.forms = [*self.numbers, *self._combined(most_terms)]

        made = list(self._tests())
        self._makers = [maker for makers, _, _ in made for maker in makers]
        costs = np.array([cost for _, _, some in made for cost in some])
        tests = np.concatenate(
            [bits for _, bits, _ in made] or [packed(np.ones((0, self.size), bool))]
        )
        first: dict[bytes, int] = {}
        for index in np.argsort(costs, kind="stable").tolist():
            first.setdefault(tests[index].tobytes(), index)
        kept = np.array(list(first.values()), dtype=int)
        self._kept = kept[(ones(tests[kept]) > 0) & (ones(tests[kept]) < self.size)]
        self.tests, self.prices = tests[self._kept], costs[self._kept]

    def column(self, expr: Expr) -> Float[ndarray, " cell"]:
        return self._at(expr).float().numpy()

    def test(self, index: int) -> Expr:
        return self._makers[self._kept[index]]()

    def unpacked(self, indices: Int[ndarray, " test"]) -> Bool[ndarray, "test cell"]:
        return np.unpackbits(self.tests[indices].view(np.uint8), axis=-1)[:, : self.size] > 0

    def places(self) -> list[int]:
        """Where the cells are at a few positions, the test for each of them."""
        position = self.column(POSITION)
        if not 1 < len(levels := np.unique(position)) <= _FEW_PLACES:
            return []
        found = [(self.tests == packed(position == level)).all(1).nonzero()[0] for level in levels]
        return [int(each[0]) for each in found] if all(map(len, found)) else []

    def sums(self) -> list[Expr]:
        return [form.expr() for form in self.forms if len(form.terms) > 1]

    def _varies(self, expr: Expr) -> bool:
        return len(np.unique(self.column(expr))) > 1

    def _combined(self, most_terms: int) -> Iterator[Sum]:
        plain = [form for form in self.numbers if form.terms[0][1].kind != "operator"]
        for size, most in [(2, _PAIRED), (3, _TRIPLED)][: most_terms - 1]:
            for group in combinations(plain[:most], size):
                factors = [(1, *signs) for signs in product((1, -1), repeat=size - 1)]
                numbers = [form.terms[0][1] for form in group]
                counted = all(n.kind == "variable" or n == POSITION for n in numbers)
                counted &= not any(map(_sizes, numbers))
                factors += [(2, -1), (1, -2)] if size == 2 and counted else []
                for weights in factors:
                    pairs = list(zip(weights, group, strict=True))
                    yield Sum(
                        tuple((weight, form.terms[0][1]) for weight, form in pairs),
                        np.sum([np.float32(weight) * form.column for weight, form in pairs], 0),
                        sum(form.price + abs(weight) for weight, form in pairs)
                        - 1
                        + (max(map(abs, weights)) > 1),
                    )

    def _tests(self) -> Iterator[tuple[list[Callable[[], Expr]], Bits, list[float]]]:
        """Groups of tests: how to write each, where it holds, and its price."""
        price = self.variables
        names = of_type(list(price), NAME)
        plain = [(test, price[v]) for v in of_type(list(price), TRUTH) for test in (v, ~v)]
        for variable in names:
            codes, counts = np.unique(self.column(variable), return_counts=True)
            for code in codes[np.argsort(-counts, kind="stable")][:_NAMES].tolist():
                test = variable.eq(self.codes.decode(code))
                plain += [(test, 1 + price[variable]), (~test, 1.05 + price[variable])]
        for one, other in combinations(names[:_PAIRED], 2):
            plain += [(t, 1 + price[one] + price[other]) for t in (one.eq(other), one.ne(other))]
        if plain:
            holds = np.stack([self.column(test) > 0 for test, _ in plain])
            makers: list[Callable[[], Expr]] = [partial(_itself, test) for test, _ in plain]
            yield makers, packed(holds), [cost for _, cost in plain]

        for form in self.forms:
            if _is_a_patch(form):
                continue
            levels = np.unique(form.column[~np.isnan(form.column)])
            most = _CUTS_OF_THREE if len(form.terms) > 2 and len(levels) > 8 else _CUTS
            levels = levels[np.argsort(abs(levels), kind="stable")][:most]
            holds = np.concatenate([f(form.column, levels[:, None]) for f in _COMPARE.values()])
            ways = list(product(_COMPARE, map(int, levels)))
            costs = np.array([form.price + _price(*way) for way in ways])
            # One that only asks whether there is a number would mislead.
            known, true = form.column[~np.isnan(form.column)], holds.sum(1)
            costs += 1.5 * (true >= len(known))
            if len(form.terms) > 1 and len(known):  # One that picks out a sum's end hides an `and`.
                ends = np.unique(known, return_counts=True)[1][[0, -1]]
                costs += 2 * np.isin(true, [*ends, *(len(known) - ends)])
            yield [partial(form.compared, *way) for way in ways], packed(holds), costs.tolist()


def _sizes(number: Expr) -> int:
    """How many symbols' values it reads."""
    return sum(step.kind in ("number", "rank") for step in number.below())


def _is_a_patch(form: Sum) -> bool:
    """Weighing symbols' values against the position, or several against several, mimics an `if`."""
    numbers = [number for _, number in form.terms]
    sizes = sum(map(_sizes, numbers))
    subtracts = any(factor < 0 for factor, _ in form.terms)
    subtracts |= any(isinstance(n, Variable) and is_op(n.expr, "-") for n in numbers)
    return sizes > 0 and len(numbers) > 1 and (POSITION in numbers or (sizes > 2 and subtracts))


def _price(op: str, level: int) -> float:
    """A threshold is preferred to a value, which may be only the one that was seen."""
    return 1 + 0.1 * ("=" in op) + 0.1 * (op in ("==", "!=")) + min(1.0, abs(level) / 16)


def _itself(expr: Expr) -> Expr:
    return expr
