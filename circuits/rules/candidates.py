"""The rules worth trying, simplest first. Tokens and offsets are read off the attention itself."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import force, where
from circuits.force.nodes import Rule
from circuits.rules.finding import FITS, Finding
from circuits.rules.fitting import Attention, Candidate, Queries
from circuits.rules.queries import Kind
from circuits.where import Where

_SHORT_LIST, _LONGEST_ORDER, _LONGEST_SET = 3, 64, 16
_FAVOURED, _STRICTLY, _FEWEST_SEEN = 0.5, 0.95, 8


def candidates(
    head: Attention,
    rows: Queries,
    subsets: Sequence[Queries],
    kinds: Sequence[Kind],
    earlier: Sequence[Finding],
) -> list[Candidate]:
    """`subsets` of the queries may each have their own favourite tokens."""
    lists = dict.fromkeys(found for part in (rows, *subsets) for found in _short_lists(head, part))
    found = [
        Candidate(force.priority(*names), names_tokens=True, must_always_apply=len(names) > 1)
        for names in sorted(lists, key=len)
    ]
    found += map(Candidate, (force.SELF, force.PREVIOUS))
    order, complete = _favourites(head, rows, _FAVOURED, _LONGEST_ORDER)
    found += [Candidate(force.to(name), names_tokens=True) for name in order[:1]]
    found += [Candidate(rule) for rule in _matches(earlier)]
    found += [Candidate(force.SAME_TOKEN), Candidate(force.AFTER_SAME_TOKEN)]

    zones = [kind.queries for kind in kinds if kind.bounds and any(kind.bounds)]
    for keys in [*_symbol_sets(head, rows), *zones]:
        found += [Candidate(force.last(keys)), Candidate(force.first(keys))]
        found.append(Candidate(force.uniform(keys), spreads=True))
    found += map(Candidate, _by_position(head, rows))
    separators = [kind.bounds[0] for kind in kinds if kind.bounds and kind.bounds[0]]
    found += [Candidate(force.mirror(name)) for name in separators]
    found += [Candidate(rule, names_tokens=True) for rule in _by_size(head, zones)]
    strict, _ = _favourites(head, rows, _STRICTLY, _LONGEST_ORDER)
    if len(strict) > _SHORT_LIST:
        found.append(Candidate(force.preference(*strict), names_tokens=True))
    if len(order) > _SHORT_LIST or (len(order) > 1 and not complete):
        short = complete and len(order) <= _SHORT_LIST + 1
        found.append(Candidate(force.preference(*order), names_tokens=True, last_resort=not short))
    return list(dict.fromkeys(found))


def _mass_when_seen(head: Attention, rows: Queries) -> Float[Tensor, " name"]:
    _, mass, seen = head.by_token
    return mass[rows].sum(0) / seen[rows].sum(0).clamp(min=1)


def _favourites(head: Attention, rows: Queries, least: float, most: int) -> tuple[list[str], bool]:
    """The favourite token, the favourite where that is absent, and so on; and if that is all."""
    names, mass, seen = head.by_token
    mass, seen, chain = mass[rows], seen[rows], list[str]()
    while len(mass) and len(chain) < most:
        # A token seen on few queries can look favoured by chance.
        often = seen.sum(0) >= min(len(mass), _FEWEST_SEEN)
        share, best = (often * mass.sum(0) / seen.sum(0).clamp(min=1)).max(0)
        if share < least:
            break
        chain.append(names[best])
        mass, seen = mass[~seen[:, best]], seen[~seen[:, best]]
    return chain, not len(mass)


def _short_lists(head: Attention, rows: Queries) -> Iterator[tuple[str, ...]]:
    chain, complete = _favourites(head, rows, FITS, _SHORT_LIST)
    if chain:
        yield (chain[0],)
    if len(chain) > 1 and complete:
        yield tuple(chain)


def _symbol_sets(head: Attention, rows: Queries) -> Iterator[Where]:
    attracts = dict(zip(head.by_token[0], _mass_when_seen(head, rows).tolist(), strict=True))
    symbols = head.data.require_vocab().symbols
    shunned = [symbol for symbol in symbols if attracts.get(symbol, 0) < 0.01]
    liked = [symbol for symbol in symbols if attracts.get(symbol, 0) >= 0.01]
    yield where.symbol()
    if 0 < min(len(shunned), len(liked)) <= _LONGEST_SET:
        yield where.symbol(but=shunned) if len(shunned) < len(liked) else where.token(*liked)
    favourite = max(attracts, key=attracts.__getitem__)
    if attracts[favourite] >= _FAVOURED:
        yield where.token(favourite)


def _by_position(head: Attention, rows: Queries) -> Iterator[Rule]:
    """The offset and the position that get most attention."""
    inputs, queries = rows.nonzero().T
    weights, width = head.pattern[rows].flatten(), rows.shape[1]
    keys = torch.arange(width)
    yield force.offset(
        int((queries[:, None] - keys + width).flatten().bincount(weights).argmax()) - width
    )
    positions = (keys - head.data.first[inputs, None]).clamp(min=0)
    yield force.to(int(positions.flatten().bincount(weights).argmax()))


def _by_size(head: Attention, zones: Sequence[Where]) -> Iterator[Rule]:
    vocab = head.data.require_vocab()
    if len(vocab.symbols) > 2 and vocab.joiner is None:
        by = "number" if vocab.numeric else "symbol"
        for among in [where.symbol(), *zones]:
            for form in (force.largest, force.smallest, force.next_larger, force.next_smaller):
                yield form(among, by)


def _matches(earlier: Sequence[Finding]) -> Iterator[Rule]:
    """Compare one position's token with the token that an earlier head fetched to the other."""
    queries: dict[tuple[str, Rule], list[Where]] = {}
    for each in earlier:
        if each.rule and not each.even and each.rule not in (force.SELF, force.SAME_TOKEN):
            queries.setdefault((each.head, each.rule), []).append(each.queries)
    for (name, rule), places in queries.items():
        for side in ("key", "query"):
            yield force.match(name, rule, side, reduce(or_, places))
