"""The variables that each head could be computing, from how it attends and what its value reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.force import Rule
from circuits.language.attention import Keys
from circuits.language.expr import TRUE, Expr, Op, key
from circuits.language.functions import choose
from circuits.language.gathers import Gather, commonest, count, rarest, seen
from circuits.language.inputs import TOKEN
from circuits.language.interpreter import Cells
from circuits.language.measures import alike, of_type, size
from circuits.language.values import NAME, TRUTH
from circuits.language.variables import Attends
from circuits.model.sites import heads
from circuits.program.sample import Sample
from circuits.program.search.clock import Clock
from circuits.program.search.pool import Offer, Pool, conditions, cost, with_differences
from circuits.program.search.settings import SearchSettings
from circuits.program.search.tokens import query_kinds
from circuits.rules.alphabet import Alphabet
from circuits.rules.composing import places
from circuits.rules.describing import Describer, Description

_EXACT = 0.9999  # of a value's variance: all of it, but for rounding


def offers(
    sample: Sample,
    needed: Sequence[str],
    alphabet: Alphabet,
    clock: Clock,
    settings: SearchSettings,
) -> Pool:
    """The variables of each layer with a needed head. Its other heads may share that one's work."""
    pool: Pool = {}
    earlier: Pool = {TOKEN: Offer(0.0)}
    for layer in range(sample.model.cfg.n_layers):
        here = heads(sample.model, layer)
        if not set(here) & set(needed) or not clock.has_time():
            continue
        offered = _Layer(sample, here, earlier, alphabet, settings).offers(needed, clock)
        pool |= {expr: offer for expr, offer in offered.items() if expr not in pool}
        for expr, offer in offered.items():
            guarded = _guarded(expr, offer)
            price = offer.surcharge - (size(guarded) - size(expr)) / 4  # The guard is free.
            earlier.setdefault(guarded, replace(offer, surcharge=price))
            surcharge = offer.surcharge + settings.guard_price
            pool.setdefault(guarded, replace(offer, surcharge=surcharge))
    return pool


def _guarded(expr: Expr, offer: Offer) -> Expr:
    """A pick that is None where its head does not pick, since later heads read it at every key."""
    rules = list(offer.attention.values())
    if expr.type != NAME or rules[0].queries == TRUE:
        return expr
    return choose(rules[0].queries, expr, None)


def _form_price(expr: Gather, settings: SearchSettings) -> float | int:
    """The surcharge for a form that reads worse than another that may do as well."""
    if expr.how == "pick":
        return 0.0 if expr.type == NAME else settings.picked_truth_price
    return settings.count_price if expr.how == "count" else 0.0


