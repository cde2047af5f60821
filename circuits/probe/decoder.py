"""Reading a variable from an activation alone, by a linear map.

It is told neither the token nor the position nor any other variable. A reader that took their
effects away first would put into the activation what they say of the variable.
"""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from circuits.probe.additive import Moments

_SHRINKAGES = torch.logspace(2, -8, 21, dtype=torch.float64)  # of the mean variance
_ROUNDING = 1e-13  # of a float32 activation's square
_AS_GOOD = 1.01


@dataclass(frozen=True, eq=False)
class Decoder:
    """`x @ weights + bias` is the numbers; or for classes, a score for each."""

    weights: Float[Tensor, "d size"]
    bias: Float[Tensor, " size"]
    of_classes: bool

    def __call__(self, activations: Float[Tensor, "*cell d"]) -> Shaped[Tensor, "..."]:
        """On the CPU, each cell's class or numbers."""
        outputs = activations.cpu().double() @ self.weights + self.bias
        return outputs.argmax(-1) if self.of_classes else outputs

    @classmethod
    def of(cls, moments: Moments, of_classes: bool, distinct_cells: int) -> "Decoder":
        """From the moments of one term: the nearest class in units of the noise, with all classes
        equally likely; or a ridge regression. Generalised cross-validation picks the shrinkage.
        """
        n, gram = moments.gram[-1, -1], moments.gram[:-1]
        mean, values_mean, squares = moments.cross[-1] / n, gram[:, -1] / n, gram.diagonal() / n
        covariance = moments.square / n - mean.outer(mean)
        cross = moments.cross[:-1] / n - values_mean.outer(mean)
        if covariance.trace() <= _ROUNDING * mean.square().sum():  # The site is constant.
            return cls(torch.zeros_like(cross.T), values_mean, of_classes)

        variances, axes = torch.linalg.eigh(covariance)
        variances = variances.clamp(min=0)
        ridges = _SHRINKAGES[:, None] * variances.mean() + _ROUNDING * mean.square().sum()
        # Dividing by `squares` gives every class the same weight.
        power = ((cross @ axes).square() / squares[:, None]).sum(0)
        explained = (power * (variances + 2 * ridges) / (variances + ridges).square()).sum(1)
        unexplained = (1 - explained / (1 - values_mean.square() / squares).sum()).clamp(min=1e-12)
        freedom = 1 - ((variances / (variances + ridges)).sum(1) + 1) / distinct_cells
        errors = unexplained / freedom.clamp(min=1e-12).square()
        best = int((errors <= _AS_GOOD * errors.min()).byte().argmax())

        if of_classes:
            fit = replace(moments.solve(), shrinkage=float(_SHRINKAGES[best]))
            weights, offsets = fit.discriminant(0)
            return cls(weights, offsets - fit.constant @ weights, True)
        weights = axes / (variances + ridges[best]) @ (cross @ axes).T
        return cls(weights, values_mean - mean @ weights, False)
