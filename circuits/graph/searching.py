"""Find a circuit. Budgets count multiplications and not seconds, so a seed fixes the result."""

import time
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from circuits.errors import CircuitsError
from circuits.graph import attribution, exact, learning
from circuits.graph.circuit import Circuit
from circuits.graph.ranking import Ranking, require_count
from circuits.graph.trials import Rows, Trials
from circuits.language.edge import Edge
from circuits.model import Model
from circuits.pairs import Pairs
from circuits.runtime.choices import check_method
from circuits.runtime.progress import announce
from circuits.table import describe_method

MAX_EXACT = 5000
ENOUGH = 0.01
"""Without a number of edges, the circuit is the smallest with this share of the empty one's KL."""

_EXACT_WORK, _EXACT_EDGES, _EXACT_PAIRS = 5e11, 600, (64, 256)
_GRADIENT_WORK, _GRADIENT_PAIRS = 2e11, (16, 2048)
_BATCH_WORK, _BATCH_PAIRS = 3.2e9, (2, 16)
_LEARNING_STEPS, _INTEGRATION_STEPS = 200, 5
_PASSES_PER_GRADIENT = 2.5
_SIZES_TRIED = 100


@dataclass(frozen=True, repr=False)
class Found:
    """A search's `circuit`, the `ranking` that it leads, and the `method`.

    `scores` says how much each of the circuit's edges does in it, the largest first. After a
    learned mask, `start` is the attribution that it began from.
    """

    circuit: Circuit
    scores: Mapping[Edge, float]
    ranking: Ranking
    method: Mapping[str, Any]
    start: Ranking | None = None

    @property
    def edges(self) -> list[Edge]:
        """The circuit's edges, the most important first."""
        return list(self.scores)

    def __repr__(self) -> str:
        return f"{self.circuit!r}\n({describe_method(self.method)})"


@torch.inference_mode(False)
def search(
    model: Model,
    pairs: Pairs,
    edges: int | None = None,
    *,
    method: str = "auto",
    steps: int | None = None,
    seed: int = 0,
) -> Found:
    """A circuit of at most `edges` edges, whose KL from the whole model is low on these pairs.

    It has fewer if more would not help. Without `edges`, it is the ranking's smallest with 1% of
    the empty circuit's KL. The `method` is `exact` patching, `attribution` by integrated
    gradients, or a learned `mask` of so many `steps`. `auto` is the first where that is quick, and
    otherwise the last that applies. Judge the result on other pairs.

    >>> built, counting = models.planted({"L1H1": "abc"}, models.UniqueCount(3, 4), n_heads=2)
    >>> pairs = Pairs.resampled(built, counting.sample(60))
    >>> graph.search(built, pairs, edges=20).circuit.nodes
    ['L0H0', 'L1H1']
    """
    check_method(method)
    edges = None if edges is None else require_count(edges, "edges")
    steps = None if steps is None else require_count(steps, "steps")
    trials = Trials(model, pairs)
    if method == "auto":
        method = _suited(trials, edges)
    if method == "mask" and edges is None:
        raise CircuitsError("A mask is learned for a number of edges. Give one.")

    start = None
    if method == "exact":
        trials, ranking = _exact(trials, seed)
    elif method == "attribution":
        trials, ranking = _attributed(trials, steps, seed)
    else:
        assert edges is not None
        trials, start, ranking = _learned(trials, edges, steps or _LEARNING_STEPS, seed)
    if edges is None:
        circuit = ranking.top(_enough(trials, ranking))
    else:
        circuit = _best(trials, ranking, edges) if method == "exact" else ranking.top(edges)
    how, places = {**ranking.method, "search": method}, circuit.mask.nonzero()[:, 0].tolist()
    if method == "exact":
        by_place = exact.losses(trials, circuit.mask)
        how["score"] = "the rise in KL when it alone is cut from the circuit"
    else:
        by_place = dict(zip(ranking.order.tolist(), ranking.scores.tolist(), strict=True))
    places.sort(key=lambda place: -abs(by_place[place]))
    scores = {trials.graph.edges[place]: by_place[place] for place in places}
    return Found(circuit, scores, ranking, how, start)


@torch.inference_mode(False)
def attribute(
    model: Model, pairs: Pairs, *, of: str = "kl", steps: int | None = None, seed: int = 0
) -> Ranking:
    """Rank every edge by the size of its gradient, integrated over the mask from none to all.

    The gradient is `of` the `"kl"`, or of the pairs' `"score"`. Over all edges the scores sum to
    about the whole change in that. `steps` is 5 for each pair by default, or fewer if that is slow.

    >>> len(graph.attribute(model, Pairs.resampled(model, data[:20])).top(12))
    12
    """
    if of not in ("kl", "score"):
        raise CircuitsError(f"Attribution is of 'kl' or of 'score', not of {of!r:.60}.")
    steps = None if steps is None else require_count(steps, "steps")
    return _attributed(Trials(model, pairs), steps, seed, of_score=of == "score")[1]


