"""Exact patching: cut, again and again, the edge whose loss raises the KL least.

Edges that back each other up each look free in the whole model. Here, once one has gone, the other
shows its worth.
"""

import heapq

import torch

from circuits.graph.edges import Mask
from circuits.graph.ranking import Ranking
from circuits.graph.trials import Trials
from circuits.runtime.progress import progress

PASSES_PER_EDGE = 6
NO_EFFECT = 1e-7  # of the empty circuit's KL
_STALE = 0.7  # All costs are measured afresh when this share of the edges is left.


def eliminate(trials: Trials) -> Ranking:
    graph = trials.graph
    mask, now, (empty,) = ~graph.mask(), 0.0, trials.kl([graph.mask()])
    gone: list[tuple[int, float]] = []
    costs: list[tuple[float, int]] = []
    measured_at, tiny = float("inf"), NO_EFFECT * empty / len(graph)
    with progress("patching", len(graph), unit=" edges") as bar:
        while left := int(mask.sum()):
            if left < _STALE * measured_at:
                measured_at = left
                costs = sorted((cost, place) for place, cost in losses(trials, mask).items())
                # Edges that do nothing go all at once, unless they back each other up.
                idle = [place for cost, place in costs if abs(cost) <= tiny]
                rest = graph.connected(_without(mask, *idle))
                if idle and not gone and (kl := trials.kl([rest])[0]) <= NO_EFFECT * empty:
                    mask, now = rest, kl
                    bar.update(left - int(mask.sum()))
                    continue
            _, place = heapq.heappop(costs)
            if not mask[place]:
                continue
            (kl,) = trials.kl([_without(mask, place)])
            # A cost that was measured on an earlier circuit may have grown since.
            if costs and kl - now > max(costs[0][0], tiny):
                heapq.heappush(costs, (kl - now, place))
                continue
            smaller = graph.connected(_without(mask, place))
            lost = (mask & ~smaller).nonzero()[:, 0].tolist()
            if gone or kl > NO_EFFECT * empty:
                gone += [(each, kl - now) for each in lost]
            mask, now = smaller, kl
            bar.update(len(lost))

    order = torch.tensor([place for place, _ in reversed(gone)]).long()
    scores = torch.tensor([cost for _, cost in reversed(gone)], dtype=torch.float64)
    how = {"ranked by": "exact patching", "score": "the rise in KL when its turn came"}
    return Ranking(graph, order, scores, trials.pairs.method | how)


def losses(trials: Trials, mask: Mask) -> dict[int, float]:
    """By its place, the rise in KL when each edge alone is cut."""
    places = mask.nonzero()[:, 0].flip(0).tolist()  # From the last, to reuse earlier stages.
    before, *after = trials.kl([mask, *(_without(mask, place) for place in places)])
    return {place: kl - before for place, kl in zip(places, after, strict=True)}


def _without(mask: Mask, *places: int) -> Mask:
    return mask.index_fill(0, torch.tensor(places, dtype=torch.long), False)
