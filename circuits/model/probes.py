"""Small forward passes that show how a model behaves."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.backend import Backend
from circuits.model.checks import refuse_autocast, tolerance, working
from circuits.model.sites import Site

_ROWS = 3
_PARTS = ("q", "k", "v", "pattern", "z")
_LAYER_PARTS = ("resid_pre", "attn", "resid_mid", "neurons", "mlp", "resid_post")


class ActivationTrace:
    """Every site's activation on a few short inputs, with a layer's heads side by side.

    The caller's hooks stay on, since they may change what the weights mean. With `stir`, queries
    and keys are random, so that patterns are telling however flat or saturated the model's are.
    With `shake`, the sublayers' outputs are, so that the stream has no size of its own.
    """

    def __init__(self, backend: Backend, stir: bool = False, shake: bool = False) -> None:
        refuse_autocast(backend.device)
        self.tokens = backend.example(_ROWS, backend.example_length)
        self._seen = dict[str, Tensor]()
        generator = torch.Generator().manual_seed(0)
        random = ("hook_q", "hook_k") * stir + ("hook_attn_out", "hook_mlp_out") * shake

        def visit(name: str, x: Tensor) -> Tensor:
            if name.endswith(random):
                x = torch.randn(x.shape, generator=generator).to(x)
            self._seen[name] = working(x).clone()
            return x

        layers = range(backend.cfg.n_layers)
        names = [Site(i, 0, part).hook for i in layers for part in _PARTS]
        names += [Site(i, None, part).hook for i in layers for part in _LAYER_PARTS]
        hooks = {name: partial(visit, name) for name in names if name in backend.hook_dict}
        with backend.evaluating(), backend.without_hooks(only_caching=True):
            try:
                logits = backend.call(self.tokens, hooks)
            except (RuntimeError, LookupError):  # A hook that is written for one batch of inputs.
                with backend.without_hooks():
                    logits = backend.call(self.tokens, hooks)
        self.logits = working(logits)

    def has(self, layer: int, part: str) -> bool:
        return Site(layer, 0 if part in _PARTS else None, part).hook in self._seen

    def __call__(self, layer: int, part: str) -> Float[Tensor, "row ..."]:
        hook = Site(layer, 0 if part in _PARTS else None, part).hook
        if hook not in self._seen:
            raise CircuitsError(
                f"This model's forward pass does not use {hook}, so what its weights give "
                "cannot be checked. Ablation and activation patching still work."
            )
        return self._seen[hook]


@dataclass(frozen=True)
class Survey:
    """One layer's attention on inputs of one length, seen with its queries at zero.

    Every key that the layer can see then gets some weight, so this is its true mask, whatever
    its configuration says.
    """

    mask: Bool[Tensor, "pos pos"]
    sinks: bool = False
    """Whether a row can sum to less than one."""
    pattern_first: bool = True
    """Whether the pattern's hook fires before the output's."""
    rotation: tuple[Tensor, Tensor] | None = None
    """The rotary cosines and sines, each [pos, width]."""

    @cached_property
    def plainly_causal(self) -> bool:
        return self.mask.equal(torch.ones_like(self.mask).tril())


def survey(backend: Backend, length: int) -> list[Survey | None]:
    """For each layer; None where the model does not show its pattern."""
    layers = range(backend.cfg.n_layers)
    if not backend.softmax or Site(0, 0, "q").hook not in backend.hook_dict:
        every = torch.ones(length, length, dtype=torch.bool)
        causal = getattr(backend.cfg, "attention_dir", "causal") == "causal"
        return [Survey(every.tril() if causal else every) for _ in layers]

    seen: dict[str, Tensor] = {}

    def visit(name: str, x: Tensor) -> Tensor | None:
        if name.endswith("hook_q"):
            return torch.zeros_like(x)
        # A copy of each layer's whole pattern would be the largest thing in memory.
        if name.endswith("hook_pattern"):
            seen[name], seen[f"{name}.least"] = x[0].gt(0).any(0), x.float().sum(-1).min()
        else:
            seen[name] = x[0]
        return None

    parts = ("q", "pattern", "z", "cos", "sin")
    names = [f"blocks.{i}.attn.hook_{part}" for i in layers for part in parts]
    hooks = {name: partial(visit, name) for name in names if name in backend.hook_dict}
    with backend.evaluating(), backend.without_hooks():
        backend.call(backend.example(1, length), hooks)

    # GPT-J keeps its sines and cosines in one table, and no hook shows them.
    joint = [x for name, x in backend.model.named_buffers() if name.endswith("embed_positions")]

    def of(layer: int) -> Survey | None:
        attn, order = f"blocks.{layer}.attn", [*seen]
        pattern, z = f"{attn}.hook_pattern", f"{attn}.hook_z"
        if pattern not in seen:
            return None
        cos, sin = (
            seen.get(f"{attn}.hook_{name}", backend.part(f"{attn}.rotary_{name}"))
            for name in ("cos", "sin")
        )
        if cos is None and joint:
            sin, cos = joint[0].repeat_interleave(2, -1).chunk(2, -1)
        short = float(seen[f"{pattern}.least"]) < 1 - tolerance(backend.dtype)
        return Survey(
            mask=seen[pattern],
            sinks=short or backend.part(f"{attn}.sinks") is not None,
            pattern_first=z not in seen or order.index(pattern) < order.index(z),
            rotation=None if cos is None else (working(cos[:length]), working(sin[:length])),
        )

    return [of(layer) for layer in layers]


def mid_reaches_stream(backend: Backend, layer: int) -> bool:
    """Whether the layer's output follows a change of its `resid_mid`, with the MLP silenced."""
    mid, mlp, post = (Site(layer, None, part).hook for part in ("resid_mid", "mlp", "resid_post"))
    if not all(name in backend.hook_dict for name in (mlp, post)):
        return True
    outputs: list[Tensor] = []
    hooks: dict[str, Any] = {mlp: torch.zeros_like, post: lambda x: outputs.append(x.clone())}
    with backend.evaluating(), backend.without_hooks():
        backend.call(backend.example(1, backend.example_length), hooks)
        backend.call(backend.example(1, backend.example_length), hooks | {mid: lambda x: 1 - x})
    return len(outputs) < 2 or not outputs[0].equal(outputs[1])
