"""The pieces of a transformer as arithmetic on weights. `Weights` hands them out once checked."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.model.norms import Norm, capped

Stream = Float[Tensor, "*any d_model"]


@dataclass(frozen=True, eq=False)
class Embedding:
    table: Float[Tensor, "token d_model"]
    positional: bool
    """Whether the stream starts with more than the token's own vector."""


@dataclass(frozen=True, eq=False)
class Projection:
    """How a layer's queries, keys or values read the stream. Shared ones are repeated."""

    norm: Norm
    weight: Float[Tensor, "head d_model d_head"]
    bias: Float[Tensor, "head d_head"]
    position_codes: Float[Tensor, "context d_model"] | None = None
    """Added after the norm, where positions reach attention but not the stream."""

    def constant(
        self, head: int, positions: Int[Tensor, "..."] | None = None
    ) -> Float[Tensor, "... d_head"]:
        """What the head reads whatever is in the stream."""
        added = self.norm.bias + torch.zeros_like(self.weight[head, :, 0])
        if self.position_codes is not None and positions is not None:
            added = added + self.position_codes[positions.clamp(0, len(self.position_codes) - 1)]
        return added @ self.weight[head] + self.bias[head]

    def __call__(
        self, head: int, stream: Stream, positions: Int[Tensor, "..."] | None = None
    ) -> Float[Tensor, "*any d_head"]:
        return self.norm.linear(stream, stream) @ self.weight[head] + self.constant(head, positions)


@dataclass(frozen=True, eq=False)
class Writer:
    """How a layer's sublayers enter the stream: through a norm or none, times a multiplier."""

    weight: Float[Tensor, "head d_head d_model"]
    bias: Float[Tensor, " d_model"]
    attn_norm: Norm
    mlp_norm: Norm
    """Applied to the site `L.mlp`, so none if that site already comes after its norm."""
    multiplier: float = 1.0
    mlp_multiplier: float = 1.0

    def total(self, outputs: Sequence[Float[Tensor, "*any d_head"]]) -> Stream:
        """All the heads' outputs as one vector, before any norm."""
        return torch.cat(list(outputs), -1) @ self.weight.flatten(0, 1) + self.bias

    def from_attention(self, total: Stream) -> Stream:
        return self.multiplier * self.attn_norm(total)

    def share(
        self, part: Float[Tensor, "... d_model"], total: Stream
    ) -> Float[Tensor, "... d_model"]:
        """What `part` of the attention's `total` adds to the stream."""
        return self.multiplier * self.attn_norm.linear(part, total)

    def constant(self, total: Stream) -> Stream:
        """What attention adds to the stream besides the heads' shares."""
        return self.share(self.bias.expand_as(total), total) + self.multiplier * self.attn_norm.bias

    def from_mlp(self, output: Stream) -> Stream:
        return self.mlp_multiplier * self.mlp_norm(output)


@dataclass(frozen=True, eq=False)
class Unembedding:
    norm: Norm
    weight: Float[Tensor, "d_model output"]
    bias: Float[Tensor, " output"]
    cap: float | None

    def __call__(self, stream: Stream) -> Float[Tensor, "*any output"]:
        return capped(self.norm(stream) @ self.weight + self.bias, self.cap)
