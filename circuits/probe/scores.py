"""What a decoder reads on held-out inputs, and how well."""

from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.engine.result import wilson

_RESAMPLES = 400


@dataclass(frozen=True, eq=False)
class Reading:
    """For each held-out cell: its `true` class or numbers, those `read`, and its distinct input."""

    true: Tensor
    read: Tensor
    inputs: Int[Tensor, " cell"]
    size: int
    """How many classes or numbers there are."""

    @property
    def of_classes(self) -> bool:
        return not self.true.is_floating_point()

    @property
    def recalls(self) -> Float[Tensor, " size"]:
        """The share of each class that is read rightly; NaN for one that no cell has."""
        right = self.true[self.read == self.true].bincount(minlength=self.size)
        return right.double() / self.true.bincount(minlength=self.size)

    @cached_property
    def score(self) -> float:
        """Balanced accuracy; or R², averaged over a vector's numbers."""
        if self.of_classes:
            return float(self.recalls.nanmean())
        return 1 - float(self._errors.sum(0).div(self._spreads.sum(0)).mean())

    @property
    def chance(self) -> float:
        """The score of a site that holds nothing."""
        return 1 / len(self.true.unique()) if self.of_classes else 0.0

    @cached_property
    def interval(self) -> tuple[float, float]:
        """95%, counting each distinct input once: Wilson's, or for R² the bootstrap's."""
        if self.of_classes:
            pairs = (self.inputs * self.size + self.true).unique()
            counts = (pairs % self.size).unique(return_counts=True)[1]
            # As many inputs in equal classes would give a mean with the same variance.
            n = min(round(len(counts) ** 2 / float((1 / counts).sum())), int(self.inputs.max()) + 1)
            return wilson(self.score, n)
        errors, spreads, generator = self._errors, self._spreads, torch.Generator().manual_seed(0)
        n = len(errors)
        draws = (torch.randint(n, (n,), generator=generator) for _ in range(_RESAMPLES))
        ratios = torch.stack([(errors[d].sum(0) / spreads[d].sum(0)).mean() for d in draws])
        low, high = (1 - ratios).nanquantile(ratios.new_tensor([0.025, 0.975])).tolist()
        return low, high

    @property
    def _errors(self) -> Float[Tensor, "input number"]:
        return self._by_input(self.read - self.true)

    @property
    def _spreads(self) -> Float[Tensor, "input number"]:
        return self._by_input(self.true - self.true.mean(0))

    def _by_input(self, gaps: Float[Tensor, "cell size"]) -> Float[Tensor, "input number"]:
        """Sums of squares, for those of the numbers that vary."""
        squares = gaps[:, (self.true != self.true[0]).any(0)].square()
        totals = squares.new_zeros(int(self.inputs.max()) + 1, squares.shape[1])
        return totals.index_add(0, self.inputs, squares)
