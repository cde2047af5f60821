"""What is remembered of a model between calls: how it is wired, and never a weight.

No counter sees an edit through `weight.data`, so a copy of a weight could always be stale.
"""

import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules import module as torch_hooks

from circuits.model.backend import Backend
from circuits.model.probes import Survey

_STOCK = ("transformer_lens.", "torch.nn.", "transformers.")
_BRIDGE_HOOKS = ("transformer_lens.model_bridge.", "transformers.utils.output_capturing")
_MOST_SURVEYS, _CORNER = 32, 128


@dataclass
class Memory:
    """Holds until a module, a setting or a buffer of the model changes."""

    signature: list[Any]
    surveys: dict[int, list[Survey | None]] = field(default_factory=dict)
    notes: dict[object, Any] = field(default_factory=dict)

    def keep(self, length: int, layers: list[Survey | None]) -> None:
        # Every query can see itself, unless a weight is NaN.
        if length not in self.surveys and all(s and s.mask.diagonal().all() for s in layers):
            if len(self.surveys) == _MOST_SURVEYS:
                self.surveys.pop(next(iter(self.surveys)), None)
            self.surveys[length] = layers


_MEMORIES: "weakref.WeakKeyDictionary[Any, Memory]" = weakref.WeakKeyDictionary()


def recall(backend: Backend) -> Memory | str:
    """The model's memory, or why nothing can be assumed of it."""
    if torch_hooks._global_forward_hooks or torch_hooks._global_forward_pre_hooks:
        return "torch has global hooks"
    if torch.is_autocast_enabled(backend.device.type):
        return "autocast is on"
    config = getattr(getattr(backend.model, "original_model", None), "config", None)
    signature: list[Any] = [backend.device, backend.dtype, _settings(backend.cfg)]
    signature.append(None if config is None else _settings(config))
    for module in backend.modules:
        kind, state = type(module), vars(module)
        hooks = [*state["_forward_hooks"].values(), *state["_forward_pre_hooks"].values()]
        if not all(map(_belongs_to_bridge, hooks)) or (hooks and kind.__name__ == "HookPoint"):
            return "it has hooks attached"
        if "forward" in state or not (kind.__module__.startswith(_STOCK) or vouches(kind)):
            return f"its {kind.__name__} is not a module of TransformerLens, torch or transformers"
        signature.append(kind.forward)
        if kind.__name__ != "HookPoint":
            weights = [w is not None and w.shape for w in state["_parameters"].values()]
            signature += [_settings(module), _state(state["_buffers"]), weights]
    memory = _MEMORIES.get(backend.model)
    if memory is None or memory.signature != signature:
        memory = _MEMORIES[backend.model] = Memory(signature)
    return memory


def vouches(kind: type) -> bool:
    """Whether a module's class says that it is a plain part of a transformer, which depends on
    nothing but its weights, buffers and public settings. A subclass must say so again.
    """
    return bool(vars(kind).get("plain_forward"))


def version(tensor: Tensor) -> int | None:
    """How often it has been edited in place. Under `inference_mode`, that is not counted."""
    return None if tensor.is_inference() else tensor._version


def _belongs_to_bridge(hook: object) -> bool:
    """A bridge's first pass leaves hooks of its own, which are part of the architecture."""
    return str(getattr(hook, "__module__", "")).startswith(_BRIDGE_HOOKS)


def _settings(owner: object) -> list[Any]:
    public = [(n, value) for n, value in vars(owner).items() if n[0] != "_" and n != "training"]
    return [(name, state) for name, value in public if (state := _state(value)) is not None]


def _state(value: Any) -> Any:
    """What differs once a number, a name, a function or a constant tensor has changed."""
    if isinstance(value, int | float | str | np.generic):
        return value
    if isinstance(value, dict):
        return [(key, _state(item)) for key, item in value.items() if type(key) is str]
    if isinstance(value, list | tuple):
        return [_state(item) for item in value]
    if isinstance(value, Tensor):
        # The sum shows edits that no counter sees. A whole mask can be larger than the weights.
        corner = value.detach()[(slice(_CORNER),) * value.ndim]
        return id(value), version(value), value.is_meta or corner.sum().item()
    if callable(value) and type(value).__weakrefoffset__:
        return weakref.ref(value)  # It may refer to the model.
    return None
