"""Read a head's weights, and the normalisation in front of them, from any supported model."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError


def attention_scale(model: Any, layer: int) -> float:
    """What q·k is divided by."""
    scale = float(getattr(model.blocks[layer].attn, "attn_scale", -1))
    return scale if scale > 0 else model.cfg.d_head**0.5


def matrix(model: Any, name: str, layer: int, head: int) -> Tensor:
    """One head's `W_Q`, `b_V` and so on, on the CPU. Grouped-query heads share keys and values."""
    stacked = getattr(model.blocks[layer].attn, name, None)
    if stacked is None:
        if name.startswith("b_"):
            return torch.zeros(model.cfg.d_head)
        raise CircuitsError(f"This model's attention has no {name}, so it cannot be decomposed.")
    return stacked[head // (model.cfg.n_heads // len(stacked))].detach().cpu()


def projection(
    model: Any, layer: int, head: int, part: str
) -> tuple[Float[Tensor, "d_model d_head"], Float[Tensor, " d_head"]]:
    """The weight and bias that make a head's q, k or v."""
    return matrix(model, f"W_{part.upper()}", layer, head), matrix(
        model, f"b_{part.upper()}", layer, head
    )


class Norm:
    """The normalisation before a layer's attention or, with `layer=None`, before the unembedding.

    With its scale held at what `stream` gives, it is affine: `linear(part, stream) + bias`.
    """

    def __init__(self, model: Any, layer: int | None) -> None:
        self.kind, self.eps = model.cfg.normalization_type, getattr(model.cfg, "eps", 1e-5)
        module = None
        if layer is not None and "Olmo" in str(getattr(model.cfg, "original_architecture", "")):
            raise CircuitsError(
                "This model normalises after each sublayer, which is not supported here."
            )
        if self.kind:
            module = model.ln_final if layer is None else model.blocks[layer].ln1

        def parameter(names: tuple[str, str], default: float) -> Tensor:
            found = [value for name in names if (value := getattr(module, name, None)) is not None]
            return found[0].detach().cpu() if found else torch.full((model.cfg.d_model,), default)

        self.gain, self.bias = parameter(("w", "weight"), 1.0), parameter(("b", "bias"), 0.0)

    def centre(self, x: Float[Tensor, "*any d_model"]) -> Float[Tensor, "*any d_model"]:
        return x - x.mean(-1, keepdim=True) if self.kind in ("LN", "LNPre") else x

    def linear(self, part: Tensor, stream: Tensor) -> Tensor:
        if not self.kind:
            return part
        scale = (self.centre(stream).square().mean(-1, keepdim=True) + self.eps).sqrt()
        return self.centre(part) / scale * self.gain

    def __call__(self, stream: Float[Tensor, "*any d_model"]) -> Float[Tensor, "*any d_model"]:
        return self.linear(stream, stream) + self.bias


def agree(ours: Tensor, theirs: Tensor, size: Tensor | None = None) -> bool:
    """Equal up to the rounding of numbers as large as those in `size`."""
    scale = float((theirs if size is None else size).abs().max())
    return bool((ours - theirs).abs().max() <= 1e-4 * scale + 1e-7)
