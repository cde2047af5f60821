"""Sets of keys put together from simple tests on a key, by a beam search."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.language.attention import Keys, Seen, Weights
from circuits.language.expr import TRUE, Expr
from circuits.language.functions import rank
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.measures import alike
from circuits.language.values import NAME, NUMBER, classes
from circuits.rules import relations
from circuits.rules.alphabet import FEW, Alphabet
from circuits.rules.fitting import Observed

PER_OPERATION = 0.01  # of the attention, that one more operation must explain
_BEAM, _DEPTH = 6, 3
_MOST_TERMS, _RIVALS, _LEAST_GAIN = 5, 3, 0.02  # the gain is in nats for each query
_BONUSES = torch.tensor([0.5, 1.0, 2.0, 3.0, 5.0, 8.0]).float()  # to some keys' attention scores


class Composer:
    """The keys that each simple test allows. They serve every head with the queries of `head`."""

    def __init__(
        self,
        head: Observed,
        alphabet: Alphabet,
        variables: Sequence[Expr],
        cost: Callable[[Expr], float],
    ) -> None:
        self.alphabet, self.cost, values = alphabet, cost, head.values
        ordered = sorted(relations.enumerated(variables, alphabet, values), key=cost)
        masks = {test: values.pairs(test, head.cells) & head.visible for test in ordered}
        self.tests = [group[0] for group in alike(ordered, masks.__getitem__)]
        self.masks = torch.stack([masks[test] for test in self.tests], -1).float()
        self.fitted = relations.Fitted(head, alphabet, variables)

        sizes = [*alphabet.sizes, *(v for v in variables if v.type == NUMBER)]
        self.orders = [Keys(order=order) for order in ("all", "first", "last")]
        self.orders += [Keys(TRUE, *way) for way in product(("smallest", "largest"), sizes)]
        dividing = [*variables, *[POSITION] * alphabet.fixed_layout]
        kinds = {variable: classes(values(variable)[head.cells]) for variable in dividing}
        self.kinds = {variable: kind for variable, kind in kinds.items() if kind.max() < FEW}
        """Ways to divide the queries, since a head may follow a rule from only some."""

    def keys(
        self, head: Observed, expected: Weights | None = None, weight: Tensor | None = None
    ) -> Iterator[tuple[Keys, Seen]]:
        """Each promising conjunction in each order, with the keys that it selects.

        It must get more attention than is `expected`, from queries that each count by a `weight`.
        """
        expected = _even(head.visible) if expected is None else expected
        weight = torch.full([len(expected)], 1 / len(expected)) if weight is None else weight
        for where, allowed in self._promising(head, expected.float(), weight.float()):
            tried = self.orders[:1] if allowed.sum(1).max() <= 1 else self.orders
            for order in tried + (self._preferences(head) if where == TRUE else []):
                yield (
                    Keys(where, order.order, order.by),
                    order.select(head.values, head.cells, allowed),
                )

    def terms(self, head: Observed, weight: Float[Tensor, " cell"]) -> Iterator[tuple[Keys, Expr]]:
        """The several sets of keys that a head mixes, with the queries from which it does so.

        The pattern is taken as a softmax in which each set has a bonus. Sets join one at a time,
        by how much likelier they make it. Each comes with its nearest rivals.
        """
        expected, weight = _even(head.visible).float(), weight.float() / weight.sum()
        for _ in range(_MOST_TERMS):
            scored = []
            for keys, chosen in self.keys(head, expected, weight):
                gain, bonus, divider = self._gain(head.pattern, expected, chosen, weight)
                gain -= PER_OPERATION * self.cost(keys)
                scored.append((gain, keys, chosen, bonus, divider))
            scored.sort(key=lambda option: -option[0])
            most, _, chosen, bonus, _ = scored[0]
            if most < _LEAST_GAIN:
                return
            for gain, keys, _, bonuses, divider in scored[:_RIVALS]:
                if gain > most / 2:
                    yield keys, _queries(divider, (bonuses > 0) & (weight > 0), head)
            expected = expected * (bonus[:, None] * chosen).exp()
            expected = expected / expected.sum(1, keepdim=True)

    def _gain(
        self, pattern: Weights, expected: Weights, chosen: Seen, weight: Float[Tensor, " cell"]
    ) -> tuple[float, Float[Tensor, " cell"], Expr]:
        """What a bonus for these keys gains; that bonus at each query; and what it depends on."""
        mass, share = (
            (weights * chosen).sum(1).float()[:, None] for weights in (pattern, expected)
        )
        gains = weight[:, None] * (_BONUSES * mass - (share * _BONUSES.expm1()).log1p())
        most, best = gains.sum(0).max(0)
        gain, bonus, divider = float(most), _BONUSES[best].expand(len(gains)), TRUE
        for variable, kind in self.kinds.items():
            by_kind = gains.new_zeros(FEW, len(_BONUSES)).index_add_(0, kind, gains)
            most, best = by_kind.clamp(min=0).sum(0).max(0)
            if (net := float(most) - 2 * PER_OPERATION) > gain:
                gain, bonus, divider = net, _BONUSES[best] * (by_kind[kind, best] > 0), variable
        return gain, bonus, divider

    def _promising(
        self, head: Observed, expected: Weights, weight: Float[Tensor, " cell"]
    ) -> Iterator[tuple[Expr, Seen]]:
        """Conjunctions that hold more than their share of the attention."""
        pattern = head.pattern.float()
        pairs = ((weights * weight[:, None])[head.visible] for weights in (pattern, expected))
        fitted = [
            test for test in dict.fromkeys(self.fitted.tests(*pairs)) if test not in self.tests
        ]
        own = [head.values.pairs(test, head.cells) & head.visible for test in fitted]
        tests, stacks = self.tests + fitted, [self.masks]
        stacks += [torch.stack(own, -1).float()] if own else []
        prices = torch.tensor([PER_OPERATION * self.cost(test) / 4 for test in tests]).float()

        beam: list[tuple[Expr, Tensor, float]] = [(TRUE, head.visible, 0.0)]
        yield TRUE, head.visible
        for _ in range(_DEPTH):
            allowed = torch.stack([mask for _, mask, _ in beam], 1).float()
            mass, share = (
                torch.cat([(allowed * weights[:, None]) @ masks for masks in stacks], -1)
                for weights in (pattern, expected)
            )
            gains = torch.tensordot(weight, _information(mass, share), 1) - prices
            floor = torch.tensor([gain for _, _, gain in beam])[:, None] + PER_OPERATION
            ranked = gains.where(gains > floor, 0).flatten().topk(min(3 * _BEAM, gains.numel()))
            longer: list[tuple[Expr, Tensor, float]] = []
            for gain, index in zip(ranked.values.tolist(), ranked.indices.tolist(), strict=True):
                if not gain or len(longer) == _BEAM:
                    break
                parent, added = divmod(index, len(tests))
                mask = beam[parent][1] & head.values.pairs(tests[added], head.cells)
                if not any(mask.equal(other) for _, other, _ in longer):
                    longer.append((beam[parent][0] & tests[added], mask, gain))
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


def _queries(divider: Expr, chosen: Bool[Tensor, " cell"], head: Observed) -> Expr:
    """The chosen queries, as a condition on the name that divides them from the others."""
    if divider.type != NAME or not chosen.any():
        return TRUE
    codes = head.values(divider)[head.cells]
    inside = codes[chosen].unique()
    outside = codes[~torch.isin(codes, inside)].unique()
    listed = [*map(head.values.codes.decode, min(inside, outside, key=len).tolist())]
    if not listed:
        return TRUE
    return divider.among(*listed) if len(inside) <= len(outside) else ~divider.among(*listed)


def _even(visible: Seen) -> Weights:
    return visible / visible.sum(1, keepdim=True)
