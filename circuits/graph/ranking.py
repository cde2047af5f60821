"""Edges in order of importance."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.data.convert import as_integer
from circuits.errors import CircuitsError
from circuits.graph.circuit import Circuit
from circuits.graph.edges import Graph, Mask
from circuits.language.edge import Edge
from circuits.table import Table, Tabular


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Tabular):
    """Edges, the most important first. Those that were seen to have no effect are left out.

    `order` holds their places in `graph.edges`, and `scores` a number for each, which `method`
    explains.

    >>> ranking = graph.Ranking.of(graph.Graph.of(model), {("embed", "logits"): 1.0})
    >>> ranking.edges, len(ranking.top(5))
    ([embed → logits], 1)
    """

    graph: Graph
    order: Int[Tensor, " rank"]
    scores: Float[Tensor, " rank"]
    method: Mapping[str, Any]

    @classmethod
    def of(cls, graph: Graph, scores: Mapping[Any, float]) -> "Ranking":
        """From your own score for some edges, the highest first."""
        ranked = sorted(scores.items(), key=lambda item: -item[1])
        order = torch.tensor([graph.places[graph.edge(edge)] for edge, _ in ranked]).long()
        values = torch.tensor([score for _, score in ranked], dtype=torch.float64)
        if len(order.unique()) < len(order) or values.isnan().any():
            raise CircuitsError("Give each edge one score, which is a number.")
        return cls(graph, order, values, {"ranked by": "the given scores"})

    @classmethod
    def random(cls, graph: Graph, seed: int = 0) -> "Ranking":
        """The baseline."""
        order = torch.randperm(len(graph), generator=torch.Generator().manual_seed(seed))
        return cls(graph, order, torch.zeros(len(graph)), {"ranked by": f"chance, seed {seed}"})

    @property
    def edges(self) -> list[Edge]:
        return [self.graph.edges[place] for place in self.order.tolist()]

    def first(self, n: int) -> Mask:
        """The first `n`, whether or not they join up; or all of the graph, if it has no more."""
        mask = self.graph.mask() | (n >= len(self.graph))
        mask[self.order[:n]] = True
        return mask

    def top(self, n: int) -> Circuit:
        """Up to `n` edges that all lie on a path from `embed` to `logits`.

        An edge that leads nowhere gives its place to a later one.
        """
        graph, n, most = self.graph, require_count(n, "edges", 0), len(self.order)

        def joined(count: int) -> Mask:
            mask = graph.mask()
            mask[self.order[:count]] = True
            return graph.connected(mask)

        # One more edge may complete a path of several, so the count can jump past n.
        count = bisect_left(range(most + 1), True, key=lambda k: int(joined(k).sum()) > n) - 1
        mask = joined(count)
        while (room := n - int(mask.sum())) and (more := self._joining(mask, room)):
            mask[more] = True
        return Circuit.from_mask(graph, mask)

    def _joining(self, mask: Mask, room: int) -> list[int]:
        """The first edges between the nodes of `mask`; else the first two through another node."""
        inside = torch.zeros(len(self.graph.nodes), dtype=torch.bool)
        inside[torch.cat([ends[mask] for ends in self.graph.ends])] = inside[0] = inside[-1] = True
        left = self.order[~mask[self.order]]
        starts, ends = (each[left] for each in self.graph.ends)
        if (between := left[inside[starts] & inside[ends]]).numel() or room < 2:
            return between[:room].tolist()
        halves: dict[int, dict[bool, int]] = {}
        for place, start, end in zip(left.tolist(), starts.tolist(), ends.tolist(), strict=True):
            if (enters := bool(inside[start])) or inside[end]:
                found = halves.setdefault(end if enters else start, {})
                found.setdefault(enters, place)
                if len(found) == 2:
                    return list(found.values())
        return []

    def table(self, n: int = 20) -> Table:
        """The first edges, with their scores."""
        rows = "edge", [repr(edge) for edge in self.edges[:n]]
        title = f"The first {len(rows[1]):,} of {len(self.order):,} ranked edges"
        return Table.of(title, self.scores[:n], rows, ("", ["score"]), self.method)

    def _tables(self) -> list[Table]:
        return [self.table(10)]


def require_count(given: object, name: str, least: int = 1) -> int:
    if (count := as_integer(given)) is None or count < least:
        raise CircuitsError(f"{name} must be a whole number from {least} up, not {given!r}.")
    return count
