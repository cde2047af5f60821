"""Means and their ratios, with 95% intervals from resampling the pairs."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.threads import spans

_RESAMPLES = 2000

EachPair = Float[Tensor, " n"]


class Resampled:
    """Every figure is resampled in the same way, so that differences are paired."""

    def __init__(self, n: int, seed: int) -> None:
        self.n, self.seed = n, seed

    def _means(self, values: EachPair) -> Float[Tensor, " resample"]:
        generator = torch.Generator().manual_seed(self.seed)
        counts = [rows.stop - rows.start for rows in spans(_RESAMPLES, 1 + 2**22 // self.n)]
        draws = (torch.randint(self.n, (count, self.n), generator=generator) for count in counts)
        return torch.cat([values[each].mean(1) for each in draws])

    def _ends(self, resampled: Float[Tensor, " resample"]) -> list[float]:
        if self.n < 2:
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
