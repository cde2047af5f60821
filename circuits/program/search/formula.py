"""Write values as a short list of `if` lines: the one whose length and mistakes cost least."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool
from numpy import ndarray

from circuits.language.expr import TRUE, Const, Expr, all_of, as_expr, is_op
from circuits.language.functions import choose
from circuits.language.tables import Lookup
from circuits.language.values import NUMBER
from circuits.program.clock import tick
from circuits.program.search.features import Bits, Features, ones, packed

Cells = Bool[ndarray, " cell"]
_SHORT, _LONG = 3, 20  # operations, for a formula to need no rival; and to be tried by position
_MOST_LINES, _MOST_TESTS, _BEAM = 10, 3, 2
_PLAIN = 200  # the cheapest tests
_CAUTIOUS, _BOLD = 25, 3  # right answers that a line must gain for each that it gets wrong


@dataclass(frozen=True)
class Leaf:
    """What a line may return, and the cells at which that is right."""

    expr: Expr
    price: float
    right: Cells


@dataclass(frozen=True)
class Clause:
    """With no tests, it is the default."""

    tests: tuple[int, ...]
    leaf: Leaf


Leaves = Callable[[Cells], Sequence[Leaf]]
"""The leaves that suit some cells."""


class Formulas:
    """An operation must put `worth` cells right."""

    def __init__(self, features: Features, worth: float) -> None:
        self.features, self.worth = features, worth

    def fit(self, leaves: Leaves, cells: Cells) -> Leaf:
        """The best list, as one expression."""
        best: list[Clause] = []

        def plain(some: Cells) -> list[Leaf]:
            return [leaf for leaf in leaves(some) if not isinstance(leaf.expr, Lookup)]

        # A table that settles everything at once would hide a shorter list, so those come first.
        ways: list[tuple[Leaves, bool, int]]
        ways = [(plain, False, _CAUTIOUS), (plain, True, _CAUTIOUS)]
        ways += [(leaves, False, _CAUTIOUS), (leaves, True, _BOLD)]
        for offered, exceptions_first, caution in ways:
            clauses = self._pruned(self._grown(offered, cells, exceptions_first, caution), cells)
            if not best or self._cost(clauses, cells) < self._cost(best, cells):
                best = clauses
            if self._cost(best, cells) <= _SHORT * self.worth:
                break
        if self._cost(best, cells) > _LONG * self.worth and (apart := self._by_place(plain, cells)):
            best = min(best, self._pruned(apart, cells), key=lambda some: self._cost(some, cells))
        best = self._plainer(best, cells)
        return Leaf(self._written(best), self._price(best), self._right(best))

    def condition(self, holds: Cells, cells: Cells) -> Leaf:
        """The best formula for a truth."""
        both = [Leaf(as_expr(True), 0, holds), Leaf(as_expr(False), 0, ~holds)]
        return self.fit(lambda _: both, cells)

    def _by_place(self, leaves: Leaves, cells: Cells) -> list[Clause]:
        """A list for each of a few positions. Fitted together, one's cells mislead another's."""
        clauses: list[Clause] = []
        for test in self.features.places():
            if (here := cells & self.features.unpacked(np.array([test]))[0]).any():
                lists = [self._grown(leaves, here, first, _CAUTIOUS) for first in (False, True)]
                own = min(lists, key=lambda some: self._cost(some, here))
                clauses += [Clause((test, *c.tests), c.leaf) for c in self._pruned(own, here)]
        return [*clauses[:-1], Clause((), clauses[-1].leaf)] if clauses else []

    def _grown(
        self, leaves: Leaves, cells: Cells, exceptions_first: bool, caution: int
    ) -> list[Clause]:
        """Lines join one at a time. Each settles many cells, or many that the default misses."""
        clauses: list[Clause] = []
        lists, left = [], cells
        while left.any():
            options = leaves(left)
            default = min(options, key=lambda f: self.worth * f.price - (f.right & left).sum())
            lists.append([*clauses, Clause((), default)])
            if len(clauses) == _MOST_LINES or (left & ~default.right).sum() < 2 * self.worth:
                break
            wanted = left & ~default.right if exceptions_first else left
            scored = [
                option
                for leaf in options
                for option in self._clauses(leaf, wanted & leaf.right, left & ~leaf.right, caution)
            ]
            if not scored or (top := max(scored, key=lambda option: option[0]))[0] <= 0:
                break
            clauses.append(top[1])
            left = left & ~self._holds(top[1])
        return min(lists, key=lambda clauses: self._cost(clauses, cells))

    def _clauses(
        self, leaf: Leaf, good: Cells, bad: Cells, caution: int
    ) -> Iterator[tuple[float, Clause]]:
        """Conjunctions that hold at the good cells and not at the bad, with what each gains."""
        from circuits.program.search.counting import common_ones  # It loads numba.

        tests, prices = self.features.tests, self.features.prices
        if not len(tests) or good.sum() <= self.worth * (1 + leaf.price):
            return
        beam: list[tuple[tuple[int, ...], Bits, Bits]] = [((), packed(good), packed(bad))]
        for _ in range(_MOST_TESTS):
            longer = []
            for chosen, goods, bads in beam:
                tick()
                won, lost = common_ones(tests, np.stack([goods, bads]))
                cost = self.worth * (prices + prices[list(chosen)].sum() + leaf.price + len(chosen))
                gains = won - caution * lost - cost
                best = int(gains.argmax())
                yield float(gains[best]), Clause((*chosen, best), leaf)
                # What is not yet pure is judged by its information gain, as in Quinlan's FOIL.
                before = np.log((ones(goods) + 1) / (ones(goods) + ones(bads) + 1))
                promise = won * (np.log((won + 1) / (won + lost + 1)) - before) - cost
                promise[(lost == 0) | (won - cost <= gains[best])] = 0
                for index in np.argpartition(-promise, min(_BEAM, len(promise) - 1))[
                    :_BEAM
                ].tolist():
                    if promise[index] > 0:
                        step = (*chosen, index), goods & tests[index], bads & tests[index]
                        longer.append((promise[index], step))
            beam = [step for _, step in sorted(longer, key=lambda pair: -pair[0])[:_BEAM]]

    def _pruned(self, clauses: list[Clause], cells: Cells) -> list[Clause]:
        """Without the lines and tests that later lines have made idle."""
        while True:
            shorter = [clauses]
            for index, clause in enumerate(clauses[:-1]):
                before, after = clauses[:index], clauses[index + 1 :]
                shorter.append([*before, *after])
                for test in clause.tests if len(clause.tests) > 1 else ():
                    rest = tuple(other for other in clause.tests if other != test)
                    shorter.append([*before, Clause(rest, clause.leaf), *after])
            if (best := min(shorter, key=lambda some: self._cost(some, cells))) is clauses:
                return clauses
            clauses = best

    def _plainer(self, clauses: list[Clause], cells: Cells) -> list[Clause]:
        """That two numbers are equal may stand for two plain tests, of which a line has one."""
        for index, clause in enumerate(clauses[:-1]):
            for old in clause.tests:
                if _equates_numbers(self.features.test(old)):
                    options = [clauses]
                    for new in range(min(old, _PLAIN)):  # They are in order of price.
                        tests = tuple(new if test == old else test for test in clauses[index].tests)
                        options.append([*clauses])
                        options[-1][index] = Clause(tests, clause.leaf)
                    clauses = min(options, key=lambda some: self._cost(some, cells))
        return clauses

    def _holds(self, clause: Clause) -> Cells:
        return np.asarray(self.features.unpacked(np.array(clause.tests, dtype=int)).all(0))

    def _right(self, clauses: Sequence[Clause]) -> Cells:
        right = clauses[-1].leaf.right
        for clause in reversed(clauses[:-1]):
            right = np.where(self._holds(clause), clause.leaf.right, right)
        return right

    def _price(self, clauses: Sequence[Clause]) -> float:
        tests = [test for clause in clauses for test in clause.tests]
        leaves = {clause.leaf.expr: clause.leaf.price for clause in clauses}
        return float(self.features.prices[tests].sum() + len(tests) / 2 + sum(leaves.values()))

    def _cost(self, clauses: Sequence[Clause], cells: Cells) -> float:
        return float((cells & ~self._right(clauses)).sum() + self.worth * self._price(clauses))

    def _written(self, clauses: Sequence[Clause]) -> Expr:
        written = clauses[-1].leaf.expr
        for clause in reversed(clauses[:-1]):
            condition, value = all_of(*map(self.features.test, clause.tests)), clause.leaf.expr
            if {value, written} == {TRUE, ~TRUE}:
                written = condition if value == TRUE else ~condition
            else:
                written = choose(condition, value, written)
        return written


def _equates_numbers(test: Expr) -> bool:
    sides = test.parts if is_op(test, "==", "!=") else ()
    return bool(sides) and all(s.type == NUMBER and not isinstance(s, Const) for s in sides)
