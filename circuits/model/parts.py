"""The parts of a transformer as arithmetic on weights.

The analyses get them from `Weights`, on the CPU and each checked by itself. The dense evaluator
gets them as a `Network`, on the model's own tensors and checked as a whole.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor

from circuits.model.affine import Affine, times
from circuits.model.norms import NO_NORM, Norm, capped

Residual = Float[Tensor, "*any d_model"]
Activations = Float[Tensor, "*any d_mlp"]
Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Projection:
    """How a layer makes its queries, keys or values. A group of heads may share one."""

    norm: Norm
    weight: Float[Tensor, "group d_model d_head"]
    bias: Float[Tensor, "group d_head"] | None
    n_heads: int
    position_codes: Float[Tensor, "context d_model"] | None = None
    """Added after the norm, where positions reach attention but not the stream."""

    def __call__(
        self, head: int, stream: Residual, positions: Int[Tensor, "..."] | None = None
    ) -> Float[Tensor, "*any d_head"]:
        return self.of_head(head)(self._positioned(self.norm(stream), positions))

    def constant(self, head: int, positions: Int[Tensor, "..."]) -> Float[Tensor, "... d_head"]:
        """What the head reads whatever is in the stream."""
        offset = self.norm.offset + torch.zeros_like(self.weight[0, :, 0])
        return self.of_head(head)(self._positioned(offset, positions))

    def of_head(self, head: int) -> Affine:
        """The head's map from the normalised stream."""

        def own(groups: Tensor) -> Tensor:
            return groups[head * len(groups) // self.n_heads]

        return Affine(own(self.weight), None if self.bias is None else own(self.bias))

    def together(self, normed: Residual) -> Float[Tensor, "*any head d_head"]:
        """Every head's, from the normalised stream."""
        return self.by_head(self._side_by_side(normed).unflatten(-1, (len(self.weight), -1)), -2)

    def separately(
        self, normed: Float[Tensor, "n pos head d_model"]
    ) -> Float[Tensor, "n pos head d_head"]:
        """Every head's, from a normalised stream for each."""
        out = einsum(normed, self.by_head(self.weight), "n pos h model, h model d -> n pos h d")
        return out if self.bias is None else out + self.by_head(self.bias)

    def by_head(self, x: Tensor, axis: int = 0) -> Tensor:
        """With a copy of each group's entry for each of its heads."""
        sharing = self.n_heads // x.shape[axis]
        return x if sharing == 1 else x.repeat_interleave(sharing, axis)

    @cached_property
    def _side_by_side(self) -> Affine:
        weight = rearrange(self.weight, "group model d -> model (group d)")
        return Affine(weight, None if self.bias is None else self.bias.flatten())

    def _positioned(self, normed: Tensor, positions: Int[Tensor, "..."] | None) -> Tensor:
        if self.position_codes is None or positions is None:
            return normed
        return normed + self.position_codes[positions.clamp(0, len(self.position_codes) - 1)]


@dataclass(frozen=True, eq=False)
class Writer:
    """How a layer's sublayers enter the stream: through a norm or none, times a multiplier."""

    weight: Float[Tensor, "head d_head d_model"]
    bias: Tensor | None
    attn_norm: Norm = NO_NORM
    mlp_norm: Norm = NO_NORM
    """Applied to the site `L.mlp`, so none if that site already comes after its norm."""
    multiplier: float = 1.0
    mlp_multiplier: float = 1.0

    def total(self, z: Float[Tensor, "*any head d_head"]) -> Residual:
        """All the heads' outputs as one vector, before any norm."""
        return self._out(z.flatten(-2))

    def from_attention(self, total: Residual) -> Residual:
        return times(self.multiplier, self.attn_norm(total))

    def share(
        self, part: Float[Tensor, "... d_model"], total: Residual
    ) -> Float[Tensor, "... d_model"]:
        """What `part` of the attention's `total` adds to the stream."""
        return times(self.multiplier, self.attn_norm.linear(part, total))

    def constant(self, total: Residual) -> Residual:
        """What attention adds to the stream besides the heads' shares."""
        bias = self._out.offset.expand_as(total)
        return self.share(bias, total) + self.multiplier * self.attn_norm.offset

    def from_mlp(self, output: Residual) -> Residual:
        return times(self.mlp_multiplier, self.mlp_norm(output))

    @cached_property
    def _out(self) -> Affine:
        return Affine(self.weight.flatten(0, 1), self.bias)


@dataclass(frozen=True, eq=False)
class Mlp:
    """A plain or gated MLP. Called on the stream that it `reads`, it gives the site `L.mlp`."""

    pre: Affine
    out: Affine
    linear: Affine | None = None
    """In a gated MLP, what the activation is multiplied by."""
    shift: Tensor | None = None
    """Added after the gating, which is where TransformerLens puts a gated MLP's bias."""
    activation: Activation = torch.relu
    reads: str = "resid_mid"
    """Or `resid_pre`, where it runs beside the layer's attention."""
    norm: Norm = NO_NORM
    neuron_norm: Norm = NO_NORM
    out_norm: Norm = NO_NORM
    multiplier: float = 1.0

    def __call__(self, stream: Residual) -> Residual:
        return self.output(self.neurons(stream))

    def neurons(self, stream: Residual) -> Activations:
        return self.activate(*self.project(stream))

    def project(self, stream: Residual) -> tuple[Activations, Activations | None]:
        """The results of `pre` and `linear`."""
        normed = self.norm(stream)
        return self.pre(normed), None if self.linear is None else self.linear(normed)

    def activate(self, pre: Activations, linear: Activations | None) -> Activations:
        """The neurons. `pre` may be overwritten, since these are the largest tensors of a pass."""
        active = pre.relu_() if self.activation is torch.relu else self.activation(pre)
        if linear is not None:
            active = active * linear
        return self.neuron_norm(active if self.shift is None else active + self.shift)

    def output(self, neurons: Activations) -> Residual:
        return times(self.multiplier, self.out_norm(self.out(neurons)))


@dataclass(frozen=True, eq=False)
class Unembedding:
    """From the final stream to the logits."""

    norm: Norm
    out: Affine
    cap: float | None

    def __call__(self, stream: Residual) -> Float[Tensor, "*any output"]:
        return capped(self.out(self.norm(stream)), self.cap)
