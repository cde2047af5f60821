"""What some inputs show about their tokens: which occur, which divide them, and their order."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch

from circuits.data import Data
from circuits.language.expr import TRUE, Expr, key
from circuits.language.functions import as_number, number, rank
from circuits.language.gathers import pick, seen
from circuits.language.inputs import POSITION, TOKEN

FEW = 32  # symbols, for each to be tried by name
LONGEST_ORDER = 250
_NEARLY_ALL, _FEWEST_INPUTS = 0.9, 10
_MOST_SEPARATORS = 3


class Alphabet:
    def __init__(self, data: Data) -> None:
        self.data, vocab = data, data.require_vocab()
        ids, index = data.tokens.masked_fill(~data.unpadded, -1).unique(return_inverse=True)
        counts = index.new_zeros(len(data), len(ids)).scatter_add(1, index, torch.ones_like(index))
        places = torch.zeros(len(ids), dtype=torch.float64).index_add(
            0, index.flatten(), data.positions.expand_as(index).flatten().double()
        )
        columns = {vocab.tokens[i]: column for column, i in enumerate(ids.tolist()) if i >= 0}
        self.tokens = list(columns)
        self.counts = {name: counts[:, column] for name, column in columns.items()}
        """How often each token stands in each input."""
        self.place = {name: float(places[c] / counts[:, c].sum()) for name, c in columns.items()}
        """Each token's mean position."""

        starts = data.tokens.gather(1, data.first[:, None]).unique()
        self.start = vocab.tokens[int(starts[0])] if len(starts) == 1 else None
        plain = set(vocab.symbols)
        once = [name for name in self.tokens if name != self.start and self._once(name, plain)]
        if len(once) > _MOST_SEPARATORS:  # Then the inputs are permutations of their symbols.
            once = [name for name in once if name not in plain][:_MOST_SEPARATORS]
        self.separators = sorted(once, key=self.place.__getitem__)
        """The tokens that stand once in nearly every input, in the order that they come."""
        self.special = [name for name in self.tokens if name not in plain or name in once]
        self.symbols = [name for name in self.tokens if name not in self.special]
        self.named = self.tokens if len(self.symbols) <= FEW else self.special
        """The tokens that are few enough to try one by one."""
        stands = (data.positions.expand_as(index)[index == columns[s]] for s in self.separators)
        steady = [len(positions.unique()) == 1 for positions in stands]
        # Where nearly every position is answered, each beginning is an input of its own length.
        running = bool((data.answer_positions.sum(1) >= _NEARLY_ALL * (data.lengths - 1)).all())
        one_length = len(data.lengths.unique()) == 1 and not (running and data.per_position)
        self.fixed_layout = one_length or (bool(steady) and all(steady))
        """Whether a position has the same role in every input."""

    def _once(self, name: str, symbols: set[str]) -> bool:
        """A symbol must never stand twice, and in enough inputs for that to be no accident."""
        counts = self.counts[name]
        if name in symbols and (counts.max() > 1 or len(counts) < _FEWEST_INPUTS):
            return False
        return float((counts == 1).double().mean()) >= _NEARLY_ALL

    def divides(self, name: str) -> bool:
        """Whether a special token stands in nearly every input, and at most twice."""
        counts = self.counts[name]
        return float((counts > 0).double().mean()) >= _NEARLY_ALL and int(counts.max()) <= 2

    @property
    def plain_key(self) -> Expr:
        return ~key(TOKEN).among(*self.special) if self.special else TRUE

    @cached_property
    def order(self) -> Sequence[str]:
        """The symbols in their usual order: as numbers if they all are, or else by id."""
        if self._numeric:
            return sorted(self.symbols, key=as_number)
        special = set(self.special)
        return [name for name in self.data.require_vocab().symbols if name not in special]

    @cached_property
    def sizes(self) -> list[Expr]:
        """The symbols as numbers: those that spell one by that, and the others by their order."""
        words = [name for name in self.order if math.isnan(as_number(name)) and name in self.counts]
        spelt = [number(TOKEN)] if len(self.symbols) - len(words) > 1 else []
        return spelt + ([rank(TOKEN, words)] if 2 < len(words) <= LONGEST_ORDER else [])

    @property
    def _numeric(self) -> bool:
        return not any(math.isnan(as_number(name)) for name in self.symbols)


def after(separator: str) -> Expr:
    return seen(key(TOKEN).eq(separator))


def place_of(separator: str) -> Expr:
    return pick(POSITION, key(TOKEN).eq(separator))
