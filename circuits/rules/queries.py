"""Kinds of query. A head often does one thing before a separator, and another at and after it."""

from dataclasses import dataclass

import torch

from circuits import where
from circuits.data import Data
from circuits.language.conditions import Symbols
from circuits.where import Where

_NEARLY_ALL, _SHORT_REPLY = 0.9, 3
_FEWEST_TO_TELL = 10  # inputs, to take a symbol for a separator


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
    if isinstance(among, Symbols):
        # A symbol that separates occurs once, so neither side of it holds it.
        among = where.symbol(but=[name for name in among.but if name not in (after, before)])
    among = among if before is None else where.before(before, among)
    return among if after is None else where.after(after, among)


def layout(data: Data) -> list[Kind]:
    """Every kind, in the order of the input, leaving out a start token that is always there."""
    vocab, tokens, real = data.require_vocab(), data.tokens, data.unpadded
    inner = real & (data.positions > 0)
    symbols, marks, dividers = set(vocab.symbols), [], []
    for token in tokens[inner].unique().tolist():
        name, here = vocab.tokens[token], (tokens == token) & real
        counts = here.sum(1)
        in_nearly_all = (counts > 0).double().mean() >= _NEARLY_ALL
        serves = in_nearly_all and counts.max() == 1 and len(data) >= _FEWEST_TO_TELL
        if name in symbols and not serves:
            continue
        place = float(data.positions.expand_as(tokens)[here].double().mean())
        marks.append((place, name))
        if in_nearly_all and counts.max() <= 2:
            dividers.append((place, name))

    separators = tuple(name for _, name in marks if name in symbols)
    plain = where.symbol(separators)
    names = [
        name
        for _, name in sorted(dividers)
        if all(side(name, plain).mask(data).any() for side in (where.before, where.after))
    ]
    zones = [
        Kind.zone(*ends, separators) for ends in zip([None, *names], [*names, None], strict=True)
    ]
    kinds = [*zones, *(Kind(where.token(name)) for _, name in marks)]
    places = {kind: _mean_position(kind, data) for kind in kinds}
    return sorted((kind for kind in kinds if places[kind] < torch.inf), key=places.__getitem__)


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
        kinds = [each for kind in kinds for each in _by_position(kind, data)]
        kept = [kind.within(answers, data) for kind in kinds] if last_layer else kinds
        return [kind for kind in kept if kind.queries.mask(data).any()] or [Kind(answers)]

    final = where.token(data.require_vocab().tokens[int(data.tokens[answers.mask(data)][0])])
    at_answer = Kind(final if final.mask(data).equal(answers.mask(data)) else answers)
    earlier = [] if last_layer else [kind.within(~answers, data) for kind in kinds]
    return [*(kind for kind in earlier if kind.queries.mask(data).any()), at_answer]
