"""What the inputs show about their tokens: which occur, which divide them, and their order."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from operator import and_, or_

import torch

from circuits.program.interpreter import as_number
from circuits.program.language import number, pick, rank, seen
from circuits.program.sample import Sample
from circuits.program.syntax import POSITION, TOKEN, TRUE, Expr, key

FEW = 32  # tokens, for each to be tried by name
_NEARLY_ALL = 0.95
_MOST_SEPARATORS, _LONGEST_ORDER = 3, 250


class Alphabet:
    def __init__(self, sample: Sample) -> None:
        self.sample, names = sample, sample.vocab.tokens
        data = sample.data
        counts = torch.zeros(len(data), len(names), dtype=torch.float32).scatter_add(
            1, data.tokens, data.unpadded.float()
        )
        self.tokens = [names[i] for i in counts.sum(0).nonzero()[:, 0].tolist()]
        starts = data.tokens[:, 0]
        self.start = names[starts[0]] if (starts == starts[0]).all() else None
        once = [names[i] for i in ((counts == 1).float().mean(0) >= _NEARLY_ALL).nonzero()[:, 0]]
        once = [name for name in once if name != self.start]
        if len(once) > _MOST_SEPARATORS:  # Then the inputs are permutations.
            once = [name for name in once if name not in sample.vocab.symbols][:_MOST_SEPARATORS]
        self.separators = sorted(
            once, key=lambda name: float(data.holds([name]).nonzero()[:, 1].float().mean())
        )
        """Tokens that stand exactly once in an input, in the order that they come."""
        self.special = [n for n in self.tokens if n not in sample.vocab.symbols or n in once]
        self.symbols = [name for name in self.tokens if name not in self.special]
        self.named = self.tokens if len(self.symbols) <= FEW else self.special
        """The tokens that are few enough to try one by one."""
        self.fixed_length = len(data.lengths.unique()) == 1

    def after(self, separator: str) -> Expr:
        return seen(key(TOKEN).eq(separator))

    def place_of(self, separator: str) -> Expr:
        return pick(POSITION, key(TOKEN).eq(separator))

    @property
    def plain_key(self) -> Expr:
        return ~key(TOKEN).among(*self.special) if self.special else TRUE

    @cached_property
    def query_kinds(self) -> list[Expr]:
        """Each special token, and the symbols between separators: a head may tell them apart."""
        marks = [name for name in self.special if name != self.start]
        kinds = []
        for index in range(len(self.separators) + 1):
            before = [self.after(name) for name in self.separators[max(0, index - 1) : index]]
            ahead = [~self.after(name) for name in self.separators[index : index + 1]]
            others = [name for name in marks if name not in self.separators[index:]]
            plain = [~TOKEN.among(*others)] if others else []
            kinds.append(reduce(and_, before + ahead + plain, TRUE))
        return kinds + [TOKEN.eq(name) for name in marks]

    @cached_property
    def sizes(self) -> list[Expr]:
        """Ways to order the symbols: as numbers, by id, or as the model's answers follow them."""
        if len(self.symbols) < 4:
            return []
        if not any(math.isnan(as_number(name)) for name in self.symbols):
            order, found = sorted(self.symbols, key=as_number), [number(TOKEN)]
        else:
            order = [name for name in self.sample.vocab.symbols if name not in self.special]
            found = [rank(TOKEN, order)] if len(order) <= _LONGEST_ORDER else []
        learned = self._order_of_answers(order)
        return [rank(TOKEN, learned), *found] if learned else found

    def _order_of_answers(self, usual: Sequence[str]) -> list[str]:
        """An order in which each answer comes after its token, if the usual one is not that."""
        sample, size = self.sample, len(self.sample.codes.values)
        pairs = sample.data.tokens[sample.scored] * size + sample.answers[sample.scored].long()
        if len(usual) > _LONGEST_ORDER:
            return []
        ids = torch.tensor(sample.vocab.ids(usual))
        follows = pairs.bincount(minlength=size * size).view(size, size)[ids][:, ids].double()
        total = float(follows.fill_diagonal_(0).sum())
        if max(follows.triu().sum(), follows.tril().sum()) >= _NEARLY_ALL * total:
            return []
        left, order = torch.ones(len(ids), dtype=torch.bool), []
        for _ in usual:  # Next comes what follows the others least.
            order.append(int(follows[left].sum(0).where(left, torch.inf).argmin()))
            left[order[-1]] = False
        if follows[order][:, order].triu().sum() < _NEARLY_ALL * total:
            return []
        return [usual[i] for i in order]


def any_of(conditions: Sequence[Expr]) -> Expr:
    return reduce(or_, conditions)
