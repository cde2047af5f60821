"""The variables that each head could be computing, from how it attends and what its value reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.model.sites import heads
from circuits.program.interpreter import Cells
from circuits.program.language import choose, commonest, count, rarest, seen
from circuits.program.sample import Sample
from circuits.program.search import selectors
from circuits.program.search.alphabet import Alphabet, any_of
from circuits.program.search.clock import Clock
from circuits.program.search.pool import (
    Offer,
    Pool,
    alike,
    conditions,
    cost,
    of_type,
    size,
    with_differences,
)
from circuits.program.search.selectors import Fit, Queries
from circuits.program.syntax import NAME, TOKEN, TRUE, TRUTH, Expr, Gather, Keys, Op, key
from circuits.program.variables import Attention

_QUERIES, _FEWEST_QUERIES, _KEYS = 600, 10, 4000
_SHARP = 0.9  # overlap with one key, above which a head is not also taken to count
_ALIKE = 1.0  # surcharges, for a head to be said to pick from two kinds of query
_PASSED_ON = {NAME: 6, TRUTH: 24}  # variables that later layers may read
_MOST_CONDITIONS, _MOST_READ, _EXPLAINS, _EXACT = 600, 3, 0.05, 0.9999


def offers(sample: Sample, needed: Sequence[str], alphabet: Alphabet, clock: Clock) -> Pool:
    """From every head of the layers that have a needed one, since those may share its work."""
    pool: Pool = {}
    earlier: Pool = {TOKEN: Offer(0.0)}
    for layer in range(sample.model.cfg.n_layers):
        here = heads(sample.model, layer)
        if not set(here) & set(needed) or not clock.has_time():
            continue
        found = _Layer(sample, here, earlier, alphabet).offers(needed, clock)
        pool |= {expr: offer for expr, offer in found.items() if expr not in pool}
        for expr, offer in found.items():
            guarded = _guarded(expr, offer)
            price = offer.surcharge - (size(guarded) - size(expr)) / 4  # The guard is free.
            earlier.setdefault(guarded, replace(offer, surcharge=price))
            pool.setdefault(guarded, replace(offer, surcharge=offer.surcharge + 1))
    return pool


def _guarded(expr: Expr, offer: Offer) -> Expr:
    """A later head reads a pick at every key, so it must be None where its head does not pick."""
    rules = list(offer.attention.values())
    if expr.type != NAME or rules[0].queries == TRUE:
        return expr
    return choose(rules[0].queries, expr, None)


def _unusual(expr: Gather) -> float:
    """Where both would do, `seen` reads better than a count, and a picked name than a condition."""
    if expr.how == "pick":
        return 0.0 if expr.type == NAME else 2.0
    return 0.25 if expr.how == "count" else 0.0


class _Layer:
    def __init__(
        self, sample: Sample, names: Sequence[str], earlier: Pool, alphabet: Alphabet
    ) -> None:
        self.sample, self.heads, self.alphabet, self.earlier = sample, names, alphabet, earlier
        ranked = sorted(earlier, key=lambda each: cost(each, earlier))
        self.readable = [e for t, most in _PASSED_ON.items() for e in of_type(ranked, t)[:most]]
        self.reader = _Reader(sample, earlier, alphabet)
        live = sample.live(names[0]) & ((sample.data.positions > 0) | sample.scored)
        self.kinds = {kind: live & sample.values(kind) for kind in alphabet.query_kinds}
        self.kinds = {k: cells for k, cells in self.kinds.items() if cells.sum() >= _FEWEST_QUERIES}
        self.found: dict[Gather, list[tuple[float, Attention]]] = {}

    def offers(self, needed: Sequence[str], clock: Clock) -> Pool:
        sample = self.sample
        patterns = sample.read(*(f"{head}.pattern" for head in self.heads))
        values = sample.read(*(f"{head}.v" for head in self.heads))
        reads = [self.reader.reads(each) for each in values]
        tests = selectors.tests(self.readable, self.alphabet)
        for kind, mask in clock.while_time(self.kinds.items()):
            queries = Queries(sample, _some(mask, _QUERIES), tests, self.earlier, self.alphabet)
            for head, pattern, its in clock.while_time(
                zip(self.heads, patterns, reads, strict=True)
            ):
                fits = queries.fits(pattern[queries.cells].float())
                for expr, keys, overlap in self._variables(fits, its, queries):
                    surcharge = 2 * (1 - overlap) + (head not in needed) + _unusual(expr)
                    self.found.setdefault(expr, []).append((surcharge, Attention(head, keys, kind)))
        return with_differences({expr: self._offer(expr) for expr in self.found})

    def _variables(
        self, fits: Sequence[Fit], reads: Sequence[Expr], queries: Queries
    ) -> Iterator[tuple[Any, Keys, float]]:
        tokens = self.sample.data.tokens[queries.cells.rows]
        spread = {Keys(): fits[0].overlap / 2}
        for fit in fits:
            single = (fit.chosen.sum(1) <= 1).float().mean() >= 0.95
            if single or _agree(tokens, fit.chosen):
                asked = reads[:_MOST_READ] if single else []
                for value in [*of_type(self.readable, NAME), *asked]:
                    if value not in map(TOKEN.eq, self.alphabet.named):
                        yield Gather("pick", fit.keys, value), fit.keys, fit.overlap
            if not single and fit.keys.order == "all" and fit.overlap >= fits[0].overlap - 0.2:
                spread[fit.keys] = fit.overlap
            if fit is fits[0] and single and fit.overlap >= _SHARP and fit.keys.by is None:
                spread = {}
            if fit.keys.order == "all" and fit.keys.where != TRUE:
                yield seen(fit.keys.where), fit.keys, fit.overlap / 2
                yield count(fit.keys.where), fit.keys, fit.overlap / 2
        for keys, overlap in spread.items():
            for each in reads:
                where = keys.where & _at_key(each)
                yield from ((gather(where), keys, overlap) for gather in (count, seen))
            if len(self.alphabet.symbols) > 2:
                plain = keys.where & self.alphabet.plain_key
                yield from ((gather(TOKEN, plain), keys, overlap) for gather in (commonest, rarest))

    def _offer(self, expr: Gather) -> Offer:
        """A head picks from the kinds of query where it was seen to, and counts from all."""
        ranked = sorted(self.found[expr], key=lambda each: each[0])
        offer = Offer(ranked[0][0])
        for _, rule in ranked:
            own = [(price, r.queries) for price, r in self.found[expr] if r.head == rule.head]
            least = min(price for price, _ in own)
            its = dict.fromkeys(kind for price, kind in own if price <= least + _ALIKE)
            everywhere = expr.how != "pick" or len(its) == len(self.kinds)
            queries = TRUE if everywhere else any_of(list(its))
            offer.attention.setdefault(rule.head, replace(rule, queries=queries))
        return offer


class _Reader:
    """Finds the conditions on a position that a head's value encodes."""

    def __init__(self, sample: Sample, earlier: Pool, alphabet: Alphabet) -> None:
        self.cells, self.alphabet = _some(sample.data.unpadded, _KEYS), alphabet
        asked = conditions(list(earlier), sample, sample.data.unpadded, alphabet)
        ranked = sorted(asked, key=lambda each: cost(each, earlier))[:_MOST_CONDITIONS]
        self.conditions = [its[0] for its in alike(ranked, lambda e: sample.values(e)[self.cells])]
        columns = [sample.values(each)[self.cells] for each in self.conditions]
        self.columns = torch.stack(columns, 1).double()
        self.tokens = sample.data.tokens[self.cells]
        self.layered = len(earlier) > 1

    def reads(self, values: Float[Tensor, "n pos d"]) -> list[Expr]:
        """A value that is exactly one condition reads that alone; any other, each token too."""
        value = values[self.cells].double()
        value = value - value.mean(0)
        by_token = [TOKEN.eq(name) for name in self.alphabet.named if name != self.alphabet.start]
        found: list[Expr] = []
        left = self._beyond_token(value)
        for _ in range(_MOST_READ):
            condition, column = self._best(value, left)
            if _explained(column[:, None] - column.mean(), value) >= _EXACT:
                return [condition, ~condition]
            rest = self._beyond_token(column[:, None])
            if not self.layered or _explained(rest, left) < _EXPLAINS or condition in found:
                break
            found += [condition, ~condition]
            left = left - rest @ (rest.T @ left) / rest.square().sum()
        return found + by_token

    def _best(self, value: Tensor, left: Tensor) -> tuple[Expr, Tensor]:
        """The condition, or pair of them, that best explains the value and what is left of it."""

        def merit(columns: Tensor) -> Tensor:
            whole = _explained(columns - columns.mean(0), value)
            if not self.layered:
                return whole
            return whole + 2 * _explained(self._beyond_token(columns), left)

        merits = merit(self.columns).round(decimals=6)
        best = int(merits.argmax())
        winner, most = (self.conditions[best], self.columns[:, best]), float(merits[best])
        tokens = [i for i, each in enumerate(self.conditions[:16]) if each.parts[:1] == (TOKEN,)]
        starts = [*merits.argsort(descending=True, stable=True)[:4].tolist(), *tokens]
        for start in starts if self.layered else ():
            both = self.columns * self.columns[:, start, None]
            merits = merit(both).round(decimals=6)
            if merits[other := int(merits.argmax())] > most + _EXPLAINS:
                winner = self.conditions[start] & self.conditions[other], both[:, other]
                most = float(merits[other]) - _EXPLAINS + 1e-4
        return winner

    def _beyond_token(self, x: Float[Tensor, "cell d"]) -> Float[Tensor, "cell d"]:
        sizes = self.tokens.bincount().clamp(min=1)
        means = x.new_zeros(len(sizes), x.shape[1]).index_add(0, self.tokens, x) / sizes[:, None]
        return x - means[self.tokens]


