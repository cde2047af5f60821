"""Normalisations and caps. Held at the scale that they have on an input, they are linear."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import layer_norm, rms_norm

Vectors = Float[Tensor, "*any width"]
Part = Float[Tensor, "... width"]


@dataclass(frozen=True, eq=False)
class Norm:
    """LayerNorm, or without `centres` RMSNorm. `norm(x)` is `norm.linear(x, x) + norm.offset`."""

    scales: bool = True
    centres: bool = False
    gain: Tensor | None = None
    bias: Tensor | None = None
    eps: float = 0.0

    @property
    def offset(self) -> Tensor | float:
        """The bias, or zero."""
        return 0.0 if self.bias is None else self.bias

    def __call__(self, x: Vectors) -> Vectors:
        if not self.scales:
            return x
        if self.centres:
            return layer_norm(x, x.shape[-1:], self.gain, self.bias, self.eps)
        x = rms_norm(x, x.shape[-1:], self.gain, self.eps)
        return x if self.bias is None else x + self.bias

    def linear(self, part: Part, stream: Vectors) -> Part:
        """What `part` of `stream` becomes, without the bias."""
        if not self.scales:
            return part
        scale = (self._centred(stream).square().mean(-1, keepdim=True) + self.eps).sqrt()
        return self.unscaled(part) / scale

    def unscaled(self, x: Vectors) -> Vectors:
        """The centring and the gain alone, which are the same on every input."""
        return self._centred(x) if self.gain is None else self._centred(x) * self.gain

    def _centred(self, x: Vectors) -> Vectors:
        return x - x.mean(-1, keepdim=True) if self.centres else x


NO_NORM = Norm(scales=False)


def capped(x: Float[Tensor, "*any"], cap: float | None) -> Float[Tensor, "*any"]:
    return x if cap is None else cap * torch.tanh(x / cap)


def shrinkage(before: Float[Tensor, "*any"], after: Float[Tensor, "*any"]) -> Float[Tensor, "*any"]:
    """The factor by which a cap or a clip has reduced each number."""
    return torch.where(before == 0, 1.0, after / before)