class _Layer:
    """The heads of one layer, with the `earlier` variables that they may read."""

    def __init__(
        self,
        sample: Sample,
        names: Sequence[str],
        earlier: Pool,
        alphabet: Alphabet,
        settings: SearchSettings,
    ) -> None:
        self.settings = settings
        self.sample, self.heads, self.alphabet, self.earlier = sample, names, alphabet, earlier
        ranked = sorted(earlier, key=lambda expr: cost(expr, earlier))
        self.readable = of_type(ranked, NAME)[: settings.names_passed_on]
        self.readable += of_type(ranked, TRUTH)[: settings.truths_passed_on]
        self.reader = _Reader(sample, earlier, alphabet, settings)
        live = sample.live(names[0]) & ((sample.data.positions > 0) | sample.scored)
        kinds = {kind: live & sample.values(kind) for kind in query_kinds(alphabet)}
        self.kinds = {
            kind: cells for kind, cells in kinds.items() if cells.sum() >= settings.fewest_queries
        }
        self.sightings: dict[Gather, list[tuple[float, Attends]]] = {}
        """For each variable, the rules of attention that would give it, with their surcharges."""

    def offers(self, needed: Sequence[str], clock: Clock) -> Pool:
        sample, settings = self.sample, self.settings
        patterns = sample.read(*(f"{head}.pattern" for head in self.heads))
        values = sample.read(*(f"{head}.v" for head in self.heads))
        encoded = [self.reader.reads(value) for value in values]
        price = partial(cost, pool=self.earlier)
        for kind, mask in clock.while_time(self.kinds.items()):
            cells = _some(mask, settings.sampled_queries)
            visible = sample.values.visible(cells)
            describer = Describer(
                self.alphabet, sample.values, cells, visible, self.readable, price
            )
            for head, pattern, reads in clock.while_time(
                zip(self.heads, patterns, encoded, strict=True)
            ):
                description = describer.describe(pattern.float())
                for expr, keys, overlap in self._variables(description, reads):
                    surcharge = (
                        settings.misfit_price * (1 - overlap)
                        + settings.pruned_head_price * (head not in needed)
                        + _form_price(expr, settings)
                    )
                    rule = Attends(head, keys, kind)
                    self.sightings.setdefault(expr, []).append((surcharge, rule))
        return with_differences({expr: self._offer(expr) for expr in self.sightings}, settings)

    def _variables(
        self, description: Description, reads: Sequence[Expr]
    ) -> Iterator[tuple[Any, Keys, float]]:
        head, settings = description.head, self.settings
        tokens = self.sample.data.tokens[head.cells.rows]
        single_places = [Rule.of(Keys(place)) for place in places(self.alphabet)]
        fits = [*description.keys, *description.favoured(single_places, settings.notable_place)]
        overlaps: dict[Any, float] = {fit.rule.expr: float(fit.overlap.mean()) for fit in fits}
        best = next(iter(overlaps))
        spread = {Keys(): overlaps[best] * settings.guessed_credit}
        for keys, overlap in overlaps.items():
            chosen = keys.select(head.values, head.cells, head.visible)
            single = (chosen.sum(1) <= 1).float().mean() >= settings.pick_share
            if single or _agree(tokens, chosen, settings.pick_share):
                asked = reads[: settings.conditions_read] if single else []
                for value in [*of_type(self.readable, NAME), *asked]:
                    if value not in map(TOKEN.eq, self.alphabet.named):
                        yield Gather("pick", keys, value), keys, overlap
            near_best = overlap >= overlaps[best] - settings.overlap_slack
            if not single and keys.order == "all" and near_best:
                spread[keys] = overlap
            if keys is best and single and overlap >= settings.sharp_overlap and keys.by is None:
                spread = {}
            if keys.order == "all" and keys.where != TRUE:
                yield seen(keys.where), keys, overlap * settings.guessed_credit
                yield count(keys.where), keys, overlap * settings.guessed_credit
        for keys, overlap in spread.items():
            for condition in reads:
                where = keys.where & _at_key(condition)
                yield from ((gather(where), keys, overlap) for gather in (count, seen))
            if len(self.alphabet.symbols) > 2:
                plain = keys.where & self.alphabet.plain_key
                yield from ((gather(TOKEN, plain), keys, overlap) for gather in (commonest, rarest))

    def _offer(self, expr: Gather) -> Offer:
        """A variable's offer. A head counts at every query, and picks where it was seen to."""
        ranked = sorted(self.sightings[expr], key=lambda sighting: sighting[0])
        offer, slack = Offer(ranked[0][0]), self.settings.kinds_slack
        for _, rule in ranked:
            own = [(price, r.queries) for price, r in self.sightings[expr] if r.head == rule.head]
            least = min(price for price, _ in own)
            kinds = dict.fromkeys(kind for price, kind in own if price <= least + slack)
            everywhere = expr.how != "pick" or len(kinds) == len(self.kinds)
            queries = TRUE if everywhere else reduce(or_, kinds)
            offer.attention.setdefault(rule.head, replace(rule, queries=queries))
        return offer


