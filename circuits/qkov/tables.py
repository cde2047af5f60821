"""A position-free attention-only transformer as tables over tokens.

The residual stream that the last layer reads is a linear function of a position's *features*:
the layer-0 head outputs (none in a one-layer model) followed by the one-hot token. So the
last layer's weights are multiplied through to the features, and only the last position's query
and stream are formed.
"""

from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import one_hot

from circuits.model import Model
from circuits.runtime import threads

Tokens = Int[Tensor, "batch pos"]
HeadOutputs = Float[Tensor, "batch pos width"]

_LANES = 8  # as in `simd`, which is slow to import
_PART = 24_576  # positions that a thread takes at a time; on fewer, threads queue for the GIL


class TokenTables:
    """The tables of one model, for token ids below `n_tokens`.

    Build a new one whenever the weights change. `compiled` allows the CPU loops, which cost
    a second to load and so pay off only on larger jobs. Without them, gradients flow.
    """

    def __init__(self, model: Model, n_tokens: int, compiled: bool = False) -> None:
        embed = model.embed.W_E[:n_tokens]
        self.n_tokens, self.n_layers = n_tokens, len(model.blocks)
        self.compiled, features = compiled and compilable(model), embed
        if self.n_layers == 2:
            first = model.blocks[0].attn
            queries, keys, self.values = _project(embed, first)
            self.scores = queries.bmm(keys.mT)
            features = torch.cat([first.W_O.flatten(0, 1), embed])
        last = model.blocks[-1].attn
        self.width = len(features) - n_tokens
        self.to_query, self.to_key, self.to_value = _project(features, last)
        self.to_stream, self.from_heads = features, last.W_O.flatten(0, 1)
        self.W_U = model.unembed.W_U
        self.pairs = None
        if self.compiled and self.n_layers == 2:
            from circuits.qkov.steps import PairTable

            self.pairs = PairTable.of(*_arrays(self.scores.detach(), self.values.detach()))

    def first_layer(self, tokens: Tokens) -> HeadOutputs:
        """Layer 0's head outputs side by side, where it is not the last layer."""
        if self.n_layers == 1:
            return self.W_U.new_empty(*tokens.shape, 0)
        if self.pairs is not None:
            z, _ = self.pairs.average(tokens.contiguous().numpy(), _parts(tokens))
            return torch.from_numpy(z)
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
    ) -> tuple[Float[Tensor, "batch head d_head"], Float[Tensor, "batch d_model"]]:
        """At the last position: each head's output, and the stream that they add to."""
        if not self.compiled:
            return self._last_layer(tokens, z)
        from circuits.qkov.blas import one_blas_thread

        with one_blas_thread():
            done = threads.each(
                lambda rows: self._last_layer(tokens[rows], z[rows]), _parts(tokens)
            )
        outputs, before = zip(*done, strict=True)
        return torch.cat(outputs), torch.cat(before)

    def _last_layer(self, tokens: Tokens, z: HeadOutputs) -> tuple[Tensor, Tensor]:
        final = self.features(tokens[:, -1], z[:, -1])
        heads, _, d_head = self.to_query.shape
        query = (final @ self.to_query.transpose(0, 1).flatten(1)).view(-1, heads, d_head)
        if self.compiled:
            from circuits.qkov.steps import attend

            found, _ = attend(*_arrays(tokens, z, query, self.to_key, self.to_value))
            outputs = torch.from_numpy(found)
        else:
            probe, features = query.transpose(0, 1) @ self.to_key.mT, self.features(tokens, z)
            pattern = (probe.transpose(0, 1) @ features.mT).softmax(-1)
            outputs = ((pattern @ features).transpose(0, 1) @ self.to_value).transpose(0, 1)
        return outputs, final @ self.to_stream

    def stream(
        self, heads: Float[Tensor, "batch head d_head"], before: Float[Tensor, "batch d_model"]
    ) -> Float[Tensor, "batch d_model"]:
        return torch.addmm(before, heads.flatten(1), self.from_heads)

    def logits(self, tokens: Tokens) -> Float[Tensor, "batch vocab"]:
        """The model's logits at the last position."""
        return self.stream(*self.last_layer(tokens, self.first_layer(tokens))) @ self.W_U


def compilable(model: Model) -> bool:
    """Whether the compiled loops take this model: float32 on the CPU, d_head a multiple of 8.

    >>> compilable(model)
    True
    """
    weight = model.embed.W_E
    return weight.is_cpu and weight.dtype == torch.float32 and model.cfg.d_head % _LANES == 0


def _parts(tokens: Tokens) -> list[slice]:
    return threads.spans(len(tokens), max(1, _PART // tokens.shape[1]))


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.contiguous().numpy() for tensor in tensors]  # Refuses any that need gradients.


def _project(x: Float[Tensor, "n d_model"], attn: Any) -> tuple[Tensor, ...]:
    """Scaled queries, keys and values, each [head, n, d_head], in one product."""
    weights = torch.cat([attn.W_Q / float(attn.attn_scale), attn.W_K, attn.W_V])
    return x.expand(len(weights), -1, -1).bmm(weights).chunk(3)
