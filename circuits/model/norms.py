"""Normalisations and caps. Held at the scale that they have on an input, they are linear."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model.backend import Backend
from circuits.model.checks import working

Vectors = Float[Tensor, "*any width"]


@dataclass(frozen=True, eq=False)
class Norm:
    """`norm(x)` is `norm.linear(x, x) + norm.bias`. `Norm()` changes nothing."""

    scales: bool = False
    centres: bool = False
    gain: Tensor | float = 1.0
    bias: Tensor | float = 0.0
    eps: float = 0.0

    @classmethod
    def of(cls, backend: Backend, path: str, width: int) -> "Norm | None":
        """The module at `path`, read by calling it, so that it may store its gain in any way.

        None if there is no such module, or it does not normalise vectors of this width.
        """
        if (module := backend.part(path)) is None:
            return None
        signs = 4.0 - 8.0 * (torch.arange(width) % 2)
        inputs = torch.stack([signs, -signs, signs + 2, 2 * signs])
        try:
            with backend.evaluating(), backend.without_hooks():
                outputs = module(inputs[None].to(backend.device, backend.dtype))
        except (RuntimeError, TypeError):
            return None
        up, down, shifted, doubled = working(outputs)[0]
        if (doubled - up).abs().max() > 0.25 * (up - down).abs().max() / 2:
            return None
        swing = (up - down) / 2
        centres = bool((shifted - up).abs().max() < 0.1 * swing.abs().max())
        bare = cls(scales=True, centres=centres, eps=_eps(module, backend.cfg))
        return cls(True, centres, swing / bare(signs.to(swing)), (up + down) / 2, bare.eps)

    def centre(self, x: Vectors) -> Vectors:
        return x - x.mean(-1, keepdim=True) if self.centres else x

    def linear(
        self, part: Float[Tensor, "... width"], stream: Vectors
    ) -> Float[Tensor, "... width"]:
        """What `part` of `stream` becomes, without the bias."""
        if not self.scales:
            return part
        scale = (self.centre(stream).square().mean(-1, keepdim=True) + self.eps).sqrt()
        return self.centre(part) / scale * self.gain

    def __call__(self, stream: Vectors) -> Vectors:
        return self.linear(stream, stream) + self.bias if self.scales else stream


def _eps(module: Any, cfg: Any) -> float:
    found = [getattr(module, name, None) for name in ("eps", "variance_epsilon")]
    return next((eps for eps in found if eps is not None), getattr(cfg, "eps", 1e-5))


def setting(cfg: Any, name: str) -> float | None:
    """A limit that a configuration switches off by None, or by a number that is not positive."""
    value = getattr(cfg, name, None)
    return float(value) if value and value > 0 else None


def capped(x: Float[Tensor, "*any"], cap: float | None) -> Float[Tensor, "*any"]:
    return x if cap is None else cap * torch.tanh(x / cap)


def shrinkage(before: Float[Tensor, "*any"], after: Float[Tensor, "*any"]) -> Float[Tensor, "*any"]:
    """The factor by which a cap or a clip has reduced each number."""
    return torch.where(before == 0, 1.0, after / before)
