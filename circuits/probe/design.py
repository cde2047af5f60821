"""What is fitted: some cells, their variables, and the token and the position beside those."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.data import Data
from circuits.probe.additive import BACKGROUND, Moments, Summand
from circuits.probe.decoder import Decoder
from circuits.probe.splits import HeldOut
from circuits.probe.values import NO_CLASS, Values

_MOST_BACKGROUND = 1024  # classes; rarer tokens count as noise


class Design:
    """Variables that have values in the same cells. Only those cells are kept, in order of row.

    The `terms` are the variables, and then whichever of the token and the position vary.
    """

    def __init__(self, variables: Sequence[Values], data: Data, held: HeldOut) -> None:
        known, self.held = variables[0].known, held
        self.rows, self.columns = known.nonzero(as_tuple=True)
        self.names, self.classes = [v.name for v in variables], [v.classes for v in variables]
        cells, fitted = [values.grid[known] for values in variables], ~held.rows[self.rows]
        self.held_values = [column[~fitted] for column in cells]
        self.held_inputs = held.inputs[self.rows[~fitted]].unique(return_inverse=True)[1]
        places = self.columns - data.first[self.rows]
        self.distinct_cells = len(
            (held.inputs[self.rows] * known.shape[1] + places)[fitted].unique()
        )

        self.terms: list[Summand] = []
        self.regressors: list[Tensor] = []
        self._scales: list[_Scale | None] = []
        for classes, column in zip(self.classes, cells, strict=True):
            scale = None if classes else _Scale.of(column[fitted])
            self._scales.append(scale)
            self.regressors.append(scale.unit(column) if scale else column)
            self.terms.append(Summand(len(scale.from_unit if scale else classes or ())))
        self.background: list[str] = []
        for name, fact in (("the token", data.tokens[known]), ("the position", places)):
            if not fact.is_floating_point():
                self._add_background(name, fact, fact[fitted])

    def _add_background(self, name: str, fact: Tensor, fitted: Tensor) -> None:
        kinds, counts = fitted.unique(return_counts=True)
        if len(kinds) > 1:
            kept = kinds[counts.argsort(descending=True, stable=True)[:_MOST_BACKGROUND]]
            index = torch.full((int(fact.max()) + 1,), NO_CLASS)
            index[kept] = torch.arange(len(kept))
            self.background.append(name)
            self.regressors.append(index[fact])
            # A token that is left out pulls on the code by its count. The others must pull as
            # hard, or it would decide the code alone.
            left_out = counts.sort(descending=True).values[_MOST_BACKGROUND:]
            self.terms.append(
                Summand(len(kept), float(left_out[0]) if len(left_out) else BACKGROUND)
            )

    def within(self, batch: Int[Tensor, " batch"]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The cells of these rising rows, and their index into the batch's activations."""
        cells = torch.isin(self.rows, batch).nonzero()[:, 0]
        return cells, (torch.searchsorted(batch, self.rows[cells]), self.columns[cells])

    def solve(self, moments: Moments) -> list[tuple[Tensor, Decoder]]:
        """Each variable's vectors and decoder, in the variable's own units."""
        solved, effects = [], moments.solve().effects
        for term, scale in enumerate(self._scales):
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
