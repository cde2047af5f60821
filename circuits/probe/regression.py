"""Fit and score variables at many sites and positions, in two passes over the inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.data import Data
from circuits.model import Adapter, Model
from circuits.model.sites import Site
from circuits.probe.additive import Moments
from circuits.probe.cells import activations, width_bound
from circuits.probe.decoder import MOST_REFINED, Decoder, some
from circuits.probe.design import Design
from circuits.probe.scores import Reading

_MOST_SUMS = 2**25  # numbers in the moments of one pass

Place = tuple[Site, Design]


@dataclass(frozen=True, eq=False)
class Regression:
    """One variable at one site: its vectors, its decoder, and what that reads on held-out cells."""

    vectors: Float[Tensor, "size d"]
    decoder: Decoder
    reading: Reading


def regress(
    model: Model, data: Data, places: Sequence[Place], batch_size: int | None = None
) -> dict[Place, list[Regression]]:
    """Each design's variables at its site. The designs hold out the same inputs."""
    held, regressions = places[0][1].held.rows, {}
    for group in _groups(model, places):
        moments: dict[Place, Moments] = {}
        examples: dict[Place, list[list[Tensor]]] = {place: [] for place in group}
        chosen = {design: some(len(design.rows)) for _, design in group}
        for (site, design), cells, x in _cells(model, data, ~held, group, batch_size):
            if (site, design) not in moments:
                moments[site, design] = Moments(design.terms, x.shape[1])
            columns, kept = (
                [regressor[cells] for regressor in design.regressors],
                chosen[design][cells],
            )
            moments[site, design].add(x, columns)
            if any(design.classes):
                examples[site, design].append(
                    [x.cpu()[kept], *(column[kept] for column in columns)]
                )
        solved = {
            place: _solved(place[1], moments.pop(place), examples.pop(place)) for place in group
        }

        batches: dict[Place, list[list[Tensor]]] = {place: [] for place in group}
        for place, _, x in _cells(model, data, held, group, batch_size):
            batches[place].append([decoder(x) for _, decoder in solved[place]])
        for site, design in group:
            read = map(torch.cat, zip(*batches[site, design], strict=True))
            variables = zip(solved[site, design], design.held_values, read, strict=True)
            regressions[site, design] = [
                Regression(vectors, decoder, Reading(true, read, design.held_inputs, len(vectors)))
                for (vectors, decoder), true, read in variables
            ]
    return regressions


def _solved(
    design: Design, moments: Moments, examples: list[list[Tensor]]
) -> list[tuple[Tensor, Decoder]]:
    """Each variable's vectors and decoder. `examples` has some activations and their columns."""
    if not examples:
        return design.solve(moments)
    x, *columns = map(torch.cat, zip(*examples, strict=True))
    return [
        (vectors, decoder.refined(x, column) if decoder.of_classes else decoder)
        for (vectors, decoder), column in zip(design.solve(moments), columns, strict=False)
    ]


def _cells(
    model: Model, data: Data, rows: Bool[Tensor, " n"], group: list[Place], batch_size: int | None
) -> Iterator[tuple[Place, Tensor, Tensor]]:
    """For each batch of the rows and each place: which of its cells, and their activations."""
    sites, designs = (list(dict.fromkeys(parts)) for parts in zip(*group, strict=True))
    wanted = torch.zeros_like(rows).index_fill(0, torch.cat([d.rows for d in designs]), True)
    for batch, by_site in activations(model, data, rows & wanted, sites, batch_size):
        within = {design: design.within(batch) for design in designs}
        for site, design in group:
            cells, index = within[design]
            yield (site, design), cells, by_site[str(site)][index]


def _groups(model: Model, places: Sequence[Place]) -> list[list[Place]]:
    """As many in each as can share a pass, by the memory of their sums."""
    cfg, groups, used = Adapter(model).cfg, list[list[Place]](), _MOST_SUMS
    for site, design in places:
        sums = (width_bound(site, cfg) + sum(term.size for term in design.terms)) ** 2
        sums += min(MOST_REFINED, len(design.rows)) * width_bound(site, cfg) // 2  # in float32
        if used + sums > _MOST_SUMS:
            groups.append([])
            used = 0
        groups[-1].append((site, design))
        used += sums
    return groups
