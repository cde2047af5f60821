"""The affine map, through which every product with a weight matrix goes."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

_LARGE_PRODUCT = 2**23  # Multiplications. Each new shape costs oneDNN half a millisecond.


@dataclass(frozen=True, eq=False)
class Affine:
    """`x @ weight + bias`. The result is always a new tensor, which the caller may overwrite."""

    weight: Float[Tensor, "d_in d_out"]
    bias: Tensor | None = None

    @property
    def offset(self) -> Float[Tensor, " d_out"]:
        """The bias, or zeros."""
        return torch.zeros_like(self.weight[0]) if self.bias is None else self.bias

    def __call__(self, x: Float[Tensor, "*any d_in"]) -> Float[Tensor, "*any d_out"]:
        if self._suits_onednn(x):
            bias = None if self.bias is None else self.bias.contiguous()
            return torch.ops.mkldnn._linear_pointwise(x, self.weight.T, bias, "none", [], "")
        out = x @ self.weight
        return out if self.bias is None else out.add_(self.bias)

    def _suits_onednn(self, x: Tensor) -> bool:
        """On AMD's processors with AVX-512, `torch.compile`'s product is twice as quick as `@`."""
        return (
            x.numel() * self.weight.shape[1] >= _LARGE_PRODUCT
            and x.is_cpu
            and x.dtype == self.weight.dtype == torch.float32
            and not torch.is_grad_enabled()
            and (self.weight.is_contiguous() or self.weight.T.is_contiguous())
            and torch.backends.mkldnn.is_available()
        )


def times(multiplier: float, x: Float[Tensor, "*any"]) -> Float[Tensor, "*any"]:
    """The product, without a copy for the usual multiplier of 1."""
    return x if multiplier == 1 else multiplier * x
