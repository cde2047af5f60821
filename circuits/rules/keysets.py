"""The few keys that hold most of a head's attention, in whatever shares."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, combinations_with_replacement

from circuits import where
from circuits.language import patterns
from circuits.language.attention import Seen, Weights
from circuits.language.expr import Const, Expr, key, plus
from circuits.language.functions import as_number
from circuits.language.inputs import POSITION, TOKEN
from circuits.rules.alphabet import Alphabet, place_of
from circuits.rules.finding import FITS
from circuits.rules.fitting import Observed
from circuits.rules.queries import layout

_MOST_TESTS, _MOST_QUERIES = 4, 600
_NEARLY_ALL = 0.9  # of the attention; once the keys hold that, a further test needs a clear gain
_SOME_GAIN, _CLEAR_GAIN = 0.02, 0.05  # of the attention, beyond an even share of what is left
Index = Callable[[int], Expr]
"""A family of positions, such as `i + shift`, as a function of the shift."""


class KeySets:
    """Finds tests on a key, such as `j == 11 - i`, of which the attended keys pass at least one."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.markers = [key(TOKEN).eq(name) for name in alphabet.special]
        self.kinds, self.indices = list(_kinds(alphabet)), list(_indices(alphabet))

    def tests(self, head: Observed) -> list[Expr]:
        """Given in the order of their keys; none if no keys stand out."""
        head = head.some(_MOST_QUERIES)
        names, mass, _ = head.by_token
        share, favourite = mass.mean(0).max(0)
        if share >= _NEARLY_ALL and (test := key(TOKEN).eq(names[favourite])) not in self.markers:
            return [test]

        def merit(option: tuple[list[Expr], Seen]) -> tuple[bool, int]:
            _, keys = option
            return float((head.pattern * keys).sum(1).mean()) >= FITS, -int(keys.sum())

        # A wide kind can gain more at first than any one of the few positions that it contains.
        options = [self._greedily(head, self.markers + kinds) for kinds in ([], self.kinds)]
        tests, _ = max(options, key=merit)
        # A head that moves between special tokens alone does all its work by their shares.
        return [] if set(tests) <= set(self.markers) else tests

    def _greedily(self, head: Observed, kinds: list[Expr]) -> tuple[list[Expr], Seen]:
        """Tests from among these kinds and the indices, and the keys that pass one."""
        left, places = head.visible, dict[Expr, float]()
        for _ in range(_MOST_TESTS):
            attention = head.pattern * left
            even = left * attention.sum(1, keepdim=True) / left.sum(1, keepdim=True).clamp(min=1)
            excess = attention - even
            options = kinds + [_best_shift(head, index, excess) for index in self.indices]
            keys: dict[Expr, Seen] = {
                test: head.values.pairs(test, head.cells) & left for test in options
            }
            gains = {test: float((excess * keys[test]).sum(1).mean()) for test in keys}
            best = max(gains, key=gains.__getitem__)
            enough = 1 - attention.sum(1).mean() >= _NEARLY_ALL
            if gains[best] < (_CLEAR_GAIN if enough else _SOME_GAIN):
                break
            places[best] = float(keys[best].nonzero()[:, 1].double().mean())
            left = left & ~keys[best]
        return sorted(places, key=places.__getitem__), head.visible & ~left


def _indices(alphabet: Alphabet) -> Iterator[Index]:
    """Fixed, offset and mirrored; and the same from the separators whose place varies."""
    yield Const
    yield partial(plus, POSITION)
    yield lambda shift: shift - POSITION
    data = alphabet.data
    positions = data.positions.expand_as(data.tokens)
    moving = [name for name in alphabet.separators if len(positions[data.holds(name)].unique()) > 1]
    marks = [place_of(name) for name in moving]
    anchors = [*marks, *(POSITION - mark for mark in marks)]
    anchors += [POSITION - later + mark for mark, later in combinations(marks, 2)]
    for mark, later in combinations_with_replacement(marks, 2):
        anchors.append((2 * mark if mark == later else mark + later) - POSITION)
    yield from (partial(plus, anchor) for anchor in anchors)


def _best_shift(head: Observed, index: Index, excess: Weights) -> Expr:
    shifts = head.values.pairs(key(POSITION) - index(0), head.cells).expand_as(excess)
    known = ~shifts.isnan()
    reach = 3 * excess.shape[1]  # No shift is further from 0.
    totals = (shifts[known].long() + reach).bincount(excess[known], minlength=1)
    return key(POSITION).eq(index(int(totals.argmax()) - reach))


def _kinds(alphabet: Alphabet) -> Iterator[Expr]:
    """Kinds of token that the inputs mark out. A free list of symbols would fit too easily."""
    yield from (key(kind.queries) for kind in layout(alphabet) if kind.bounds)
    numbers = [name for name in alphabet.symbols if not math.isnan(as_number(name))]
    others = [name for name in alphabet.symbols if math.isnan(as_number(name))]
    if numbers and others:
        separators = [
            name for name in alphabet.special if name in alphabet.data.require_vocab().symbols
        ]
        for names, rest in ((numbers, others), (others, numbers)):
            shorter = len(rest) + len(separators) < len(names)
            yield key(where.symbol(but=[*rest, *separators]) if shorter else where.token(*names))
    yield patterns.SAME_TOKEN.where
