"""How good a ranking's first edges are, at each size."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.graph.intervals import share_of
from circuits.graph.ranking import Ranking, require_count
from circuits.graph.trials import Trials
from circuits.model import Model
from circuits.pairs import Pairs
from circuits.table import Table, Tabular

MIB_SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True, repr=False)
class Curves(Tabular):
    """`kl` and `faithfulness` have a row for each ranking and a column for each number of edges.

    `areas` has MIB's `CPR` and `CMD`: the areas under the faithfulness and under its distance from
    1, from 0.1% to 100% of the edges.
    """

    kl: Table
    faithfulness: Table
    areas: Table


def curves(
    model: Model,
    rankings: Ranking | Mapping[str, Ranking],
    pairs: Pairs,
    against: str = "pairs",
    *,
    sizes: Iterable[int] | int = (),
    seed: int = 0,
) -> Curves:
    """Keep each ranking's first edges, at MIB's ten sizes and at `sizes`, beside a random ranking.

    >>> pairs = Pairs.resampled(model, data[:20])
    >>> graph.curves(model, graph.Ranking.random(graph.Graph.of(model), 1), pairs).kl.frame.shape
    (2, 7)
    """
    named = rankings if isinstance(rankings, Mapping) else {"ranking": rankings}
    if not all(isinstance(each, Ranking) for each in named.values()):
        raise CircuitsError("Expected a Ranking, such as a search's .ranking, or a dict of them.")
    trials = Trials(model, pairs, against, seed)
    for each in named.values():
        each.graph.check_same(trials.graph)
    sizes = sizes if isinstance(sizes, Iterable) else [sizes]
    return traced(trials, named, [require_count(size, "A size", 0) for size in sizes], seed)


def traced(trials: Trials, named: Mapping[str, Ranking], extra: list[int], seed: int) -> Curves:
    graph = trials.graph
    named = {**named, "random": named.get("random", Ranking.random(graph, seed))}
    standard = [int(share * len(graph)) for share in MIB_SHARES]
    sizes = sorted({0, *standard, *(min(size, len(graph)) for size in extra)})
    masks = [ranking.first(size) for ranking in named.values() for size in sizes[1:-1]]
    found = trials.figures([graph.mask(), ~graph.mask(), *masks], "curves")

    def by_ranking(values: Float[Tensor, "mask n"]) -> Float[Tensor, "ranking size n"]:
        ends = values[:2].expand(len(named), -1, -1)
        between = values[2:].view(len(named), len(sizes) - 2, -1)
        return torch.cat([ends[:, :1], between, ends[:, 1:]], 1)

    gains, scale = by_ranking(found.score) - found.score[0], float(found.score[:2].abs().mean())
    shares = gains.new_tensor([[share_of(gain, row[-1], scale) for gain in row] for row in gains])
    at, heights = gains.new_tensor(MIB_SHARES), shares[:, [sizes.index(size) for size in standard]]
    areas = torch.stack([torch.trapezoid(y, at) for y in (heights, (1 - heights).abs())], 1)
    rows, columns, method = ("ranking", list(named)), ("edges", [*map(str, sizes)]), trials.method
    return Curves(
        Table.of("KL from the whole model", by_ranking(found.kl).mean(2), rows, columns, method),
        Table.of("Faithfulness", shares, rows, columns, method),
        Table.of("MIB's areas", areas, rows, ("", ["CPR", "CMD"]), method),
    )
