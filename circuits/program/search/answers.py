"""The formula for the model's answers: what its lines may return, over the variables found."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from circuits.language.expr import TRUE, Const, Expr
from circuits.language.functions import name
from circuits.language.gathers import Gather
from circuits.language.measures import of_type
from circuits.language.tables import members, table
from circuits.language.values import NAME, TRUTH
from circuits.language.variables import Variable
from circuits.program.lines import inputs
from circuits.program.sample import Sample
from circuits.program.search import tabulating
from circuits.program.search.features import Features, Sum
from circuits.program.search.formula import Cells, Formulas, Leaf
from circuits.program.search.heads import is_place, some_cells
from circuits.program.search.settings import SearchSettings
from circuits.rules.alphabet import Alphabet

_CONSTANTS, _NAMES, _SUMS, _FEW_SETS = 4, 3, 2, 4  # of each kind of leaf
_SAMPLED = 800  # cells on which every sum is tried
_CLEARLY = 1.5  # times the price, for another fit
_NEARLY_ALL, _TERM_VARIANCE = 0.9, 0.001


def numeric_answers(names: Sequence[str]) -> tuple[str, list[float | int]]:
    """The prefix that most answers put before a number, and each answer's number or NaN."""
    parsed = [re.fullmatch(r"(\D*?)(0|-?[1-9][0-9]{0,8})", text) for text in names]
    prefixes = Counter(match[1] for match in parsed if match).most_common(1)
    prefix = prefixes[0][0] if prefixes else ""
    return prefix, [int(m[2]) if m and m[1] == prefix else math.nan for m in parsed]


