"""How well a rule describes one head's attention from some queries."""

from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.force import Rule
from circuits.language.attention import Keys, Seen, Weights
from circuits.language.interpreter import Cells, Interpreter
from circuits.rules.finding import FITS

Some = Bool[Tensor, " cell"] | slice
"""Which of the queries a measurement is over."""
ALL = slice(None)
FEWEST_SEEN = 8  # queries; on fewer, a token can look favoured by chance
_FEWEST_QUERIES, _MOSTLY = 20, 0.7


@dataclass(frozen=True)
class Candidate:
    rule: Rule
    names_tokens: bool = False
    """A rule that names tokens does not say which copy, so any copy agrees with it."""
    spreads: bool = False
    """Whether it shares attention among many keys, and does not point at one thing."""
    must_always_apply: bool = False
    must_be_firm: bool = False
    """Whether it is so flexible that pointing at the likeliest key shows nothing."""
    last_resort: bool = False
    """A rule with many free choices fits too easily to compete with the others."""
    ranks: tuple[str, ...] = ()
    """The tokens of a priority list or an order of preference, each of which is a claim."""


@dataclass(frozen=True)
class Observed:
    """One head's attention from some queries. `visible` and `pattern` are [query, key]."""

    values: Interpreter
    cells: Cells
    visible: Seen
    pattern: Weights

    def weights(self, rule: Rule) -> Weights:
        return rule.expr.weights(self.values, self.cells, self.visible).to(self.pattern)

    def fit(self, candidate: Candidate) -> "Fit":
        return Fit(self, candidate, self.weights(candidate.rule))

    def supports(self, fit: "Fit", some: Some = ALL) -> bool:
        """Whether an order holds beyond its first token, which may carry the whole fit."""
        expr = fit.rule.expr
        if fit.candidate.ranks:
            return self._supports_each(fit.candidate.ranks, some)
        if not isinstance(expr, Keys) or expr.by is None:
            return True
        # An order by size has no free choices, so its later ranks are judged as one.
        keys = self.weights(fit.rule).argmax(-1)
        picked = self.values.data.tokens[self.cells.rows, keys][some][fit.applies[some]]
        later = fit.on_top[some][fit.applies[some]][picked != picked.mode().values]
        return len(later) >= FEWEST_SEEN and float(later.double().mean()) >= _MOSTLY

    def _supports_each(self, ranks: tuple[str, ...], some: Some) -> bool:
        """Each token must be the favourite where those before it are absent."""
        names, mass, seen = self.by_token
        mass, seen = mass[some], seen[some]
        for column in map(names.index, ranks):
            decides = seen[:, column]
            if not is_favourite(column, mass[decides]):
                return False
            mass, seen = mass[~decides], seen[~decides]
        return True

    def some(self, most: int) -> "Observed":
        """From at most so many of the queries, always the same ones."""
        if len(self.pattern) <= most:
            return self
        kept = torch.randperm(len(self.pattern), generator=torch.Generator().manual_seed(0))[:most]
        return self.at(kept)

    def at(self, kept: Bool[Tensor, " cell"] | Int[Tensor, " kept"]) -> "Observed":
        """From these of the queries."""
        return Observed(self.values, self.cells.take(kept), self.visible[kept], self.pattern[kept])

    @cached_property
    def by_token(self) -> tuple[list[str], Float[Tensor, "cell name"], Bool[Tensor, "cell name"]]:
        """The tokens that occur; each query's attention to each; and whether it can see one."""
        data = self.values.data
        present, index = data.tokens.masked_fill(~data.unpadded, -1).unique(return_inverse=True)
        keys = index[self.cells.rows]
        mass, seen = (
            weights.new_zeros(len(keys), len(present)).scatter_add_(1, keys, weights)
            for weights in (self.pattern, self.visible.to(self.pattern))
        )
        real = present >= 0
        names = [data.require_vocab().tokens[i] for i in present[real].tolist()]
        return names, mass[:, real], seen[:, real] > 0


def is_favourite(column: int, mass: Float[Tensor, "cell name"]) -> bool:
    """Whether a token gets most attention from nearly all of these queries, and they are enough."""
    return len(mass) >= FEWEST_SEEN and float((mass.argmax(1) == column).double().mean()) >= FITS


class Fit:
    """A candidate beside the head, query by query. Nothing of the size of a pattern is kept."""

    def __init__(self, head: Observed, candidate: Candidate, weights: Weights) -> None:
        self.candidate, self.rule, chosen = candidate, candidate.rule, weights > 0
        self.applies = chosen.any(-1)
        self.mass = (head.pattern * chosen).sum(-1)
        """The attention that goes to the rule's keys."""
        self.chance = chosen.sum(-1) / head.visible.sum(-1)
        """What even attention would give them."""
        self.overlap = head.pattern.minimum(weights).sum(-1)
        """The attention that goes to them in the rule's own shares."""
        self.on_top = chosen.gather(-1, head.pattern.argmax(-1, keepdim=True))[:, 0]
        self._fewest = min(_FEWEST_QUERIES, len(head.values.data) // 2 + 1)

    def share(self, some: Some = ALL) -> float:
        """Where the rule finds a key, the share of attention that goes where it says."""
        applies = self.applies[some]
        if applies.sum() < self._fewest or (self.candidate.must_always_apply and not applies.all()):
            return 0.0
        agreed = self.mass if self.candidate.names_tokens else self.overlap
        return float(agreed[some][applies].mean())

    def coverage(self, some: Some = ALL) -> float:
        return float(self.applies[some].double().mean())

    def top_share(self, some: Some = ALL) -> float:
        """How often the key with most attention is one that the rule picks."""
        return float(self.on_top[some][self.applies[some]].double().mean())
