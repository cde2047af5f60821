"""How well a rule describes one head's attention on a sample."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.data import Data
from circuits.engine.runs import run
from circuits.force.nodes import AttentionBatch, Pattern, Rule
from circuits.model import Adapter
from circuits.model.checks import working
from circuits.model.sites import Site, parse_head

Queries = Bool[Tensor, "n pos"]
_FEWEST_QUERIES = 20


@dataclass(frozen=True)
class Candidate:
    rule: Rule
    names_tokens: bool = False
    """A rule that names tokens does not say which copy, so any copy agrees with it."""
    spreads: bool = False
    """Whether it shares attention among many keys, and does not point at one thing."""
    must_always_apply: bool = False
    last_resort: bool = False
    """A rule with many free choices fits too easily to compete with the others."""


class Attention:
    """One head on a sample."""

    def __init__(self, adapter: Adapter, data: Data, name: str) -> None:
        self.name, self.data, (self.layer, index) = name, data, parse_head(name)
        sites = [Site(self.layer, index, part) for part in ("pattern", "v")]
        pattern, values = map(working, run(adapter.model, data, read=sites).activations.values())
        self.pattern = pattern * data.unpadded[..., None]
        visible = adapter.visible(self.layer, data, data.longest)
        self.batch = AttentionBatch(data, slice(None), self.pattern, visible)
        # Distances between outputs are the same after R as after W_O, and R is narrower.
        _, R = torch.linalg.qr(adapter.weights.outputs(self.layer).weight[index].T)
        self.written = adapter.clipped(values) @ R.T
        self.output = self.pattern @ self.written
        self.fewest = min(_FEWEST_QUERIES, len(data) // 2 + 1)
        self._scores: dict[Candidate, Score] = {}

    def score(self, candidate: Candidate) -> "Score":
        if candidate not in self._scores:
            self._scores[candidate] = Score(self, candidate)
        return self._scores[candidate]

    @cached_property
    def by_token(self) -> tuple[list[str], Float[Tensor, "n pos name"], Bool[Tensor, "n pos name"]]:
        """The tokens that occur; each query's attention to each; and whether it can see one."""
        present, index = self.data.tokens.masked_fill(~self.data.unpadded, -1).unique(
            return_inverse=True
        )
        keys = index[:, None, :].expand_as(self.pattern)
        mass, seen = (
            weights.new_zeros(*keys.shape[:2], len(present)).scatter_add_(2, keys, weights)
            for weights in (self.pattern, self.batch.visible.to(self.pattern))
        )
        real = present >= 0
        names = [self.data.require_vocab().tokens[i] for i in present[real].tolist()]
        return names, mass[..., real], seen[..., real] > 0


class Score:
    """A candidate, query by query. Only [n, pos] tensors are kept."""

    def __init__(self, head: Attention, candidate: Candidate) -> None:
        self.head, self.candidate, self.rule = head, candidate, candidate.rule
        wanted = self.rule.pattern(head.batch)
        self.applies = wanted.any(-1)
        self.overlap = self.overlap_with(head.pattern, wanted)
        self.on_top = wanted.gather(-1, head.pattern.argmax(-1, keepdim=True))[..., 0] > 0

    def overlap_with(self, pattern: Pattern, wanted: Pattern) -> Float[Tensor, "n pos"]:
        named = self.candidate.names_tokens
        return (pattern * (wanted > 0) if named else torch.minimum(pattern, wanted)).sum(-1)

    def fit(self, rows: Queries) -> float:
        used = rows & self.applies
        incomplete = self.candidate.must_always_apply and not self.applies[rows].all()
        return (
            0.0 if used.sum() < self.head.fewest or incomplete else float(self.overlap[used].mean())
        )

    def coverage(self, rows: Queries) -> float:
        return float(self.applies[rows].double().mean())

    def top_share(self, rows: Queries) -> float:
        """How often the key with most attention is one that the rule picks."""
        return float(self.on_top[rows & self.applies].double().mean())

    def output_fit(self, rows: Queries) -> float:
        head = self.head
        variance = float(head.output[rows].var(0).sum()) if rows.sum() > 1 else 0.0
        error = (self.rule.pattern(head.batch) @ head.written - head.output).square().sum(-1)
        return (
            1 - float(error[rows & self.applies].mean()) / variance
            if variance > 1e-12
            else math.nan
        )