class _Reader:
    """Finds the conditions on a position that a head's value encodes."""

    def __init__(
        self, sample: Sample, earlier: Pool, alphabet: Alphabet, settings: SearchSettings
    ) -> None:
        self.alphabet, self.settings = alphabet, settings
        self.cells = _some(sample.data.unpadded, settings.sampled_values)
        asked = conditions(list(earlier), sample, sample.data.unpadded, alphabet, settings)
        ranked = sorted(asked, key=lambda expr: cost(expr, earlier))[: settings.value_conditions]
        groups = alike(ranked, lambda expr: sample.values(expr)[self.cells])
        self.conditions = [group[0] for group in groups]
        columns = [sample.values(condition)[self.cells] for condition in self.conditions]
        self.columns = torch.stack(columns, 1).double()
        self.tokens = sample.data.tokens[self.cells]
        self.layered = len(earlier) > 1

    def reads(self, values: Float[Tensor, "n pos d"]) -> list[Expr]:
        """The conditions that a value encodes: one if it is exact, and else each token as well."""
        value = values[self.cells].double()
        value = value - value.mean(0)
        by_token = [TOKEN.eq(name) for name in self.alphabet.named if name != self.alphabet.start]
        encoded: list[Expr] = []
        left = self._beyond_token(value)
        for _ in range(self.settings.conditions_read):
            condition, column = self._best(value, left)
            if _explained(column[:, None] - column.mean(), value) >= _EXACT:
                return [condition, ~condition]
            rest = self._beyond_token(column[:, None])
            slight = _explained(rest, left) < self.settings.value_variance
            if not self.layered or slight or condition in encoded:
                break
            encoded += [condition, ~condition]
            left = left - rest @ (rest.T @ left) / rest.square().sum()
        return encoded + by_token

    def _best(self, value: Tensor, left: Tensor) -> tuple[Expr, Tensor]:
        """The condition, or pair of them, that best explains the value and what is left of it."""
        settings = self.settings

        def merit(columns: Tensor) -> Tensor:
            whole = _explained(columns - columns.mean(0), value)
            if not self.layered:
                return whole
            beyond = _explained(self._beyond_token(columns), left)
            return whole + settings.beyond_token_weight * beyond

        merits = merit(self.columns).round(decimals=6)
        best = int(merits.argmax())
        winner, most = (self.conditions[best], self.columns[:, best]), float(merits[best])
        cheapest = self.conditions[: settings.token_pair_starts]
        starts = merits.argsort(descending=True, stable=True)[: settings.pair_starts].tolist()
        starts += [i for i, condition in enumerate(cheapest) if condition.parts[:1] == (TOKEN,)]
        for start in starts if self.layered else ():
            both = self.columns * self.columns[:, start, None]
            merits = merit(both).round(decimals=6)
            if merits[other := int(merits.argmax())] > most + settings.value_variance:
                winner = self.conditions[start] & self.conditions[other], both[:, other]
                most = float(merits[other]) - settings.value_variance + 1e-4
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
    """The condition, asked of the key. With `key` around the token, it prints as `tokens.count`."""
    if isinstance(condition, Op) and condition.op in ("==", "!="):
        left, right = condition.args
        if left == TOKEN and not right.parts:
            return Op(condition.op, (key(TOKEN), right))
    return key(condition)


def _agree(tokens: Tensor, chosen: Bool[Tensor, "cell key"], share: float | int) -> bool:
    """Whether the chosen keys hold one token at this share of queries, and not always the same."""
    low, high = tokens.where(chosen, 2**40).amin(1), tokens.where(chosen, -1).amax(1)
    return bool((low >= high).float().mean() >= share) and len(high[high >= 0].unique()) > 1


def _some(mask: Bool[Tensor, "n pos"], most: int) -> Cells:
    cells = Cells.of(mask)
    order = torch.randperm(len(cells.rows), generator=torch.Generator().manual_seed(0))
    return cells.take(order[:most])
