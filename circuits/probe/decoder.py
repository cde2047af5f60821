"""Reading a variable from an activation alone, by a linear map.

It is told neither the token nor the position nor any other variable. A reader that took their
effects away first would put into the activation what they say of the variable.
"""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from circuits.probe.additive import Moments

_SHRINKAGES = torch.logspace(2, -8, 21, dtype=torch.float64)  # of the mean variance
_ROUNDING = 1e-13  # of a float32 activation's square
_AS_GOOD = 1.01
MOST_REFINED = 4000  # cells
_NEARLY_ALL, _ABOVE_CHANCE, _GAIN = 0.98, 0.1, 0.02  # of balanced accuracy
_STEPS, _DECAY, _WHITENING = 60, 1e-5, 1e-3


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

    def refined(self, x: Float[Tensor, "cell d"], classes: Int[Tensor, " cell"]) -> "Decoder":
        """The nearest class reads poorly where classes differ in spread, as a sign's zero does.

        A logistic regression takes its place, if that reads more of the cells that it was not
        fitted on.
        """
        spared, size = torch.arange(len(x)) % 4 == 0, len(self.bias)
        ours = _recall(self(x[spared]), classes[spared])
        if not 1 / size + _ABOVE_CHANCE < ours < _NEARLY_ALL or spared.all():
            return self
        other = _logistic(x[~spared].cpu().double(), classes[~spared], size)
        return other if _recall(other(x[spared]), classes[spared]) > ours + _GAIN else self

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


def some(n: int) -> Bool[Tensor, " cell"]:
    """Which of so many cells a decoder is refined on."""
    return torch.randperm(n, generator=torch.Generator().manual_seed(0)) < MOST_REFINED


def _recall(read: Int[Tensor, " cell"], classes: Int[Tensor, " cell"]) -> float:
    return float((classes.bincount((read == classes).double()) / classes.bincount()).nanmean())


def _logistic(x: Float[Tensor, "cell d"], classes: Int[Tensor, " cell"], size: int) -> Decoder:
    """Every class counts alike. It is fitted in whitened directions, where few steps suffice."""
    mean = x.mean(0)
    variances, axes = torch.linalg.eigh((x - mean).T @ (x - mean) / len(x))
    whiten = axes / (variances.clamp(min=0) + _WHITENING * variances.mean()).sqrt()
    features = torch.cat([(x - mean) @ whiten, x.new_ones(len(x), 1)], 1)
    wanted = torch.nn.functional.one_hot(classes, size).double()
    shares = 1 / classes.bincount()[classes].double()[:, None]
    shares, weights = shares / shares.sum(), x.new_zeros(features.shape[1], size)

    def loss() -> Tensor:
        """With its gradient by hand, so that the caller's grad mode does not matter."""
        logs = (features @ weights).log_softmax(1)
        weights.grad = features.T @ (shares * (logs.exp() - wanted)) + _DECAY * weights
        return -(shares * wanted * logs).sum() + _DECAY * weights.square().sum() / 2

    torch.optim.LBFGS(
        [weights], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
    ).step(loss)
    slopes = whiten @ weights[:-1]
    return Decoder(slopes, weights[-1] - mean @ slopes, of_classes=True)
