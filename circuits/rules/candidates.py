"""The named rules worth trying, simplest first. Tokens and offsets are read off the attention."""

from collections.abc import Iterator, Sequence

import torch

from circuits import force, where
from circuits.force import Rule
from circuits.rules.alphabet import Alphabet
from circuits.rules.finding import FITS
from circuits.rules.fitting import ALL, FEWEST_SEEN, Candidate, Observed, Some, is_favourite
from circuits.rules.queries import layout
from circuits.where import Where

_SHORT_LIST, _LONGEST_ORDER, _LONGEST_SET = 3, 64, 16
_FAVOURED, _STRICTLY = 0.5, 0.95
_SHUNNED = 0.01  # of the attention, from the queries that see a symbol


def candidates(
    head: Observed, alphabet: Alphabet, subsets: Sequence[Some], matches: Sequence[Rule]
) -> list[Candidate]:
    lists = dict.fromkeys(names for some in (ALL, *subsets) for names in _short_lists(head, some))
    tried = [_priority(names) for names in sorted(lists, key=len)]
    tried += map(Candidate, (force.SELF, force.PREVIOUS))
    order, complete = _favourites(head, ALL, _FAVOURED, _LONGEST_ORDER)
    tried += [Candidate(force.to(name), names_tokens=True) for name in order[:1]]
    tried += map(Candidate, (*matches, force.SAME_TOKEN, force.AFTER_SAME_TOKEN))

    bounded = [kind for kind in layout(alphabet) if kind.bounds and any(kind.bounds)]
    zones = [kind.queries for kind in bounded]
    for keys in [*_symbol_sets(head), *zones]:
        tried += [Candidate(force.last(keys)), Candidate(force.first(keys))]
        tried.append(Candidate(force.uniform(keys), spreads=True))
    tried += map(Candidate, _by_position(head))
    separators = [kind.bounds[0] for kind in bounded if kind.bounds and kind.bounds[0]]
    tried += [Candidate(force.mirror(name)) for name in separators]
    tried += [Candidate(rule, names_tokens=True) for rule in _by_size(head, zones)]
    strict, _ = _favourites(head, ALL, _STRICTLY, _LONGEST_ORDER)
    if len(strict) > _SHORT_LIST:
        tried.append(_preference(strict, last_resort=False))
    if len(order) > _SHORT_LIST or (len(order) > 1 and not complete):
        tried.append(_preference(order, last_resort=not complete or len(order) > _SHORT_LIST + 1))
    return list(dict.fromkeys(tried))


def _priority(names: tuple[str, ...]) -> Candidate:
    rule, ranks = force.priority(*names), names if len(names) > 1 else ()
    return Candidate(rule, names_tokens=True, must_always_apply=bool(ranks), ranks=ranks)


def _preference(order: Sequence[str], last_resort: bool) -> Candidate:
    rule, ranks = force.preference(*order), tuple(order)
    return Candidate(
        rule, names_tokens=True, must_be_firm=True, last_resort=last_resort, ranks=ranks
    )


def _favourites(head: Observed, some: Some, least: float, most: int) -> tuple[list[str], bool]:
    """The favourite token, the favourite where that is absent, and so on; and if that is all."""
    names, mass, seen = head.by_token
    mass, seen, chain = mass[some], seen[some], list[str]()
    while len(mass) and len(chain) < most:
        # A token seen on few queries can look favoured by chance.
        often = seen.sum(0) >= min(len(mass), FEWEST_SEEN)
        share, best = (often * mass.sum(0) / seen.sum(0).clamp(min=1)).max(0)
        if share < least or (chain and not is_favourite(int(best), mass[seen[:, best]])):
            break
        chain.append(names[best])
        mass, seen = mass[~seen[:, best]], seen[~seen[:, best]]
    return chain, not len(mass)


def _short_lists(head: Observed, some: Some) -> Iterator[tuple[str, ...]]:
    chain, complete = _favourites(head, some, FITS, _SHORT_LIST)
    if chain:
        yield (chain[0],)
    if len(chain) > 1 and complete:
        yield tuple(chain)


def _symbol_sets(head: Observed) -> Iterator[Where]:
    names, mass, seen = head.by_token
    attracts = dict(zip(names, (mass.sum(0) / seen.sum(0).clamp(min=1)).tolist(), strict=True))
    symbols = head.values.data.require_vocab().symbols
    shunned = [symbol for symbol in symbols if attracts.get(symbol, 0) < _SHUNNED]
    liked = [symbol for symbol in symbols if attracts.get(symbol, 0) >= _SHUNNED]
    yield where.symbol()
    if 0 < min(len(shunned), len(liked)) <= _LONGEST_SET:
        yield where.symbol(but=shunned) if len(shunned) < len(liked) else where.token(*liked)
    favourite = max(attracts, key=attracts.__getitem__)
    if attracts[favourite] >= _FAVOURED:
        yield where.token(favourite)


def _by_position(head: Observed) -> Iterator[Rule]:
    """The offset and the position that get most attention."""
    weights, width = head.pattern.flatten(), head.pattern.shape[1]
    keys = torch.arange(width)
    offsets = head.cells.columns[:, None] - keys + width
    yield force.offset(int(offsets.flatten().bincount(weights).argmax()) - width)
    positions = (keys - head.values.data.first[head.cells.rows, None]).clamp(min=0)
    yield force.to(int(positions.flatten().bincount(weights).argmax()))


def _by_size(head: Observed, zones: Sequence[Where]) -> Iterator[Rule]:
    vocab = head.values.data.require_vocab()
    if len(vocab.symbols) > 2 and vocab.joiner is None:
        by = "number" if vocab.numeric else "symbol"
        for among in [where.symbol(), *zones]:
            for form in (force.largest, force.smallest, force.next_larger, force.next_smaller):
                yield form(among, by)
