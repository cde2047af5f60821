"""Unit vectors that overlap as little as possible, for more letters than dimensions."""

import math
from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize


def overlaps(vectors: Float[Tensor, "n d"]) -> Float[Tensor, "n n"]:
    """Cosines between different vectors; the diagonal is zero."""
    unit = normalize(vectors, dim=1)
    return unit @ unit.T * (1 - torch.eye(len(unit), dtype=unit.dtype))


def coherence(vectors: Float[Tensor, "n d"]) -> float:
    return float(overlaps(vectors).abs().max())


def welch(n: int, d: int) -> float:
    """No `n` unit vectors in `d` dimensions have a lower coherence than this."""
    return math.sqrt(max(0, n - d) / (d * (n - 1)))


def fewest_dimensions(n: int, limit: float) -> int:
    """Below this, the Welch bound rules out a coherence under `limit`. It may not be enough."""
    return next(d for d in range(1, n + 1) if welch(n, d) < limit)


@cache
@torch.inference_mode(False)
def search(n: int, d: int, seed: int = 0) -> Float[Tensor, "n d"]:
    """Minimise ever higher norms of the overlaps, which tend to their maximum."""
    if d >= n:
        return torch.eye(n, d, dtype=torch.float64)
    generator = torch.Generator().manual_seed(seed)
    vectors = torch.randn(n, d, generator=generator, dtype=torch.float64, requires_grad=True)
    for power in (4, 16, 64, 256):
        optimiser = torch.optim.LBFGS([vectors], max_iter=100, line_search_fn="strong_wolfe")

        def loss(power: int = power) -> Tensor:
            vectors.grad = None
            value = (overlaps(vectors).square() + 1e-30).log().mul(power / 2).logsumexp((0, 1))
            value.backward()
            return value.detach()

        optimiser.step(loss)
    return normalize(vectors.detach(), dim=1)