def _explained(columns: Float[Tensor, "cell c"], x: Float[Tensor, "cell d"]) -> Float[Tensor, " c"]:
    """The share of the variance of `x` that each centred column explains."""
    sizes = columns.square().sum(0)
    shares = (columns.T @ x).square().sum(1) / sizes / x.square().sum()
    return shares.nan_to_num().where(sizes > 1e-6, 0)


def _at_key(condition: Expr) -> Expr:
    """With `key` around the token alone, a count of it prints as `tokens.count`."""
    if isinstance(condition, Op) and condition.op in ("==", "!="):
        left, right = condition.args
        if left == TOKEN and not right.parts:
            return Op(condition.op, (key(TOKEN), right))
    return key(condition)


def _agree(tokens: Tensor, chosen: Bool[Tensor, "cell key"]) -> bool:
    """Whether the chosen keys nearly always hold one token, and that is not always the same."""
    low, high = tokens.where(chosen, 2**40).amin(1), tokens.where(chosen, -1).amax(1)
    return bool((low >= high).float().mean() >= 0.95) and len(high[high >= 0].unique()) > 1


def _some(mask: Bool[Tensor, "n pos"], most: int) -> Cells:
    cells = Cells.of(mask)
    order = torch.randperm(len(cells.rows), generator=torch.Generator().manual_seed(0))
    return cells.take(order[:most])
