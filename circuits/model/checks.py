"""Comparing what we compute from weights with the model's own activations."""

import math
from collections.abc import Iterable
from typing import TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError

T = TypeVar("T")

# Relative. A float64 model often has float32 inside, in its norms or its rotary tables.
_TOLERANCE = {torch.float64: 1e-5, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def tolerance(dtype: torch.dtype) -> float:
    return _TOLERANCE.get(dtype, 5e-2)


def working(tensor: Tensor) -> Float[Tensor, "..."]:
    """On the CPU, and in at least float32."""
    tensor = tensor.detach().cpu()
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def gap(ours: Tensor, theirs: Tensor, size: Tensor | None = None) -> float:
    """The largest difference, relative to the vector that it is in, or to that of `size`.

    Each vector has its own scale, because one position's can be a thousand times another's.
    """
    if ours.shape != theirs.shape:
        return math.inf
    scale = (theirs if size is None else size).abs().amax(-1, keepdim=True)
    worst = float(((ours - theirs).abs() / (scale + 0.02 * scale.max() + 1e-6)).max())
    return math.inf if math.isnan(worst) else worst


def factor(ours: Tensor, theirs: Tensor) -> float:
    """The multiplier that brings `ours` nearest to `theirs`."""
    ours, theirs = ours.double(), theirs.double()
    return float((ours * theirs).sum() / ours.square().sum()) if ours.any() else 1.0


def best(candidates: Iterable[tuple[T, float]], dtype: torch.dtype, place: str, what: str) -> T:
    """The reading of the architecture with the least gap; the first, if they are close."""
    listed = list(candidates)
    least = min(error for _, error in listed)
    if least > tolerance(dtype):
        raise differs(place, what, least, dtype)
    return next(candidate for candidate, error in listed if error <= 2 * least + 1e-6)


def differs(place: str, what: str, error: float, dtype: torch.dtype) -> CircuitsError:
    size = f" (off by {error:.2g} of its size)" if math.isfinite(error) else ""
    remedy = "Ablation and activation patching still work."
    if dtype.itemsize < 4 and error < 4 * tolerance(dtype):
        remedy = f"The precision of {dtype} may be the cause: try float32."
    return CircuitsError(
        f"This model first differs from what its weights give at {place}, which is not "
        f"{what}{size}. Its architecture or a hook computes something else there. {remedy}"
    )


def refuse_autocast(device: torch.device) -> None:
    """Under autocast, neither the model nor our arithmetic has the precision of the weights."""
    if any(map(torch.is_autocast_enabled, {"cpu", device.type})):
        raise CircuitsError(
            "This analysis redoes some of the model's arithmetic, and under torch.autocast the "
            "precision is too low to check that. Call it outside the autocast block."
        )


def all_finite(tensor: Tensor) -> bool:
    # One reduction is several times faster than isfinite, and propagates NaN too.
    return tensor.numel() == 0 or all(map(math.isfinite, torch.aminmax(tensor.detach())))
