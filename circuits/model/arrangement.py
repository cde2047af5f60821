"""How a plain transformer's weights make a `Network`. `circuits.dense` checks it before use."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.adapter import Adapter
from circuits.model.backend import lens_class
from circuits.model.checks import working
from circuits.model.memory import vouches
from circuits.model.mlp import USUAL_ACTIVATIONS, learns_activation, own_activations
from circuits.model.network import Network, TransformerBlock
from circuits.model.norms import NO_NORM, Norm
from circuits.model.parts import Activation, Mlp
from circuits.model.stored import POSITION_TABLES, StoredParts

_TOKEN_TABLES = "embed.W_E", "embed.weight", "W_E"
# Settings that a short input, or weights that are still zero, might not show.
_UNSUPPORTED = (
    "clip_qkv",
    "num_experts",
    "post_embedding_ln",
    "use_attention_sinks",
    "use_dynamic_ntk_rope",
    "use_logn_attn",
    "use_normalization_before_and_after",
    "use_qk_norm",
)


def obstacle(adapter: Adapter) -> str | None:
    """What the model's class and configuration already rule out."""
    stock = (
        lens_class("HookedTransformer", "HookedTransformer"),
        lens_class("model_bridge", "TransformerBridge"),
    )
    if type(adapter.model) not in stock and not vouches(type(adapter.model)):
        return "it is not a plain HookedTransformer, TransformerBridge or post-norm model"
    if adapter.dtype not in (torch.float32, torch.float64):
        return f"its weights are {adapter.dtype}"
    if _position_kind(adapter) not in ("standard", "rotary"):
        return f"it has {_position_kind(adapter)} positions"
    for name in _UNSUPPORTED:
        if value := getattr(adapter.cfg, name, None):
            return f"it has {name}={value}"
    if (getattr(adapter.cfg, "n_devices", None) or 1) > 1:
        return "it is spread over several devices"
    return None


def _position_kind(adapter: Adapter) -> str:
    return getattr(adapter.cfg, "positional_embedding_type", None) or "standard"


@dataclass(frozen=True)
class _StoredNorm:
    """A norm without its gain and bias, which are read from the module at `path`."""

    path: str
    centres: bool
    eps: float
    from_one: bool
    """Whether the gain is one more than what is stored, as in Gemma."""

    @classmethod
    def of(cls, adapter: Adapter, path: str) -> "_StoredNorm | None":
        if (measured := adapter.weights.norm(path)) is None or measured.gain is None:
            return None
        gain = adapter.weights.stored.optional(f"{path}.w", f"{path}.weight")
        from_one = gain is not None and float((measured.gain - gain).mean()) > 0.5
        return cls(path, measured.centres, measured.eps, from_one)

    def read(self, stored: StoredParts) -> Norm:
        gain = stored.optional(f"{self.path}.w", f"{self.path}.weight")
        bias = stored.optional(f"{self.path}.b", f"{self.path}.bias")
        gain = 1 + gain if self.from_one and gain is not None else gain
        return Norm(centres=self.centres, gain=gain, bias=bias, eps=self.eps)


class Arrangement:
    """Everything about a `Network` but its weights, which `read` takes from the model each time."""

    def __init__(self, adapter: Adapter) -> None:
        cfg, layers = adapter.cfg, range(adapter.cfg.n_layers)
        paths = ["ln_final", *(f"blocks.{i}.ln{n}" for i in layers for n in (1, 2))]
        self.norms = {path: _StoredNorm.of(adapter, path) for path in paths}
        self.junctions = [
            {junction.output.part: junction.path for junction in adapter.weights.junctions(layer)}
            for layer in layers
        ]
        self.scorers = [adapter.scorer(i, adapter.example_length) for i in layers]
        if any(s.norms or s.clip or s.sinks is not None for s in self.scorers):
            raise CircuitsError("it normalises or clips its queries and keys, or has sinks")
        embedded = _own_tensors(adapter).required(*_TOKEN_TABLES)[adapter.weights.trace.tokens]
        self.multiplier = adapter.weights.multiplier_of(working(embedded))
        self.parallel = bool(getattr(cfg, "parallel_attn_mlp", False))
        self.activations = [_activation(adapter, i) for i in layers] if adapter.has_mlps else []

    def read(self, adapter: Adapter, length: int) -> Network:
        """For inputs of up to `length` positions."""
        stored, learned = _own_tensors(adapter), _position_kind(adapter) == "standard"
        return Network(
            stored.required(*_TOKEN_TABLES),
            self.multiplier,
            stored.optional(*POSITION_TABLES) if learned else None,
            [self._block(adapter, stored, layer, length) for layer in range(adapter.cfg.n_layers)],
            stored.unembedding(self._norm(stored, "ln_final")),
        )

    def _norm(self, stored: StoredParts, path: str) -> Norm:
        return norm.read(stored) if (norm := self.norms[path]) else NO_NORM

    def _reading_norm(self, stored: StoredParts, layer: int, name: str) -> Norm:
        """What a sublayer applies to its input: nothing, if that norm is on the stream itself."""
        path = f"blocks.{layer}.{name}"
        return NO_NORM if path in self.junctions[layer].values() else self._norm(stored, path)

    def _block(
        self, adapter: Adapter, stored: StoredParts, layer: int, length: int
    ) -> TransformerBlock:
        norm, scorer = self._reading_norm(stored, layer, "ln1"), self.scorers[layer]
        survey = adapter.attention(layer, length)
        if scorer.rotation is not None and survey.rotation is not None:
            cos, sin = (table.to(adapter.device) for table in survey.rotation)
            scorer = replace(scorer, rotation=(cos, sin))
        return TransformerBlock(
            {part: stored.projection(layer, part, norm) for part in "qkv"},
            scorer,
            None if survey.plainly_causal else survey.mask.to(adapter.device),
            stored.writer(layer),
            self._mlp(stored, layer) if self.activations else None,
            {part: self._norm(stored, path) for part, path in self.junctions[layer].items()},
        )

    def _mlp(self, stored: StoredParts, layer: int) -> Mlp:
        one_norm = self.parallel and not self.norms[f"blocks.{layer}.ln2"]
        return replace(
            stored.mlp(layer, late_bias=stored.backend.is_hooked_transformer),
            activation=self.activations[layer],
            reads="resid_pre" if self.parallel else "resid_mid",
            norm=self._reading_norm(stored, layer, "ln1" if one_norm else "ln2"),
        )


def _activation(adapter: Adapter, layer: int) -> Activation:
    """The layer's own function, or torch's fused equal of it."""
    if learns_activation(adapter, layer):
        raise CircuitsError(f"the activation function of L{layer}.mlp has weights of its own")
    if not (own := own_activations(adapter, layer)):
        return adapter.weights.mlp(layer).activation
    inputs = torch.linspace(-3.5, 3.5, 1001, dtype=torch.float64)[None, None] ** 3
    same = partial(torch.allclose, own[0](inputs.clone()), rtol=1e-9, atol=1e-9)
    return next((usual for usual in USUAL_ACTIVATIONS.values() if same(usual(inputs))), own[0])


def _own_tensors(adapter: Adapter) -> StoredParts:
    return StoredParts(adapter, _for_autograd, missing="it has no {}")


def _for_autograd(weight: Tensor) -> Tensor:
    """Autograd cannot keep a tensor that was made under inference_mode."""
    return weight.clone() if weight.is_inference() and torch.is_grad_enabled() else weight
