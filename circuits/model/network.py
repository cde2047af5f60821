"""A whole model as parts that hold its own weight tensors, so that gradients reach them."""

from dataclasses import dataclass
from functools import cached_property

from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import embedding

from circuits.model.affine import times
from circuits.model.norms import NO_NORM, Norm
from circuits.model.parts import Mlp, Projection, Residual, Unembedding, Writer
from circuits.model.scoring import Scorer


@dataclass(frozen=True, eq=False)
class TransformerBlock:
    inputs: dict[str, Projection]
    """By `q`, `k` and `v`."""
    scorer: Scorer
    mask: Bool[Tensor, "pos pos"] | None
    """Which positions each can see; None if that is itself and all before it."""
    writer: Writer
    mlp: Mlp | None
    junctions: dict[str, Norm]
    """The norms on the stream itself, after `attn` or `mlp` has been added to it."""

    @property
    def norm(self) -> Norm:
        """The one through which all of `inputs` read the stream."""
        return self.inputs["q"].norm

    def joined(self, sublayer: str, total: Residual) -> Residual:
        """The stream that goes on, from its sum with that sublayer's output."""
        return self.junctions.get(sublayer, NO_NORM)(total)


@dataclass(frozen=True, eq=False)
class Network:
    """A plain transformer. It keeps rearranged copies, so it serves one call or training step."""

    tokens: Float[Tensor, "token d_model"]
    multiplier: float
    positions: Float[Tensor, "context d_model"] | None
    blocks: list[TransformerBlock]
    unembed: Unembedding

    def embed(
        self, tokens: Int[Tensor, "n pos"], positions: Int[Tensor, "#n pos"]
    ) -> Float[Tensor, "n pos d_model"]:
        stream = times(self.multiplier, embedding(tokens, self.tokens))
        return stream if self.positions is None else stream + embedding(positions, self.positions)

    @cached_property
    def post_norm(self) -> bool:
        return any(block.junctions for block in self.blocks)

    @cached_property
    def causal(self) -> bool:
        return not any(b.mask is not None and b.mask.triu(1).any() for b in self.blocks)