class Answers:
    """The model's answers at some scored cells, and the variables at their `prices`."""

    def __init__(
        self,
        sample: Sample,
        alphabet: Alphabet,
        prices: Mapping[Expr, float],
        settings: SearchSettings,
    ) -> None:
        mask = some_cells(sample.scored, settings.fitted_answers)
        self.features = Features(prices, sample.values, mask, alphabet)
        self.inputs = len(sample) * self.features.size / int(sample.scored.sum())
        self.codes = sample.answers[mask].float().numpy()
        distinct, self.kinds = np.unique(self.codes, return_inverse=True)
        self.names = [sample.codes.decode(code) for code in distinct.tolist()]
        self.prefix, numbers = numeric_answers([*map(str, self.names)])
        self.order = [symbol for symbol in alphabet.order if symbol in self.names]
        if sum(not math.isnan(number) for number in numbers) > 1:
            self.order = []
        elif len(self.order) > 2:  # Then arithmetic gives an answer's place in that order.
            numbers = [self.order.index(n) if n in self.order else math.nan for n in self.names]
        self.numbers = np.array(numbers, dtype=np.float32)[self.kinds]
        self._carries: dict[tuple[tuple[int, Expr], ...], Sum] = {}

    def fit(self, per_operation: float | int) -> Expr:
        """The formula in which each operation puts right this share of the inputs.

        Among many wrong answers, some test puts a few right by chance. That must not pay either.
        """
        fitted = self._fit(worth := max(1.0, per_operation * self.inputs))
        chance = math.sqrt((~fitted.right).sum())
        return (self._fit(chance) if chance > _CLEARLY * worth else fitted).expr

    def _fit(self, worth: float) -> Leaf:
        self.formulas = Formulas(self.features, worth)
        self._leaves: dict[bytes, list[Leaf]] = {}
        return self.formulas.fit(self.leaves, np.ones(self.features.size, dtype=bool))

    def leaves(self, cells: Cells) -> list[Leaf]:
        if (known := cells.tobytes()) not in self._leaves:
            commonest = np.argsort(-np.bincount(self.kinds[cells]), kind="stable")[:_CONSTANTS]
            priced: list[tuple[Expr, float]]
            priced = [(Const(self.names[kind]), 0.0) for kind in commonest.tolist()]
            if isinstance(self.names[0], str):
                priced += [*self._variables(cells), *self._arithmetic(cells)]
            elif len(self.names) > _FEW_SETS:
                priced += self._members(cells)
            worth = self.formulas.worth
            priced += tabulating.tables(self.features, self.kinds, self.names, cells, worth)
            self._leaves[known] = [Leaf(e, price, self._right(e)) for e, price in priced]
        return self._leaves[known]

    def _right(self, expr: Expr) -> Cells:
        return np.asarray(self.features.column(expr) == self.codes)

    def _variables(self, cells: Cells) -> list[tuple[Expr, float]]:
        prices, worth = self.features.variables, self.formulas.worth
        names = of_type(list(prices), NAME)
        names.sort(key=lambda v: worth * prices[v] - (self._right(v) & cells).sum())
        return [(variable, prices[variable]) for variable in names[:_NAMES]]

    def _members(self, cells: Cells) -> list[tuple[Expr, float]]:
        """A set in which each output has its own condition."""
        conditions = {}
        for output in sorted({output for answer in self.names for output in answer}):
            member = np.array([output in answer for answer in self.names])[self.kinds]
            conditions[output] = self.formulas.condition(member, cells)
        given = {output: leaf.expr for output, leaf in conditions.items() if leaf.expr != ~TRUE}
        price = sum(leaf.price + 0.5 for leaf in conditions.values())
        return [(members(given), price)] if given else []

    def _spelt(self, number: Expr) -> Expr:
        return (
            table(number, dict(enumerate(self.order))) if self.order else name(number, self.prefix)
        )

    @cached_property
    def _forms(self) -> list[Sum]:
        return [*self.features.forms, *(-form for form in self.features.forms)]

    def _arithmetic(self, cells: Cells) -> Iterator[tuple[Expr, float]]:
        """A sum and a shift, perhaps as a remainder, and perhaps with a carry."""
        usable = cells & ~np.isnan(self.numbers)
        if len(np.unique(self.numbers[usable])) < 2:
            return
        forms = [*self._forms, *self._carries.values(), *self._regressed(usable)]
        if not forms:
            return
        some = np.flatnonzero(usable)[:: -(-int(usable.sum()) // _SAMPLED)]
        gaps = self.numbers[some] - np.stack([form.column[some] for form in forms])
        costs = np.array([form.price for form in forms]) * self.formulas.worth
        costs *= len(some) / usable.sum()
        modulus, extra = int(np.nanmax(self.numbers)) + 1, 2.0 * bool(self.order)
        lowest = -modulus - 32
        counts = _tallies(gaps - lowest, -2 * lowest)
        for index in np.argsort(costs - counts.max(1), kind="stable")[:_SUMS].tolist():
            shift = int(counts[index].argmax()) + lowest
            yield self._spelt(forms[index].expr(shift)), forms[index].price + bool(shift) + extra
        if modulus < 2 or np.nanmin(self.numbers) < 0:
            return
        counts = _tallies(gaps % modulus, modulus)
        paired = counts + np.roll(counts, -1, 1)
        best = int((counts.max(1) - costs).argmax())
        options = [(forms[best], int(counts[best].argmax()))]
        near = int((paired.max(1) - costs).argmax())
        adds = len(inputs(total := forms[near].expr())) > 1 or _is_total(total)
        if (
            adds
            and modulus > 3
            and paired[near].max() >= _NEARLY_ALL * counts[near].sum() > counts.max()
        ):
            shift = int(paired[near].argmax())
            options += [
                (form, shift) for form in self._carried(forms[near], shift, modulus, usable)
            ]
        for form, shift in options:
            shift -= modulus * (2 * shift > modulus)
            yield self._spelt(form.expr(shift) % modulus), form.price + 1 + bool(shift) + extra

    def _carried(self, form: Sum, shift: int, modulus: int, cells: Cells) -> Iterator[Sum]:
        """The sum and the condition under which the answer is one more."""
        excess = (self.numbers - form.column - shift) % modulus
        if form.terms not in self._carries:
            leaf = self.formulas.condition(excess == 1, cells & (excess <= 1))
            if leaf.expr in (TRUE, ~TRUE):
                return
            carry = Variable(f"carry{len(self._carries)}", leaf.expr)
            self._carries[form.terms] = Sum(((1, carry),), self.features.column(carry), 0.5)
        own = self._carries[form.terms]
        yield Sum((*form.terms, *own.terms), form.column + own.column, form.price + 4)

    def _regressed(self, cells: Cells) -> Iterator[Sum]:
        """Longer sums with whole factors, within one family of variables."""
        prices, column = self.features.variables, self.features.column
        truths = [Sum(((1, v),), column(v), prices[v]) for v in of_type(list(prices), TRUTH)]
        families = [truths, [f for f in self.features.numbers if f.terms[0][1].kind == "variable"]]
        families.append([f for f in self.features.numbers if _is_at_a_place(f.terms[0][1])])
        for family in (family for family in families if len(family) > 1):
            columns = np.nan_to_num(np.stack([form.column for form in family], 1))
            factors = _whole_factors(columns[cells], self.numbers[cells])
            used = [(int(f), form) for f, form in zip(factors, family, strict=True) if f]
            if len(used) > 1:
                terms = tuple((factor, form.terms[0][1]) for factor, form in used)
                price = sum(form.price + 1 for _, form in used) / 2
                yield Sum(terms, columns @ factors, price)


def _is_total(number: Expr) -> bool:
    return any(isinstance(step, Gather) and step.how == "total" for step in number.below())


def _is_at_a_place(number: Expr) -> bool:
    picks = [step for step in number.below() if isinstance(step, Gather)]
    return number.kind != "variable" and all(is_place(pick.keys) for pick in picks) and bool(picks)


def _tallies(values: Float[ndarray, "form cell"], size: int) -> ndarray:
    """How often each row holds each whole number from 0 to the size."""
    inside = np.where((values >= 0) & (values < size), values, size).astype(int)
    flat = inside + (size + 1) * np.arange(len(values))[:, None]
    return np.bincount(flat.ravel(), minlength=len(values) * (size + 1)).reshape(-1, size + 1)[
        :, :-1
    ]


def _whole_factors(
    columns: Float[ndarray, "cell term"], wanted: Float[ndarray, " cell"]
) -> Float[ndarray, " term"]:
    """Terms join one at a time, the most useful first; then their factors are rounded."""
    columns, wanted = (x.astype(float) - x.mean(0) for x in (columns, wanted))
    rest, left, chosen = columns, wanted, []
    for _ in range(columns.shape[1]):
        sizes = np.square(rest).sum(0)
        gains = np.where(sizes > 1e-6, np.square(left @ rest) / sizes.clip(1e-6), 0)
        if gains[best := int(gains.round(6).argmax())] < _TERM_VARIANCE * np.square(wanted).sum():
            break
        chosen.append(best)
        unit = rest[:, best] / np.sqrt(sizes[best])
        rest, left = rest - np.outer(unit, unit @ rest), left - unit * (unit @ left)
    factors = np.zeros(columns.shape[1], dtype=np.float32)
    factors[chosen] = np.linalg.lstsq(columns[:, chosen], wanted)[0].round()
    return factors
