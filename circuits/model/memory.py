"""What is remembered of a model between calls: how it is wired, and never a weight.

No counter sees an edit through `weight.data`, so a copy of a weight could always be stale.
"""

import weakref
from dataclasses import dataclass, field
from typing import Any

from torch.nn.modules import module as torch_hooks

from circuits.model.backend import Backend
from circuits.model.probes import Survey

_STOCK = ("transformer_lens.", "torch.nn.", "transformers.")
_PLAIN = frozenset({bool, int, float, str})
_MOST_SURVEYS = 32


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
    config = getattr(getattr(backend.model, "original_model", None), "config", None)
    signature: list[Any] = [backend.device, backend.dtype, _settings(backend.cfg)]
    signature.append(None if config is None else _settings(config))
    for module in backend.modules:
        kind, state = type(module), vars(module)
        if state["_forward_hooks"] or state["_forward_pre_hooks"]:
            return "it has hooks attached"
        if "forward" in state or not kind.__module__.startswith(_STOCK):
            return f"its {kind.__name__} is not a module of TransformerLens, torch or transformers"
        signature.append(kind.forward)
        if kind.__name__ != "HookPoint":
            buffers = [(id(b), b._version) for b in state["_buffers"].values() if b is not None]
            shapes = [w is not None and w.shape for w in state["_parameters"].values()]
            signature += [_settings(module), buffers, shapes]
    found = _MEMORIES.get(backend.model)
    if found is None or found.signature != signature:
        found = _MEMORIES[backend.model] = Memory(signature)
    return found


def _settings(owner: object) -> list[Any]:
    """Its public numbers, names and functions."""
    found: list[Any] = []
    for name, value in vars(owner).items():
        if name[0] == "_" or name == "training":
            continue
        if type(value) in _PLAIN:
            found.append((name, value))
        elif type(value) is list:
            found.append((name, [each for each in value if type(each) in _PLAIN]))
        elif callable(value) and type(value).__weakrefoffset__:
            found.append((name, weakref.ref(value)))  # It may refer to the model.
    return found
