"""What a share that was measured on a sample shows, in all and for each answer."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

_LEVEL = 0.05  # the chance of calling any answer lost, when none is


def wilson(rate: float, n: int) -> tuple[float, float]:
    """The 95% interval of a share of `n` independent trials."""
    z2 = 1.959964**2 / n
    centre, spread = rate + z2 / 2, math.sqrt(z2 * (rate * (1 - rate) + z2 / 4))
    low, high = (centre - spread) / (1 + z2), (centre + spread) / (1 + z2)
    return (0.0 if rate == 0 else low), (1.0 if rate == 1 else high)


@dataclass(frozen=True)
class KeptAnswers:
    """For each answer that occurs, by its code: how often it does, and how often it is kept."""

    codes: Int[Tensor, " answer"]
    counts: Int[Tensor, " answer"]
    kept: Int[Tensor, " answer"]

    @classmethod
    def of(cls, answers: Int[Tensor, " n"], kept: Bool[Tensor, " n"]) -> "KeptAnswers":
        codes, index, counts = answers.cpu().unique(return_inverse=True, return_counts=True)
        return cls(codes, counts, index[kept.cpu()].bincount(minlength=len(codes)))

    @property
    def shares(self) -> Float[Tensor, " answer"]:
        """The share of each answer that is kept."""
        return self.kept.double() / self.counts

    @property
    def commonest(self) -> float:
        """The share that always giving the commonest answer would keep."""
        return int(self.counts.max()) / int(self.counts.sum())

    def lost(self, least: float) -> dict[int, float]:
        """The codes whose share is clearly under `least`, with that share, the lowest first.

        The test is the exact binomial one, with Bonferroni's correction for the number of answers.
        """
        shares = self.shares
        return {
            int(self.codes[i]): float(shares[i])
            for i in shares.argsort(stable=True)[: int((shares < least).sum())]
            if _at_most(int(self.kept[i]), int(self.counts[i]), least) < _LEVEL / len(shares)
        }


def _at_most(hits: int, trials: int, rate: float) -> float:
    """The chance of so few hits, or fewer."""
    law = torch.distributions.Binomial(trials, torch.tensor(rate, dtype=torch.float64))
    return float(law.log_prob(torch.arange(hits + 1, dtype=torch.float64)).exp().sum())
