"""Fit and score variables at many sites and positions, in two passes over the inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.data import Data
from circuits.model import Adapter, Model
from circuits.model.sites import Site
from circuits.probe.additive import BACKGROUND, DETAIL, Moments, Term
from circuits.probe.cells import activations, width_bound
from circuits.probe.decoder import Decoder
from circuits.probe.scores import Reading
from circuits.probe.splits import HeldOut
from circuits.probe.values import NO_CLASS, Values

_MOST_BACKGROUND = 1024  # classes; rarer tokens count as noise
_MOST_SUMS = 2**25  # numbers in the moments of one pass


class Design:
    """The terms of a fit: variables that have values in the same cells, and then the token and the
    position, where those vary.
    """

    def __init__(self, variables: Sequence[Values], data: Data, held: HeldOut) -> None:
        self.variables, self.held, self.cells = variables, held, variables[0].known
        self.fitted = self.cells & ~held.rows[:, None]
        self.scales = [
            _Scale.of(v.grid[self.fitted]) if v.classes is None else None for v in variables
        ]
        self.terms = [
            Term(scale.to_unit.shape[1] if scale else values.size)
            for values, scale in zip(variables, self.scales, strict=True)
        ]
        facts = {"token": data.tokens, "position": data.positions.expand_as(self.cells)}
        self.background: dict[str, Tensor] = {}
        for name, fact in facts.items():
            if not fact.is_floating_point():
                self._add_background(name, fact.cpu())

    def _add_background(self, name: str, fact: Int[Tensor, "n pos"]) -> None:
        kinds, counts = fact[self.fitted].unique(return_counts=True)
        if len(kinds) > 1:
            kept = kinds[counts.argsort(descending=True, stable=True)[:_MOST_BACKGROUND]]
            index = torch.full((int(kinds.max()) + 1,), NO_CLASS)
            index[kept] = torch.arange(len(kept))
            self.background[name] = index[fact.where(self.fitted, 0)]
            # With a small penalty, the few cells that are left out would decide the code alone.
            self.terms.append(Term(len(kept), BACKGROUND if len(kept) == len(kinds) else DETAIL))

    def columns(self, rows: Int[Tensor, " batch"]) -> list[Tensor]:
        cells = self.cells[rows]
        columns = [values.grid[rows][cells] for values in self.variables]
        scaled = [s.unit(c) if s else c for c, s in zip(columns, self.scales, strict=True)]
        return [*scaled, *(grid[rows][cells] for grid in self.background.values())]

    @cached_property
    def distinct_cells(self) -> int:
        """Of the fitted ones, with copies of an input counted once."""
        counts = torch.zeros_like(self.held.inputs)
        return int(counts.scatter_reduce(0, self.held.inputs, self.fitted.sum(1), "amax").sum())

    def solve(self, moments: Moments) -> list[tuple[Tensor, Decoder]]:
        """Each variable's vectors and decoder, in the variable's own units."""
        solved, effects = [], moments.solve().effects
        for term, scale in enumerate(self.scales):
            decoder = Decoder.of(moments.alone(term), scale is None, self.distinct_cells)
            if scale is None:
                solved.append((effects[term].clone(), decoder))
            else:
                weights, bias = decoder.weights @ scale.from_unit, decoder.bias @ scale.from_unit
                own = Decoder(weights, bias + scale.mean, of_classes=False)
                solved.append((scale.to_unit @ effects[term], own))
        return solved


@dataclass(frozen=True, eq=False)
class _Scale:
    """Numbers as uncorrelated ones of unit variance, so that their units do not meet the penalties,
    and so that probabilities, which sum to one, lose the direction in which they never vary.
    """

    mean: Float[Tensor, " size"]
    to_unit: Float[Tensor, "size rank"]
    from_unit: Float[Tensor, "rank size"]

    @classmethod
    def of(cls, numbers: Float[Tensor, "cell size"]) -> "_Scale":
        mean, varies = numbers.mean(0), (numbers != numbers[0]).any(0)
        deviations = numbers.std(0).where(varies, 1)
        standard = (numbers - mean) * varies / deviations
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(numbers))
        kept = variances > 1e-9 * variances[-1]
        sizes, axes = variances[kept].sqrt(), axes[:, kept]
        return cls(mean, axes / sizes / deviations[:, None], (axes * sizes).T * deviations)

    def unit(self, numbers: Float[Tensor, "cell size"]) -> Float[Tensor, "cell rank"]:
        return (numbers - self.mean) @ self.to_unit


@dataclass(frozen=True, eq=False)
class Regression:
    """One variable at one site: its vectors, its decoder, and what that reads on held-out cells."""

    vectors: Float[Tensor, "size d"]
    decoder: Decoder
    reading: Reading


def regress(
    model: Model,
    data: Data,
    sites: Sequence[Site],
    designs: Sequence[Design],
    batch_size: int | None = None,
) -> Iterator[tuple[Site, Design, list[Regression]]]:
    """Each design at each site. The designs hold out the same inputs."""
    held, wanted = designs[0].held.rows, torch.stack([d.cells.any(1) for d in designs]).any(0)

    def cells(
        rows: Bool[Tensor, " n"], group: list[tuple[Site, Design]]
    ) -> Iterator[tuple[tuple[Site, Design], Tensor, Tensor]]:
        read = list(dict.fromkeys(site for site, _ in group))
        for batch, by_site in activations(model, data, rows & wanted, read, batch_size):
            for site, design in group:
                yield (site, design), batch, by_site[str(site)][design.cells[batch]]

    for group in _groups(model, sites, designs):
        moments: dict[tuple[Site, Design], Moments] = {}
        for place, batch, x in cells(~held, group):
            if place not in moments:
                moments[place] = Moments(place[1].terms, x.shape[1])
            moments[place].add(x, place[1].columns(batch))
        solved = {place: place[1].solve(moments.pop(place)) for place in group}
        decoded: dict[tuple[Site, Design], list[list[Tensor]]] = {place: [] for place in group}
        for place, _, x in cells(held, group):
            decoded[place].append([decoder(x) for _, decoder in solved[place]])
        for site, design in group:
            by_variable = zip(*decoded.pop((site, design)), strict=True)
            fits = zip(design.variables, solved[site, design], by_variable, strict=True)
            yield (
                site,
                design,
                [
                    Regression(vectors, decoder, Reading.of(values, design.held, torch.cat(parts)))
                    for values, (vectors, decoder), parts in fits
                ],
            )


def _groups(
    model: Model, sites: Sequence[Site], designs: Sequence[Design]
) -> list[list[tuple[Site, Design]]]:
    """As many fits in each as can share a pass, by the memory of their sums."""
    cfg, groups, used = Adapter(model).cfg, list[list[tuple[Site, Design]]](), _MOST_SUMS
    for site in sites:
        for design in designs:
            sums = (width_bound(site, cfg) + sum(term.size for term in design.terms)) ** 2
            if used + sums > _MOST_SUMS:
                groups.append([])
                used = 0
            groups[-1].append((site, design))
            used += sums
    return groups
