"""Start from every edge into a head, and drop those that the twins' answers do not need."""

from collections.abc import Mapping, Sequence

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import partition, patch
from circuits.data import Data, Inputs, Task
from circuits.engine.result import in_any_place
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.language.edge import Edge
from circuits.model import Adapter, Model
from circuits.model.sites import Site, Sites, parse_head, parse_sites
from circuits.routes.measuring import effects
from circuits.routes.patching import patcher
from circuits.routes.route import Route
from circuits.routes.twins import every_edge, paired
from circuits.table import percent

SLACK = 0.05  # of the changed answers, that dropping edges may lose
GOOD = 0.95  # A score that reaches this is not allowed to fall below it.
CARRIED = 0.5  # of the changed answers must follow every edge, for there to be a route
_ONE_BY_ONE = 12  # edges; with more left, several may go after one ranking
_MEASURED = 500  # pairs, for a route's effects


def find(
    model: Model, inputs: Inputs, twins: Inputs, into: Sites, *, slack: float = SLACK, seed: int = 0
) -> Route:
    """The route into the heads `into`, for twins that pair up with the inputs row by row.

    Only answers that the model gives differently to an input and its twin count. Half of the
    pairs serve the search, and the others give the score.

    >>> built, _ = models.load("unique-count-built")
    >>> routes.find(built, *patch.twins(task, data, "c"), into="L1H3").edges
    (L0H2 at ANS → L1H3.q,)
    """
    return _find(Adapter(model), inputs, twins, into, slack, seed)


def of_symbols(
    model: Model,
    task: Task,
    into: Mapping[str, Sites] | None = None,
    n: int = 2000,
    seed: int = 0,
) -> dict[str, Route]:
    """For a counter, each symbol's route, on twins of up to `n` inputs that hold it.

    `into` gives the heads of each symbol. By default they are those of `partition.discover`: all
    that share a symbol, and a symbol that no head counts is left out.

    >>> built, _ = models.load("unique-count-built")
    >>> routes.of_symbols(built, task, {"a": "L1H2"}, n=200)["a"].edges
    (L0H0 at symbols → L1H2.v,)
    """
    if into is None:
        into = partition.discover(model, task, n, seed).heads
    adapter, data, routes = Adapter(model), task.sample(n, seed=seed), {}
    for symbol, heads in into.items():
        holding = partition.with_twins(task, data, symbol, n // 4, seed)
        inputs, twins = patch.twins(task, holding, symbol, seed)
        routes[symbol] = _find(adapter, inputs, twins, heads, SLACK, seed)
    return routes


def _find(
    adapter: Adapter, inputs: Inputs, source: Inputs, into: Sites, slack: float, seed: int
) -> Route:
    receivers = [Site(*parse_head(site)) for site in parse_sites(into)]
    if not receivers:
        raise CircuitsError("A route needs a head to end in, such as L1H0.")
    if not 0 <= slack < 1:
        raise CircuitsError(f"slack is a share of the answers, from 0 to below 1, not {slack}.")
    for site in receivers:
        site.check(adapter)
    data, twins = paired(adapter, inputs, source)
    method = data.method | {"into": [str(site) for site in receivers], "slack": slack}

    ours, theirs = (run(adapter.model, rows).logits for rows in (data, twins))
    changed = ~data.target.same(ours, theirs) & data.scored.cpu()
    differing = in_any_place(changed)
    searched = _half(data, twins, differing, seed)
    fresh = differing & ~searched
    if not searched.any():
        return Route((), method, reason="the model's answers differ on under two distinct pairs")
    method |= {"pairs searched": int(searched.sum()), "pairs scored": int(fresh.sum())}

    every = every_edge(adapter, data, receivers)
    search, test = (
        _Judge(adapter, data[rows], twins[rows], every, theirs[rows], changed[rows])
        for rows in (searched, fresh)
    )
    ceiling = test.score(test.patcher.live)
    if (best := search.score(search.patcher.live)) < CARRIED:
        reason = f"with every edge patched, only {percent(ceiling)} of answers become the twin's"
        return Route((), method, ceiling=ceiling, reason=reason)
    floor = best - slack
    if best >= GOOD and slack <= SLACK:
        floor = max(floor, GOOD)
    edges = _pruned(search, floor)
    does = effects(adapter.model, data[fresh][:_MEASURED], twins[fresh][:_MEASURED], edges)
    return Route(tuple(edges), method, test.score(edges), ceiling, effects=does)


def _half(data: Data, twins: Data, rows: Bool[Tensor, " n"], seed: int) -> Bool[Tensor, " n"]:
    """About half of these rows, such that no pair is both among them and among the others."""
    pairs = torch.cat([data.tokens, twins.tokens], 1) * data.unpadded.repeat(1, 2)
    kinds = pairs.unique(dim=0, return_inverse=True)[1]
    distinct = kinds[rows].unique()
    order = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(seed))
    return rows & torch.isin(kinds, distinct[order[: len(order) // 2]])


class _Judge:
    """How close patching some edges brings the changed answers to the twins'."""

    def __init__(
        self,
        adapter: Adapter,
        data: Data,
        twins: Data,
        edges: Sequence[Edge],
        wanted: Tensor,
        changed: Tensor,
    ) -> None:
        self.patcher, self.target = patcher(adapter, data, twins, edges), data.target
        self.wanted, self.counted = wanted[changed], changed[data.scored]
        self.answers = self.target.as_answers(self.wanted)

    def merit(self, edges: Sequence[Edge]) -> tuple[float, float]:
        """The score; and to break ties, the loss on the twins' answers, negated."""
        logits = self.patcher.logits(edges)[self.counted]
        score = self.target.right(logits, self.answers).double().mean()
        return float(score), -float(self.target.loss(logits, self.answers).mean())

    def score(self, edges: Sequence[Edge]) -> float:
        return self.merit(edges)[0]


def _pruned(judge: _Judge, floor: float) -> list[Edge]:
    edges = judge.patcher.live
    while len(edges) > 1:
        merits = {edge: judge.merit([e for e in edges if e is not edge]) for edge in edges}
        spare = sorted(edges, key=merits.__getitem__, reverse=True)
        if merits[spare[0]][0] < floor:
            break
        # Ranking takes a pass for each edge, so a long list loses what it can in one go.
        count, held = max(1, len(edges) - _ONE_BY_ONE), max(floor, judge.score(edges) - SLACK / 10)
        while count > 1 and judge.score(spare[count:]) < held:
            count //= 2
        edges = [edge for edge in edges if edge not in spare[:count]]
    return edges
