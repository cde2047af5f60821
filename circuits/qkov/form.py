"""A position-free attention-only transformer as tables over tokens.

The residual stream that the last layer reads is a linear function of a position's *features*:
the layer-0 head outputs (none in a one-layer model) followed by the one-hot token. So the
stream is never formed: the last layer's weights are multiplied through to the features, and
only the last position's query is evaluated.
"""

from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import one_hot, pad

Tokens = Int[Tensor, "batch pos"]
HeadOutputs = Float[Tensor, "batch pos width"]

# The compiled loops exponentiate a score table once, so its spread must fit in float32.
_MAX_SPREAD = 100.0
_SIMD_WIDTH = 16


class Form:
    """The tables of one model, for token ids below `n_tokens`. Gradients flow to its weights.

    Build a new one whenever the weights change. `compiled` allows the CPU loops, which cost
    a second to load and so pay off only on larger jobs.
    """

    def __init__(self, model: Any, n_tokens: int, compiled: bool = False) -> None:
        embed = model.embed.W_E[:n_tokens]
        self.n_tokens, self.n_layers = n_tokens, len(model.blocks)
        self.compiled = compiled and embed.device.type == "cpu" and embed.dtype == torch.float32
        features = embed
        self._pairs: Tensor | None = None
        if self.n_layers == 2:
            first = model.blocks[0].attn
            self.scores = (embed @ first.W_Q) @ (embed @ first.W_K).mT / float(first.attn_scale)
            self.values = embed @ first.W_V
            features = torch.cat([first.W_O.flatten(0, 1), embed])
            if self.compiled:
                self._pairs = self._pair_table()
        last = model.blocks[-1].attn
        self.width = len(features) - n_tokens
        self.to_query = features @ last.W_Q / float(last.attn_scale)
        self.to_key = features @ last.W_K
        self.to_value = features @ last.W_V
        self.direct = features @ model.unembed.W_U
        self.to_logits = last.W_O @ model.unembed.W_U

    def _pair_table(self) -> Float[Tensor, "query key row"] | None:
        scores = self.scores.detach()
        own, top = scores.diagonal(dim1=1, dim2=2)[..., None], scores.amax(-1, keepdim=True)
        if (top - own).max() > _MAX_SPREAD:
            return None
        # A query always sees its own token, so keys far below that score never matter.
        weight = (self.scores - (own + top) / 2).masked_fill(scores < own - 30, -torch.inf).exp()
        weighted = weight[..., None] * self.values[:, None]
        table = torch.cat(
            [rearrange(weighted, "h q k d -> q k (h d)"), rearrange(weight, "h q k -> q k h")], -1
        )
        return pad(table, (0, -table.shape[-1] % _SIMD_WIDTH))

    def first_layer(self, tokens: Tokens) -> HeadOutputs:
        """Layer 0's head outputs side by side, where it is not the last layer."""
        if self.n_layers == 1:
            return self.direct.new_empty(*tokens.shape, 0)
        if self._pairs is not None:
            from circuits.qkov.kernels import Average

            return Average.apply(tokens, self._pairs, len(self.scores), self.width)
        counts = one_hot(tokens, self.n_tokens).cumsum(1).to(self.scores.dtype)
        return self.from_counts(tokens.flatten(), counts.flatten(0, 1)).unflatten(0, tokens.shape)

    def from_counts(
        self, query: Int[Tensor, " n"], counts: Float[Tensor, "n token"]
    ) -> Float[Tensor, "n width"]:
        """Layer 0's outputs for a query token and its prefix's token counts, itself included."""
        weights = (self.scores.mT[:, :, query] + counts.T.log()).softmax(1)
        return rearrange(self.values.mT @ weights, "h d n -> n (h d)")

    def head(
        self, layer: int, head: int, tokens: Tokens, z: HeadOutputs
    ) -> tuple[Float[Tensor, "batch pos pos"], Float[Tensor, "batch pos d_head"]]:
        """One head's whole pattern and its values, for interventions on attention."""
        if layer < self.n_layers - 1:
            scores = self.scores[head][tokens[:, :, None], tokens[:, None, :]]
            values = self.values[head][tokens]
        else:
            features = self.features(tokens, z)
            scores = (features @ self.to_query[head]) @ (features @ self.to_key[head]).mT
            values = features @ self.to_value[head]
        future = torch.ones_like(scores[0], dtype=torch.bool).triu(1)
        return scores.masked_fill(future, -torch.inf).softmax(-1), values

    def features(
        self, tokens: Int[Tensor, " *shape"], z: Float[Tensor, "*shape width"]
    ) -> Float[Tensor, "*shape feature"]:
        return torch.cat([z, one_hot(tokens, self.n_tokens).to(z.dtype)], -1)

    def last_layer(
        self, tokens: Tokens, z: HeadOutputs
    ) -> tuple[
        Float[Tensor, "head batch pos"],
        Float[Tensor, "head batch d_head"],
        Float[Tensor, "batch vocab"],
    ]:
        """At the last position: each head's pattern, its output, and the logits without them."""
        final = self.features(tokens[:, -1], z[:, -1])
        probe = final @ self.to_query @ self.to_key.mT
        if self.compiled:
            from circuits.qkov.kernels import Attend

            pattern, mix = Attend.apply(tokens, z, probe)
        else:
            features = self.features(tokens, z)
            pattern = (probe.transpose(0, 1) @ features.mT).softmax(-1).transpose(0, 1)
            mix = (pattern.transpose(0, 1) @ features).transpose(0, 1)
        return pattern, mix @ self.to_value, final @ self.direct

    def unembed(
        self, heads: Float[Tensor, "head batch d_head"], direct: Float[Tensor, "batch vocab"]
    ) -> Float[Tensor, "batch vocab"]:
        return torch.addmm(direct, heads.transpose(0, 1).flatten(1), self.to_logits.flatten(0, 1))

    def logits(self, tokens: Tokens) -> Float[Tensor, "batch vocab"]:
        """The model's logits at the last position."""
        _, heads, direct = self.last_layer(tokens, self.first_layer(tokens))
        return self.unembed(heads, direct)