def _suited(trials: Trials, edges: int | None) -> str:
    size, fewest = len(trials.graph), min(len(trials.pairs), _EXACT_PAIRS[0])
    work = exact.PASSES_PER_EDGE * size * fewest * float(trials.work.mean())
    if trials.network is None or (size <= _EXACT_EDGES and work <= _EXACT_WORK):
        return "exact"
    return "attribution" if edges is None else "mask"


def _exact(trials: Trials, seed: int) -> tuple[Trials, Ranking]:
    if (size := len(trials.graph)) > MAX_EXACT:
        why = trials.obstacle and f" The other methods do not take this model: {trials.obstacle}."
        raise CircuitsError(
            f"Exact patching takes up to {MAX_EXACT:,} edges, and this graph has {size:,}."
            f"{why or ' Use attribution or a mask.'}"
        )
    passes = exact.PASSES_PER_EDGE * size
    trials = trials.within(_EXACT_WORK / passes, *_EXACT_PAIRS, seed)
    trials.kl([trials.graph.mask()])  # The first pass also prepares the batches.
    began = time.perf_counter()
    trials.kl([~trials.graph.mask()])
    announce("Exact patching", passes / 2 * (time.perf_counter() - began))
    return trials, exact.eliminate(trials)


def _for_gradients(trials: Trials, seed: int) -> tuple[Trials, list[Rows], int]:
    """The pairs, their batches, and as many steps of integration as the budget allows."""
    trials = trials.within(_GRADIENT_WORK, *_GRADIENT_PAIRS, seed)
    size = round(_BATCH_WORK / float(trials.work.mean()))
    size = min(max(size, _BATCH_PAIRS[0]), _BATCH_PAIRS[1])
    steps = min(max(1, int(_GRADIENT_WORK / trials.work.sum())), _INTEGRATION_STEPS)
    return trials, trials.batches(size), steps


def _announce(trials: Trials, rows: Rows, what: str, gradients: float) -> None:
    batch, whole = trials.masked(rows), torch.ones(len(trials.graph))
    began = time.perf_counter()
    next(batch.each([whole]))
    announce(what, gradients * _PASSES_PER_GRADIENT * (time.perf_counter() - began))


def _attributed(
    trials: Trials, steps: int | None, seed: int, of_score: bool = False
) -> tuple[Trials, Ranking]:
    trials, batches, affordable = _for_gradients(trials, seed)
    steps = steps or affordable
    _announce(trials, batches[0], "Attribution", (1 + steps) * len(batches))
    return trials, attribution.rank(trials, batches, steps, seed, of_score)


def _learned(trials: Trials, edges: int, steps: int, seed: int) -> tuple[Trials, Ranking, Ranking]:
    trials, batches, points = _for_gradients(trials, seed)
    gradients = steps * learning.BATCHES_IN_STEP + (2 + 1.5 * points) * len(batches)
    _announce(trials, batches[0], "Learning a mask", gradients)
    start = attribution.rank(trials, batches, points, seed)
    learned = learning.learn(trials, batches, start, edges, steps, seed)
    order, kept = learned.order, learned.top(edges).mask

    # A learned logit says whether an edge is kept, and little about how much it does.
    scores = attribution.integrate(trials, batches[::3], points, seed, kept)
    inside = order[kept[order]]
    inside = inside[scores[inside].abs().argsort(descending=True, stable=True)]
    order = torch.cat([inside, order[~kept[order]]])
    how = {"ranked by": f"a mask learned for {edges:,} edges", "steps": steps}
    how["score"] = "the nats of the circuit's fall in KL that are attributed to it"
    scores = scores.where(kept, 0)[order]
    return trials, start, Ranking(trials.graph, order, scores, trials.pairs.method | how)


def _best(trials: Trials, ranking: Ranking, most: int) -> Circuit:
    """More edges can do worse, where some of them need others that do not fit."""
    sizes = range(1, min(most, len(ranking.order)) + 1)[-_SIZES_TRIED:]
    if not (circuits := [each for each in dict.fromkeys(map(ranking.top, sizes)) if each]):
        return ranking.top(0)
    empty, *found = trials.kl([trials.graph.mask(), *(each.mask for each in circuits)])
    as_good = min(found) + exact.NO_EFFECT * empty
    return next(each for each, kl in zip(circuits, found, strict=True) if kl <= as_good)


def _enough(trials: Trials, ranking: Ranking) -> int:
    (empty,) = trials.kl([trials.graph.mask()])

    def suffices(count: int) -> bool:
        return trials.kl([ranking.top(count).mask])[0] <= ENOUGH * empty

    return bisect_left(range(len(ranking.order)), True, key=suffices)
