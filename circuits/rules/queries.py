"""Kinds of query. A head often does one thing before a separator, and another at and after it."""

from dataclasses import dataclass
from functools import lru_cache

import torch

from circuits import where
from circuits.data import Data
from circuits.language import places
from circuits.rules.alphabet import Alphabet
from circuits.where import Where

_SHORT_REPLY = 3


@dataclass(frozen=True)
class Kind:
    """One special token, or the symbols between two separators, or the one answer position."""

    queries: Where
    separators: tuple[str, ...] = ()
    """Symbols that serve as separators, and so are not among these queries."""
    bounds: tuple[str | None, str | None] | None = None
    """For symbols: the separators that they follow and precede."""
    extra: Where | None = None

    @classmethod
    def zone(
        cls, after: str | None, before: str | None, separators: tuple[str, ...] = ()
    ) -> "Kind":
        return cls(_between(where.symbol(separators), after, before), separators, (after, before))

    def within(self, extra: Where, data: Data) -> "Kind":
        """Only those that also meet a condition, which is not mentioned if all do."""
        if not (self.queries & ~extra).mask(data).any():
            return self
        return Kind(self.queries & extra, self.separators, self.bounds, extra)

    def holding(self, group: list[str], symbols: tuple[str, ...]) -> Where:
        """Those that hold one of these symbols, in the fewest words."""
        assert self.bounds is not None
        others = [symbol for symbol in symbols if symbol not in group]
        tokens = where.symbol(but=others) if len(others) < len(group) else where.token(*group)
        queries = _between(tokens, *self.bounds)
        return queries if self.extra is None else queries & self.extra


def _between(among: Where, after: str | None, before: str | None) -> Where:
    if (but := places.left_out(among.expr)) is not None:
        # A symbol that separates occurs once, so neither side of it holds it.
        among = where.symbol(but=[str(name) for name in but if name not in (after, before)])
    among = among if before is None else where.before(before, among)
    return among if after is None else where.after(after, among)


@lru_cache(maxsize=1)
def layout(alphabet: Alphabet) -> list[Kind]:
    """Every kind, in the order of the input, leaving out a start token that is always there."""
    data = alphabet.data
    marks = sorted(
        (n for n in alphabet.special if alphabet.place[n] > 0), key=alphabet.place.__getitem__
    )
    separators = tuple(name for name in alphabet.special if name in data.require_vocab().symbols)
    plain = where.symbol(separators)
    names = [
        name
        for name in filter(alphabet.divides, marks)
        if all(side(name, plain).mask(data).any() for side in (where.before, where.after))
    ]
    zones = [
        Kind.zone(*ends, separators) for ends in zip([None, *names], [*names, None], strict=True)
    ]
    kinds = [*zones, *(Kind(where.token(name)) for name in marks)]
    means = {kind: _mean_position(kind, data) for kind in kinds}
    return sorted((kind for kind in kinds if means[kind] < torch.inf), key=means.__getitem__)


def _mean_position(kind: Kind, data: Data) -> float:
    mask = kind.queries.mask(data)
    return float(data.positions.expand_as(mask)[mask].double().mean()) if mask.any() else torch.inf


def _by_position(kind: Kind, data: Data) -> list[Kind]:
    """Each step of a short reply of fixed length, such as a number's digits, is its own kind."""
    mask = kind.queries.mask(data)
    positions = data.positions.expand_as(mask)[mask].unique().tolist()
    fixed = len(positions) * len(data) == int(mask.sum())
    if kind.bounds and any(kind.bounds) and fixed and len(positions) <= _SHORT_REPLY:
        return [Kind(where.position(position)) for position in positions]
    return [kind]


def reaching_answers(kinds: list[Kind], data: Data, last_layer: bool) -> list[Kind]:
    """The kinds to fit rules on. In the last layer, only answered positions reach an answer."""
    answers = where.ANSWER
    if data.per_position:
        kinds = [step for kind in kinds for step in _by_position(kind, data)]
        kept = [kind.within(answers, data) for kind in kinds] if last_layer else kinds
        return [kind for kind in kept if kind.queries.mask(data).any()] or [Kind(answers)]

    final = where.token(data.require_vocab().tokens[int(data.tokens[answers.mask(data)][0])])
    at_answer = Kind(final if final.mask(data).equal(answers.mask(data)) else answers)
    earlier = [] if last_layer else [kind.within(~answers, data) for kind in kinds]
    return [*(kind for kind in earlier if kind.queries.mask(data).any()), at_answer]
