"""Describe where a head attends, from its pattern alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.program.interpreter import Cells
from circuits.program.language import rank, table
from circuits.program.sample import Sample
from circuits.program.search.alphabet import FEW, Alphabet
from circuits.program.search.pool import Pool, alike, cost, of_type, plus
from circuits.program.syntax import NAME, POSITION, TOKEN, TRUE, TRUTH, Expr, Gather, Keys, key

_BEAM, _DEPTH, _BEST = 6, 3, 4
_PER_SIZE = 0.01  # of the attention, that one more operation must explain
_FARTHEST, _LARGEST_PERIOD = 4, 4
_NOTABLE = 0.1  # of the attention, on one place


@dataclass(frozen=True)
class Fit:
    """`overlap` is the share of attention that goes where even attention to the `keys` puts it."""

    keys: Keys
    overlap: float
    chosen: Tensor


def places(alphabet: Alphabet) -> list[Expr]:
    """Conditions that name one key by its position."""
    here, width = key(POSITION), alphabet.sample.scored.shape[1]
    fixed = range(1, min(width, FEW) if alphabet.fixed_length else _FARTHEST)
    offsets = range(1, (min(width, FEW) if alphabet.fixed_length else _FARTHEST) + 1)
    return [*(here.eq(POSITION - k) for k in offsets), *(here.eq(k) for k in fixed)]


def tests(variables: Sequence[Expr], alphabet: Alphabet) -> list[Expr]:
    """The simple conditions on a key, of which a head's is made."""
    here, names = key(POSITION), of_type(variables, NAME)
    found = [*places(alphabet), here < POSITION]
    found += [here >= POSITION - k for k in range(1, _FARTHEST + 1)]
    for period in range(2, _LARGEST_PERIOD + 1):
        found += [((POSITION - here) % period).eq(r) for r in range(period)]
    for each in names:
        for name in (
            alphabet.named if each == TOKEN or len(alphabet.named) <= 8 else alphabet.special
        ):
            found += [key(each).eq(name), key(each).ne(name)]
    if len(alphabet.special) > 1:
        found.append(alphabet.plain_key)
    found += [key(one).eq(other) for one, other in product(names, repeat=2)]
    for each in of_type(variables, TRUTH):
        found += [key(each), key(~each)]
    for each in alphabet.sizes:
        found += [key(each) > each, key(each) < each]
    for name in alphabet.separators:
        found += [key(alphabet.after(name)), key(~alphabet.after(name))]
        mark = alphabet.place_of(name)
        mirrored, repeated = 2 * mark - POSITION, POSITION - mark
        for shift in (-1, 0, 1):
            found += [here.eq(plus(each, shift)) for each in (mirrored, repeated)]
    return found


