"""A whole model as arithmetic on its own weight tensors, so that gradients reach them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from einops import einsum, rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import embedding, layer_norm, rms_norm

from circuits.model.norms import capped
from circuits.model.parts import Stream
from circuits.model.scoring import Scorer

Function = Callable[[Tensor], Tensor]

_LARGE_PRODUCT = 2**23  # Multiplications. Each new shape costs oneDNN half a millisecond.


@dataclass(frozen=True, eq=False)
class Rescale:
    """LayerNorm, or without `centres` RMSNorm."""

    centres: bool
    eps: float
    gain: Tensor | None
    bias: Tensor | None

    def __call__(self, x: Stream) -> Stream:
        if self.centres:
            return layer_norm(x, x.shape[-1:], self.gain, self.bias, self.eps)
        x = rms_norm(x, x.shape[-1:], self.gain, self.eps)
        return x if self.bias is None else x + self.bias


@dataclass(frozen=True, eq=False)
class Linear:
    weight: Float[Tensor, "d_in d_out"]
    bias: Tensor | None = None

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


@dataclass(frozen=True, eq=False)
class HeadsIn:
    """Makes every head's query, key or value. Heads that share one each get a copy."""

    weight: Float[Tensor, "group d_model d_head"]
    bias: Float[Tensor, "group d_head"] | None
    n_heads: int

    @cached_property
    def _joined(self) -> Linear:
        weight = rearrange(self.weight, "group model d -> model (group d)")
        return Linear(weight, None if self.bias is None else self.bias.flatten())

    def __call__(self, x: Stream) -> Float[Tensor, "*any head d_head"]:
        return self.by_head(self._joined(x).unflatten(-1, (len(self.weight), -1)), -2)

    def separately(
        self, x: Float[Tensor, "n pos head d_model"]
    ) -> Float[Tensor, "n pos head d_head"]:
        """From an input for each head."""
        out = einsum(x, self.by_head(self.weight), "n pos h model, h model d -> n pos h d")
        return out if self.bias is None else out + self.by_head(self.bias)

    def by_head(self, x: Tensor, axis: int = 0) -> Tensor:
        sharing = self.n_heads // len(self.weight)
        return x if sharing == 1 else x.repeat_interleave(sharing, axis)


@dataclass(frozen=True, eq=False)
class FeedForward:
    norm: Function
    pre: Linear
    activation: Function
    out: Linear
    parallel: bool
    """Whether it reads the stream from before the layer's attention."""
    gated: Linear | None = None
    shift: Tensor | None = None
    """Added after the gating, which is where TransformerLens puts a gated MLP's bias."""

    def neurons(self, stream: Stream) -> Float[Tensor, "*any d_mlp"]:
        x = self.norm(stream)
        # In place where that is possible: these are the largest tensors of a pass.
        active = (torch.relu_ if self.activation is torch.relu else self.activation)(self.pre(x))
        if self.gated is not None:
            active = active * self.gated(x)
        return active if self.shift is None else active + self.shift


@dataclass(frozen=True, eq=False)
class Block:
    norm: Function
    inputs: dict[str, HeadsIn]
    """By `q`, `k` and `v`."""
    scorer: Scorer
    mask: Bool[Tensor, "pos pos"] | None
    """Which positions each can see; None if that is itself and all before it."""
    out: Linear
    """From the heads' outputs side by side."""
    mlp: FeedForward | None
    junctions: dict[str, Function]
    """The norms on the stream itself, after `attn` or `mlp` has been added to it."""

    def joined(self, sublayer: str, total: Stream) -> Stream:
        """The stream that goes on, from its sum with that sublayer's output."""
        return self.junctions[sublayer](total) if sublayer in self.junctions else total


@dataclass(frozen=True, eq=False)
class Network:
    """Use one for a single call or training step, since it keeps rearranged copies."""

    tokens: Float[Tensor, "token d_model"]
    multiplier: float
    positions: Float[Tensor, "context d_model"] | None
    blocks: list[Block]
    norm: Function
    out: Linear
    cap: float | None

    def embed(
        self, tokens: Int[Tensor, "n pos"], positions: Int[Tensor, "#n pos"]
    ) -> Float[Tensor, "n pos d_model"]:
        stream = embedding(tokens, self.tokens)
        stream = stream if self.multiplier == 1 else stream * self.multiplier
        return stream if self.positions is None else stream + embedding(positions, self.positions)

    def unembed(self, stream: Stream) -> Float[Tensor, "*any output"]:
        return capped(self.out(self.norm(stream)), self.cap)

    @cached_property
    def post_norm(self) -> bool:
        return any(block.junctions for block in self.blocks)

    @cached_property
    def causal(self) -> bool:
        return not any(b.mask is not None and b.mask.triu(1).any() for b in self.blocks)
