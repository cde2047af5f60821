"""Means and their ratios, with 95% intervals from resampling the pairs."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.runtime.threads import spans

_RESAMPLES = 2000
_FEWEST = 5  # An interval from fewer different inputs would be far too narrow.

EachPair = Float[Tensor, " n"]


class Resampled:
    """Rows with one number in `groups` are drawn together. Every figure gets the same draws."""

    def __init__(self, groups: Int[Tensor, " n"], seed: int) -> None:
        self.groups, self.sizes, self.seed = groups, groups.bincount(), seed

    def _means(self, values: EachPair) -> Float[Tensor, " resample"]:
        generator, n = torch.Generator().manual_seed(self.seed), len(self.sizes)
        counts = [rows.stop - rows.start for rows in spans(_RESAMPLES, 1 + 2**22 // n)]
        draws = (torch.randint(n, (count, n), generator=generator) for count in counts)
        totals = self.groups.bincount(values)
        return torch.cat([totals[each].sum(1) / self.sizes[each].sum(1) for each in draws])

    def _ends(self, resampled: Float[Tensor, " resample"]) -> list[float]:
        if len(self.sizes) < _FEWEST:
            return [math.nan, math.nan]
        return resampled.quantile(resampled.new_tensor([0.025, 0.975])).tolist()

    def interval(self, values: EachPair) -> list[float]:
        """The mean, and its interval."""
        return [float(values.mean()), *self._ends(self._means(values))]

    def ratio(self, part: EachPair, whole: EachPair, scale: float) -> list[float]:
        if math.isnan(share := share_of(part, whole, scale)):
            return [math.nan] * 3
        low, high = self._ends(wholes := self._means(whole))
        if low <= 0 <= high:
            return [share, math.nan, math.nan]
        return [share, *self._ends(self._means(part) / wholes)]


def share_of(part: EachPair, whole: EachPair, scale: float) -> float:
    """NaN if the whole is no more than the rounding error of numbers of this scale."""
    return float(part.mean() / whole.mean()) if abs(whole.mean()) > 1e-5 * scale else math.nan
