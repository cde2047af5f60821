"""Sets of keys put together from simple tests on a key, by a beam search."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.language.attention import Keys, Seen
from circuits.language.expr import TRUE, Expr, key, plus
from circuits.language.functions import rank
from circuits.language.gathers import EARLIER
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.measures import alike, of_type
from circuits.language.values import NAME, TRUTH
from circuits.rules.alphabet import FEW, Alphabet, after, place_of
from circuits.rules.fitting import Observed

PER_OPERATION = 0.01  # of the attention, that one more operation must explain
_BEAM, _DEPTH = 6, 3
_FARTHEST, _LARGEST_PERIOD = 4, 4
_FEW_FOR_EVERY_VARIABLE = 8  # names, for other variables than the token to be compared with each


def places(alphabet: Alphabet) -> list[Expr]:
    """Tests that name one key by its position."""
    here = key(POSITION)
    reach = min(alphabet.data.tokens.shape[1], FEW) if alphabet.fixed_length else _FARTHEST
    offsets = [here.eq(POSITION - back) for back in range(1, reach + 1)]
    return offsets + [here.eq(position) for position in range(1, reach)]


def _tests(variables: Sequence[Expr], alphabet: Alphabet) -> list[Expr]:
    here, names = key(POSITION), of_type(variables, NAME)
    tests = [*places(alphabet), EARLIER]
    tests += [here >= POSITION - back for back in range(1, _FARTHEST + 1)]
    for period in range(2, _LARGEST_PERIOD + 1):
        tests += [((POSITION - here) % period).eq(remainder) for remainder in range(period)]
    for variable in names:
        every = variable == TOKEN or len(alphabet.named) <= _FEW_FOR_EVERY_VARIABLE
        for name in alphabet.named if every else alphabet.special:
            tests += [key(variable).eq(name), key(variable).ne(name)]
    if len(alphabet.special) > 1:
        tests.append(alphabet.plain_key)
    tests += [key(one).eq(other) for one, other in product(names, repeat=2)]
    for condition in of_type(variables, TRUTH):
        tests += [key(condition), key(~condition)]
    for size in alphabet.sizes:
        tests += [key(size) > size, key(size) < size]
    for name in alphabet.separators:
        tests += [key(after(name)), key(~after(name))]
        mirrored, repeated = 2 * place_of(name) - POSITION, POSITION - place_of(name)
        for shift in (-1, 0, 1):
            tests += [here.eq(plus(place, shift)) for place in (mirrored, repeated)]
    return tests


class Composer:
    """The keys that each simple test allows. They serve every head with the queries of `head`."""

    def __init__(
        self,
        head: Observed,
        alphabet: Alphabet,
        variables: Sequence[Expr],
        cost: Callable[[Expr], float],
    ) -> None:
        self.alphabet = alphabet
        ordered = sorted(_tests(variables, alphabet), key=cost)
        masks = {test: head.values.pairs(test, head.cells) & head.visible for test in ordered}
        self.tests = [group[0] for group in alike(ordered, masks.__getitem__)]
        self.masks = torch.stack([masks[test] for test in self.tests], -1).float()

    def keys(self, head: Observed) -> Iterator[tuple[Keys, Seen]]:
        """Each promising conjunction in each order, with the keys that it selects."""
        orders = [Keys(order=order) for order in ("all", "first", "last")]
        orders += [
            Keys(TRUE, *way) for way in product(("smallest", "largest"), self.alphabet.sizes)
        ]
        for where, allowed in self._promising(head):
            tried = orders[:1] if allowed.sum(1).max() <= 1 else orders
            for order in tried + (self._preferences(head) if where == TRUE else []):
                yield (
                    Keys(where, order.order, order.by),
                    order.select(head.values, head.cells, allowed),
                )

    def _promising(self, head: Observed) -> Iterator[tuple[Expr, Seen]]:
        """Conjunctions that hold more than their share of the attention."""
        beam: list[tuple[Expr, Tensor, float]] = [(TRUE, head.visible, 0.0)]
        yield TRUE, head.visible
        for _ in range(_DEPTH):
            allowed = torch.stack([mask for _, mask, _ in beam], 1).float()
            mass = (allowed * head.pattern.float()[:, None]) @ self.masks
            share = allowed @ self.masks / head.visible.sum(1)[:, None, None]
            gains = _information(mass, share).mean(0)
            floor = torch.tensor([gain for _, _, gain in beam])[:, None] + PER_OPERATION
            ranked = gains.where(gains > floor, 0).flatten().topk(min(3 * _BEAM, gains.numel()))
            longer: list[tuple[Expr, Tensor, float]] = []
            for gain, index in zip(ranked.values.tolist(), ranked.indices.tolist(), strict=True):
                parent, added = divmod(index, len(self.tests))
                mask = beam[parent][1] & (self.masks[..., added] > 0)
                if gain and len(longer) < _BEAM and not any(mask.equal(m) for _, m, _ in longer):
                    longer.append((beam[parent][0] & self.tests[added], mask, gain))
            if not (beam := longer):
                return
            yield from ((where, mask) for where, mask, _ in beam)

    def _preferences(self, head: Observed) -> list[Keys]:
        if len(self.alphabet.symbols) > FEW:
            return []
        data = self.alphabet.data
        ids, tokens = data.require_vocab().token_ids, head.values(TOKEN).long()[head.cells.rows]
        weights = fitted_weights(head.pattern, head.visible, tokens, len(ids))
        order = sorted(self.alphabet.tokens, key=lambda name: -float(weights[ids[name]]))
        return [Keys(TRUE, "smallest", rank(TOKEN, order))]


def fitted_weights(
    pattern: Float[Tensor, "cell key"],
    allowed: Bool[Tensor, "cell key"],
    kinds: Int[Tensor, "cell key"],
    n_kinds: int,
) -> Float[Tensor, " kind"]:
    """Weights for kinds of keys that give each kind its real attention, by iterative scaling."""
    index, rows = kinds[allowed], allowed.nonzero()[:, 0]
    real = torch.zeros(n_kinds, dtype=torch.float64).index_add(0, index, pattern[allowed].double())
    weights = (real > 0).double()
    for _ in range(30):
        of_keys = weights[index]
        totals = of_keys.new_zeros(len(allowed)).index_add(0, rows, of_keys).clamp(min=1e-300)
        expected = torch.zeros_like(real).index_add(0, index, of_keys / totals[rows])
        weights = weights * real / expected.clamp(min=1e-300)
    return weights / weights.max().clamp(min=1e-300)


def _information(mass: Tensor, share: Tensor) -> Tensor:
    """How far the attention on some keys exceeds their share of all keys, as a KL divergence."""
    m, q = mass.clamp(1e-4, 1 - 1e-4), share.clamp(1e-4, 1 - 1e-4)
    return (m * (m / q).log() + (1 - m) * ((1 - m) / (1 - q)).log()).where(m > q, 0)
