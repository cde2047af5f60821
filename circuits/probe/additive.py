"""An activation as a sum of effects, one for each variable, fitted jointly by least squares.

The fit needs only sums over the cells, so it can take them a batch at a time. All is in float64 on
the CPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from jaxtyping import Float, Int
from torch import Tensor

Column = Int[Tensor, " cell"] | Float[Tensor, "cell _size"]
"""A term's values: each cell's class, or −1 for one that is unknown; or each cell's numbers."""

VARIABLE, BACKGROUND, DETAIL = 1e-6, 1e-3, 1.0
"""Penalties. Of terms that could explain the same thing, the one with the least penalty does."""
_SHRINKAGE = 1e-4  # of the mean variance, so that no direction counts as free of noise


@dataclass(frozen=True)
class Summand:
    """`size` is its number of classes, or of numbers."""

    size: int
    penalty: float = VARIABLE


class Moments:
    """The sums over cells that a fit needs."""

    def __init__(self, terms: Sequence[Summand], width: int) -> None:
        self.terms = [*terms, Summand(1, 0.0)]  # The last is the constant.
        ends = list(accumulate(term.size for term in self.terms))
        self.spans = [slice(end - t.size, end) for t, end in zip(self.terms, ends, strict=True)]
        self.gram = torch.zeros(ends[-1], ends[-1], dtype=torch.float64)
        self.cross = torch.zeros(ends[-1], width, dtype=torch.float64)
        self.square = torch.zeros(width, width, dtype=torch.float64)

    def add(self, activations: Float[Tensor, "cell d"], columns: Sequence[Column]) -> "Moments":
        x = activations.cpu().double()
        given = [*(column.cpu() for column in columns), x.new_ones(len(x), 1)]
        parts = list(zip(self.terms, self.spans, given, strict=True))
        for index, (term, span, column) in enumerate(parts):
            self.cross[span] += _summed(column, term.size, x)
            for other, across, theirs in parts[: index + 1]:
                block = _products(column, term.size, theirs, other.size)
                self.gram[span, across] += block
                if across != span:
                    self.gram[across, span] += block.T
        self.square += x.T @ x
        return self

    def alone(self, term: int) -> "Moments":
        """The sums of a fit with this one term."""
        alone = Moments([self.terms[term]], len(self.square))
        kept = torch.tensor([*range(len(self.gram))[self.spans[term]], -1])
        alone.gram, alone.cross = self.gram[kept][:, kept], self.cross[kept]
        alone.square = self.square.clone()
        return alone

    def solve(self) -> "Additive":
        penalties = [term.penalty for term in self.terms for _ in range(term.size)]
        weights = torch.linalg.solve(self.gram + self.gram.new_tensor(penalties).diag(), self.cross)
        n, explained = self.gram[-1, -1], weights.T @ self.cross
        noise = (self.square - explained - explained.T + weights.T @ self.gram @ weights) / n
        variance = float(self.square.trace() / n - (self.cross[-1] / n).square().sum())
        *effects, constant = (weights[span] for span in self.spans)
        return Additive(tuple(effects), constant[0], noise, variance)


@dataclass(frozen=True)
class Additive:
    """For each term, a vector for each class or number. `noise` is the covariance of the rest,
    and `variance` the activations' own, summed over their directions. Reading adds a share of
    the mean variance, the `shrinkage`, to the noise in every direction.
    """

    effects: tuple[Tensor, ...]
    constant: Tensor
    noise: Tensor
    variance: float
    shrinkage: float = _SHRINKAGE

    def effect(self, term: int, column: Column) -> Float[Tensor, "cell d"]:
        vectors = self.effects[term]
        if column.is_floating_point():
            return column.double() @ vectors
        return vectors[column] * (column >= 0)[:, None]

    def predict(self, columns: Sequence[Column | None]) -> Float[Tensor, "*cell d"]:
        """The terms whose column is None are left out; with none given, it is the constant."""
        effects = (self.effect(i, column) for i, column in enumerate(columns) if column is not None)
        return sum(effects, self.constant)

    def nearest(self, term: int, rest: Float[Tensor, "cell d"]) -> Int[Tensor, " cell"]:
        """The class whose vector is nearest, in units of the noise, to an activation from which
        the constant and the other terms' effects have been taken.
        """
        filters, offsets = self.discriminant(term)
        return (rest.double() @ filters + offsets).argmax(1)

    def discriminant(self, term: int) -> tuple[Float[Tensor, "d size"], Float[Tensor, " size"]]:
        """The weights and biases of the linear scores whose largest is the nearest class's."""
        vectors = self.effects[term]
        filters = torch.cholesky_solve(vectors.T, self._noise_factor)
        return filters, -(vectors * filters.T).sum(1) / 2

    @cached_property
    def _noise_factor(self) -> Float[Tensor, "d d"]:
        width = len(self.noise)
        rounding = 1e-12 * self.constant.square().sum()
        floor = self.shrinkage * max(self.variance, 1e-20) / width + rounding
        return torch.linalg.cholesky(self.noise + floor * torch.eye(width, dtype=torch.float64))


def _summed(column: Column, size: int, x: Float[Tensor, "cell d"]) -> Float[Tensor, "size d"]:
    if column.is_floating_point():
        return column.double().T @ x
    return x.new_zeros(size + 1, x.shape[1]).index_add_(0, column + 1, x)[1:]


def _products(one: Column, size: int, other: Column, other_size: int) -> Float[Tensor, "a b"]:
    if other.is_floating_point():
        return _summed(one, size, other.double())
    if one.is_floating_point():
        return _summed(other, other_size, one.double()).T
    pairs = (one * other_size + other)[(one >= 0) & (other >= 0)]
    return pairs.bincount(minlength=size * other_size).view(size, other_size).double()