class Queries:
    """Some queries of one kind, with the keys that each simple condition allows them."""

    def __init__(
        self,
        sample: Sample,
        cells: Cells,
        conditions: Sequence[Expr],
        earlier: Pool,
        alphabet: Alphabet,
    ) -> None:
        self.sample, self.cells, self.alphabet, self.earlier = sample, cells, alphabet, earlier
        self.visible = sample.values.visible(cells)
        ordered = sorted(conditions, key=lambda each: cost(each, earlier))
        masks = {each: sample.values.pairs(each, cells) & self.visible for each in ordered}
        self.conditions = [its[0] for its in alike(ordered, masks.__getitem__)]
        self.masks = torch.stack([masks[each] for each in self.conditions], -1).float()

    def fits(self, pattern: Float[Tensor, "cell key"]) -> list[Fit]:
        """The best descriptions first; then any single place that gets notable attention."""
        orders: list[tuple[str, Expr | None]] = [("all", None), ("first", None), ("last", None)]
        orders += product(("smallest", "largest"), self.alphabet.sizes)
        candidates = []
        for where, allowed in self._promising(pattern):
            tried = orders[:1] if allowed.sum(1).max() <= 1 else orders
            for order, by in tried + (self._priority(pattern) if where == TRUE else []):
                keys = Keys(where, order, by)
                chosen = self.sample.values.ordered(keys, allowed, self.cells)
                candidates.append(Fit(keys, _overlap(pattern, chosen), chosen))
        candidates.sort(key=lambda each: _PER_SIZE * self._cost(each.keys) - each.overlap)
        best: list[Fit] = []
        for each in candidates:
            # What adds a detail to a better description, without gaining by it, is noise.
            if len(best) < _BEST and all(_differ(each.chosen, other.chosen) for other in best):
                best.append(each)
        for where in places(self.alphabet):
            chosen = self.sample.values.select(Keys(where), self.cells)
            even = float((chosen.sum(1) / self.visible.sum(1)).mean())
            overlap = _overlap(pattern, chosen)
            if overlap >= max(_NOTABLE, 1.5 * even) and Keys(where) not in (f.keys for f in best):
                best.append(Fit(Keys(where), overlap, chosen))
        return best

    def _cost(self, keys: Keys) -> float:
        return cost(Gather("pick", keys, TOKEN), self.earlier)

    def _promising(self, pattern: Tensor) -> Iterator[tuple[Expr, Tensor]]:
        """A beam search for conjunctions that hold more than their share of the attention."""
        beam: list[tuple[Expr, Tensor, float]] = [(TRUE, self.visible, 0.0)]
        yield TRUE, self.visible
        for _ in range(_DEPTH):
            allowed = torch.stack([mask for _, mask, _ in beam], 1).float()
            mass = (allowed * pattern[:, None]) @ self.masks
            share = allowed @ self.masks / self.visible.sum(1)[:, None, None]
            gains = _information(mass, share).mean(0)
            floor = torch.tensor([gain for _, _, gain in beam])[:, None] + _PER_SIZE
            ranked = gains.where(gains > floor, 0).flatten().topk(min(3 * _BEAM, gains.numel()))
            longer: list[tuple[Expr, Tensor, float]] = []
            for gain, index in zip(ranked.values.tolist(), ranked.indices.tolist(), strict=True):
                parent, added = divmod(index, len(self.conditions))
                mask = beam[parent][1] & (self.masks[..., added] > 0)
                if gain and len(longer) < _BEAM and not any(mask.equal(m) for _, m, _ in longer):
                    longer.append((beam[parent][0] & self.conditions[added], mask, gain))
            if not (beam := longer):
                return
            yield from ((where, mask) for where, mask, _ in beam)

    def _priority(self, pattern: Tensor) -> list[tuple[str, Expr | None]]:
        if len(self.alphabet.symbols) > FEW:
            return []
        tokens = self.sample.data.tokens[self.cells.rows]
        weights = _fitted(pattern, self.visible, tokens, len(self.sample.vocab.tokens))
        weight = dict(zip(self.sample.vocab.tokens, weights.tolist(), strict=True))
        return [("smallest", rank(TOKEN, sorted(self.alphabet.tokens, key=lambda n: -weight[n])))]


def token_weights(head: str, keys: Keys, sample: Sample, alphabet: Alphabet) -> Expr:
    """How much the head prefers each token among its keys; with few tokens, by the query's."""
    cells, names = Cells.of(sample.live(head)), sample.vocab.tokens
    pattern, tokens = sample.read(f"{head}.pattern")[0][cells], sample.data.tokens
    paired = len(alphabet.symbols) <= FEW
    kinds = tokens[cells.rows] + (len(names) * tokens[cells][:, None] if paired else 0)
    weights = _fitted(pattern, sample.values.select(keys, cells), kinds, int(kinds.max()) + 1)
    entries = {}
    for kind in weights.nonzero()[:, 0].tolist():
        at_query, at_key = (names[each] for each in divmod(kind, len(names)))
        entries[(at_query, at_key) if paired else (at_key,)] = float(f"{weights[kind]:.3g}")
    return table([TOKEN, key(TOKEN)] if paired else [key(TOKEN)], entries, 1e-9)


def _fitted(
    pattern: Float[Tensor, "cell key"], allowed: Bool[Tensor, "cell key"], kinds: Tensor, n: int
) -> Float[Tensor, " kind"]:
    """Weights for kinds of keys that give each kind its real attention, by iterative scaling."""
    index, rows = kinds[allowed], allowed.nonzero()[:, 0]
    real = torch.zeros(n, dtype=torch.float64).index_add(0, index, pattern[allowed].double())
    weights = (real > 0).double()
    for _ in range(30):
        each = weights[index]
        totals = each.new_zeros(len(allowed)).index_add(0, rows, each).clamp(min=1e-300)
        expected = torch.zeros_like(real).index_add(0, index, each / totals[rows])
        weights = weights * real / expected.clamp(min=1e-300)
    return weights / weights.max().clamp(min=1e-300)


def _information(mass: Tensor, share: Tensor) -> Tensor:
    """How far the attention on some keys exceeds their share of all keys, as a KL divergence."""
    m, q = mass.clamp(1e-4, 1 - 1e-4), share.clamp(1e-4, 1 - 1e-4)
    return (m * (m / q).log() + (1 - m) * ((1 - m) / (1 - q)).log()).where(m > q, 0)


def _overlap(pattern: Float[Tensor, "cell key"], chosen: Bool[Tensor, "cell key"]) -> float:
    even = chosen / chosen.sum(1, keepdim=True).clamp(min=1)
    return float(even.minimum(pattern).sum(1).mean())


def _differ(one: Bool[Tensor, "cell key"], other: Bool[Tensor, "cell key"]) -> bool:
    return bool((one != other).any(1).float().mean() > 0.02)
