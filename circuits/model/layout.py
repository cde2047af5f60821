"""How a model's weights make a `Network`. `circuits.dense` checks the result before it is used."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.adapter import Adapter
from circuits.model.backend import lens_class
from circuits.model.checks import working
from circuits.model.memory import vouches
from circuits.model.mlp import ACTIVATIONS, learns_activation, own_activations
from circuits.model.network import (
    Block,
    FeedForward,
    Function,
    HeadsIn,
    Linear,
    Network,
    Rescale,
)
from circuits.model.norms import Norm, setting
from circuits.model.scoring import Scorer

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
class _NormLayout:
    path: str
    centres: bool
    eps: float
    from_one: bool
    """Whether the gain is one more than what is stored, as in Gemma."""

    @classmethod
    def of(cls, adapter: Adapter, path: str) -> "_NormLayout | None":
        if (measured := Norm.of(adapter, path, adapter.cfg.d_model)) is None:
            return None
        stored = _first(adapter, f"{path}.w", f"{path}.weight")
        from_one = stored is not None and float((measured.gain - working(stored)).mean()) > 0.5
        return cls(path, measured.centres, measured.eps, from_one)

    def read(self, adapter: Adapter) -> Function:
        gain = _first(adapter, f"{self.path}.w", f"{self.path}.weight")
        bias = _first(adapter, f"{self.path}.b", f"{self.path}.bias")
        gain = 1 + gain if self.from_one and gain is not None else gain
        return Rescale(self.centres, self.eps, gain, bias)


class Layout:
    """Everything about a `Network` but its weights, which `read` takes from the model each time."""

    def __init__(self, adapter: Adapter) -> None:
        cfg, layers = adapter.cfg, range(adapter.cfg.n_layers)
        paths = ["ln_final", *(f"blocks.{i}.ln{n}" for i in layers for n in (1, 2))]
        self.norms = {path: _NormLayout.of(adapter, path) for path in paths}
        self.junctions = [
            {junction.output.part: junction.path for junction in adapter.weights.junctions(layer)}
            for layer in layers
        ]
        self.scorers = [adapter.scorer(i, adapter.example_length) for i in layers]
        if any(s.norms or s.clip or s.sinks is not None for s in self.scorers):
            raise CircuitsError("it normalises or clips its queries and keys, or has sinks")
        embedded = _token_table(adapter)[adapter.weights.trace.tokens]
        self.multiplier = adapter.weights.multiplier_of(working(embedded))
        self.parallel = bool(getattr(cfg, "parallel_attn_mlp", False))
        self.activations = [_activation(adapter, i) for i in layers] if adapter.has_mlps else []

    def read(self, adapter: Adapter, length: int) -> Network:
        """For inputs of up to `length` positions."""
        learned = _position_kind(adapter) == "standard"
        return Network(
            _token_table(adapter),
            self.multiplier,
            _first(adapter, "pos_embed.W_pos", "pos_embed.weight") if learned else None,
            [self._block(adapter, layer, length) for layer in range(adapter.cfg.n_layers)],
            self._norm(adapter, "ln_final"),
            Linear(_required(adapter, "W_U"), _first(adapter, "b_U")),
            setting(adapter.cfg, "output_logits_soft_cap"),
        )

    def _norm(self, adapter: Adapter, path: str) -> Function:
        return found.read(adapter) if (found := self.norms[path]) else _unchanged

    def _reading_norm(self, adapter: Adapter, layer: int, name: str) -> Function:
        """What a sublayer applies to its input: nothing, if that norm is on the stream itself."""
        path = f"blocks.{layer}.{name}"
        return _unchanged if path in self.junctions[layer].values() else self._norm(adapter, path)

    def _block(self, adapter: Adapter, layer: int, length: int) -> Block:
        attn, seen = f"blocks.{layer}.attn", adapter.attention(layer, length)
        inputs = {
            part.lower(): HeadsIn(
                _required(adapter, f"{attn}.W_{part}"),
                _first(adapter, f"{attn}.b_{part}"),
                adapter.cfg.n_heads,
            )
            for part in "QKV"
        }
        return Block(
            self._reading_norm(adapter, layer, "ln1"),
            inputs,
            _with_tables(self.scorers[layer], seen.rotation, adapter.device),
            None if seen.plainly_causal else seen.mask.to(adapter.device),
            Linear(_required(adapter, f"{attn}.W_O").flatten(0, 1), _first(adapter, f"{attn}.b_O")),
            self._mlp(adapter, layer) if self.activations else None,
            {part: self._norm(adapter, path) for part, path in self.junctions[layer].items()},
        )

    def _mlp(self, adapter: Adapter, layer: int) -> FeedForward:
        block = f"blocks.{layer}"

        def linear(name: str) -> Linear:
            weight = _required(adapter, f"{block}.mlp.W_{name}")
            return Linear(weight, _first(adapter, f"{block}.mlp.b_{name}"))

        one_norm = self.parallel and not self.norms[f"{block}.ln2"]
        norm = self._reading_norm(adapter, layer, "ln1" if one_norm else "ln2")
        into = linear("in")
        plain = FeedForward(norm, into, self.activations[layer], linear("out"), self.parallel)
        if adapter.part(f"{block}.mlp.W_gate") is None:
            return plain
        if adapter.is_hooked_transformer:
            return replace(plain, pre=linear("gate"), gated=Linear(into.weight), shift=into.bias)
        return replace(plain, pre=linear("gate"), gated=into)


def _token_table(adapter: Adapter) -> Tensor:
    return _required(adapter, "embed.W_E", "embed.weight", "W_E")


def _unchanged(x: Tensor) -> Tensor:
    return x


def _with_tables(
    scorer: Scorer, rotation: tuple[Tensor, Tensor] | None, device: torch.device
) -> Scorer:
    if scorer.rotation is None or rotation is None:
        return scorer
    return replace(scorer, rotation=(rotation[0].to(device), rotation[1].to(device)))


def _activation(adapter: Adapter, layer: int) -> Function:
    """The layer's own function, or torch's fused equal of it."""
    if learns_activation(adapter, layer):
        raise CircuitsError(f"the activation function of L{layer}.mlp has weights of its own")
    if not (own := own_activations(adapter, layer)):
        return adapter.weights.mlp(layer).activation
    inputs = torch.linspace(-3.5, 3.5, 1001, dtype=torch.float64)[None, None] ** 3
    same = partial(torch.allclose, own[0](inputs.clone()), rtol=1e-9, atol=1e-9)
    return next((known for known in ACTIVATIONS if same(known(inputs))), own[0])


def _first(adapter: Adapter, *paths: str) -> Tensor | None:
    found = (adapter.part(path) for path in paths)
    weight = next((each for each in found if each is not None), None)
    # Autograd cannot keep a tensor that was made under inference_mode.
    if weight is not None and weight.is_inference() and torch.is_grad_enabled():
        return weight.clone()
    return weight


def _required(adapter: Adapter, *paths: str) -> Tensor:
    if (found := _first(adapter, *paths)) is None:
        raise CircuitsError(f"it has no {paths[0]}")
    return found
