"""One forward pass of a `Network`. Subclasses read and edit it."""

import math
from collections.abc import Callable

import torch
from einops import einsum
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from circuits.dense.window import Frame, Window
from circuits.model.network import Network, TransformerBlock

Residual = Float[Tensor, "n width d_model"]
Heads = Float[Tensor, "n width head d_head"]
Keys = Float[Tensor, "n pos head d_head"]

# On rows this short, torch's softmax and fused attention take twice as long as their parts.
_SHORT, _SAFE_SCORE = 48, 40.0

AFTER_ATTENTION = frozenset({"z", "attn", "resid_mid", "neurons", "mlp", "resid_post"})


class Pass:
    """Computes the cells of `window`. From `narrow_at` in the last layer on, which is `q`, `z` or
    `logits`, it computes only those of `ends`. Gradients flow.
    """

    def __init__(
        self,
        network: Network,
        frame: Frame,
        ends: Window | None = None,
        narrow_at: str = "q",
        window: Window | None = None,
    ) -> None:
        self.network, self.frame, self.ends, self.narrow_at = network, frame, ends, narrow_at
        self.window = window or frame.whole
        self.looked_up: dict[str, Heads] = {}
        """Layer 0's `q`, `k` and `v` in the window, if they need not be computed."""
        self._causal: dict[Window, Tensor] = {}

    def watches(self, layer: int, part: str) -> bool:
        """Whether `visit` or `receive` wants this part. Some are not formed otherwise."""
        return False

    def visit(self, layer: int, part: str, x: Tensor) -> Tensor:
        """A site's activation in the window. A head's parts are [n, width, head, d or key].

        The pass may overwrite the result, so copy what you keep.
        """
        return x

    def receive(self, layer: int, part: str, stream: Residual) -> Tensor:
        """What `q`, `k`, `v`, `mlp` or `logits` reads. Heads may get [n, width, head, d_model]."""
        return stream

    def complete(self, layer: int, k: Heads, v: Heads) -> tuple[Keys, Keys]:
        """The keys and values of every column, from those of the window."""
        return k, v

    def keep(self, layer: int, stream: Residual, z: Heads | None) -> None:
        """Called at each point from which `layers` can resume."""

    def layers(
        self, stream: Residual, start: int = 0, z: Heads | None = None, stop: int | None = None
    ) -> Float[Tensor, "n cells d_model"]:
        """The stream after the layers from `start`. Given its `z`, that one's attention is done."""
        for layer in range(start, len(self.network.blocks) if stop is None else stop):
            if z is None:
                self.keep(layer, stream, None)
                stream, z = self._attend(layer, self.visit(layer, "resid_pre", stream))
            self.keep(layer, stream, z)
            stream, z = self._write(layer, stream, z), None
        return stream

    def logits(self, stream: Residual) -> Float[Tensor, "n cells output"]:
        last = len(self.network.blocks) - 1
        stream = self._narrowing(last, "logits", stream)(stream)
        return self.network.unembed(self.receive(last, "logits", stream))

    def _narrowing(self, layer: int, point: str, like: Tensor) -> Callable[[Tensor], Tensor]:
        """If the window narrows here, narrow it, and give the function that narrows a tensor."""
        if self.ends is None or point != self.narrow_at or layer < len(self.network.blocks) - 1:
            return lambda x: x
        inner, self.window = self.ends.within(self.window, len(like), like.device), self.ends
        return inner.take

    def _attend(self, layer: int, stream: Residual) -> tuple[Tensor, Tensor]:
        block = self.network.blocks[layer]
        normed = stream if layer == 0 and self.looked_up else block.norm(stream)
        if self.folds(layer):
            narrow = self._narrowing(layer, "q", stream)
            q = self._project(layer, "q", narrow(stream), narrow(normed))
            return narrow(stream), self._folded(block, q, normed)

        k = self._rotated(block, self._project(layer, "k", stream, normed))
        k, v = self.complete(layer, k, self._project(layer, "v", stream, normed))
        narrow = self._narrowing(layer, "q", stream)
        stream = narrow(stream)
        q = self._rotated(block, self._project(layer, "q", stream, narrow(normed)))
        z = self._mix(layer, *(x.transpose(1, 2) for x in (q, k, v))).transpose(1, 2)
        narrow = self._narrowing(layer, "z", stream)
        return narrow(stream), narrow(z)

    def _project(self, layer: int, part: str, stream: Residual, normed: Residual) -> Heads:
        if layer == 0 and self.looked_up:
            return self.visit(layer, part, self.looked_up[part])
        block = self.network.blocks[layer]
        project = block.inputs[part]
        if (own := self.receive(layer, part, stream)) is not stream:
            normed = block.norm(own)
        x = project.together(normed) if normed.ndim == 3 else project.separately(normed)
        return self.visit(layer, part, x)

    def _rotated(self, block: TransformerBlock, x: Heads) -> Heads:
        if block.scorer.rotation is None:
            return x
        positions = self.window.take(self.frame.positions)
        return block.scorer.rotated(x.movedim(2, 0), positions).movedim(0, 2)

    def _visible(self, block: TransformerBlock) -> Bool[Tensor, "rows 1 query key"]:
        if block.mask is not None:
            return self.frame.visible(self.window, block.mask)
        if self.window not in self._causal:
            self._causal[self.window] = self.frame.visible(self.window, None)
        return self._causal[self.window]

    def _pattern(
        self, block: TransformerBlock, products: Tensor
    ) -> Float[Tensor, "n head query key"]:
        """From the products of queries and keys, which are overwritten."""
        visible, scale, cap = self._visible(block), 1 / block.scorer.divisor, block.scorer.cap
        if products.is_cpu and products.shape[-1] <= _SHORT and not cap:
            low, high = torch.aminmax(products.detach())
            if max(-low, high) * scale < _SAFE_SCORE:  # No row's maximum need be taken out.
                times = Tensor.mul if products.requires_grad else Tensor.mul_
                weights = times(products.mul_(scale / math.log(2)).exp2_(), visible.to(low.dtype))
                totals = weights @ weights.new_ones(weights.shape[-1])
                return times(weights, totals[..., None].reciprocal())
        scores = block.scorer.scaled(products)
        return (scores + scores.new_zeros(()).where(visible, -torch.inf)).softmax(-1)

    def _mix(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Float[Tensor, "n head query d"]:
        block = self.network.blocks[layer]
        scale, short = 1 / block.scorer.divisor, k.is_cpu and k.shape[2] <= _SHORT
        plain = short or self.watches(layer, "pattern") or block.scorer.cap
        # The fused kernel shows no pattern, has no cap, and turns NaN into zeros.
        if plain or not (q.detach().sum() + k.detach().sum()).isfinite():
            pattern = self._pattern(block, q @ k.mT.contiguous())
            return self.visit(layer, "pattern", pattern.transpose(1, 2)).transpose(1, 2) @ v
        whole = isinstance(self.window.columns, slice) and q.shape[2] == k.shape[2]
        if whole and block.mask is None and self.frame.real is None:
            return scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)
        return scaled_dot_product_attention(q, k, v, self._visible(block), scale=scale)

    def folds(self, layer: int) -> bool:
        """Whether the layer has so few queries that it is quicker not to form keys and values."""
        block = self.network.blocks[layer]
        if self.ends is None or self.narrow_at != "q" or layer < len(self.network.blocks) - 1:
            return False
        if block.scorer.rotation or any(self.watches(layer, p) for p in ("k", "v", "pattern")):
            return False
        queries = self.ends.indices(self.frame.positions.device).shape[1]
        return 4 * queries <= min(self.frame.positions.shape[1], block.inputs["k"].weight.shape[2])

    def _folded(
        self, block: TransformerBlock, q: Heads, normed: Float[Tensor, "n pos d_model"]
    ) -> Heads:
        """The query goes back through W_K, and the stream is mixed before it goes through W_V."""
        keys, values = block.inputs["k"], block.inputs["v"]
        probes = einsum(q, keys.by_head(keys.weight), "n q h d, h model d -> n h q model")
        scores = (probes.flatten(1, 2) @ normed.mT).unflatten(1, probes.shape[1:3])
        if keys.bias is not None and block.scorer.cap:  # Otherwise the softmax removes it.
            scores = scores + (q * keys.by_head(keys.bias)).sum(-1).mT[..., None]
        mixed = self._pattern(block, scores).flatten(1, 2) @ normed
        return values.separately(mixed.view(probes.shape).transpose(1, 2))

    def _write(self, layer: int, before: Residual, z: Heads) -> Residual:
        block = self.network.blocks[layer]
        attn = block.writer.total(self.visit(layer, "z", z))
        stream = block.joined("attn", self.visit(layer, "attn", attn).add_(before))
        if (mlp := block.mlp) is not None:
            if mlp.reads == "resid_mid":
                before = stream = self.visit(layer, "resid_mid", stream)
            neurons = mlp.neurons(self.receive(layer, "mlp", before))
            out = mlp.output(self.visit(layer, "neurons", neurons))
            stream = block.joined("mlp", self.visit(layer, "mlp", out).add_(stream))
        return self.visit(layer, "resid_post", stream)


def narrowing_point(parts: set[str]) -> str:
    """Where a pass can narrow, if these parts of its last layer are wanted at every position."""
    if parts & AFTER_ATTENTION:
        return "logits"
    return "z" if parts & {"q", "pattern"} else "q"
