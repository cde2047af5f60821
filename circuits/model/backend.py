"""What a model must have, and how to call it without leaving a trace on it."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import torch
from jaxtyping import Bool, Float, Real
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.runtime.threads import SharedSetting

Visitors = Mapping[str, Callable[[Tensor], Tensor | None]]
"""By a hook's name, a function that reads its activation and may return another."""


@runtime_checkable
class Model(Protocol):
    """A HookedTransformer, an encoder, a TransformerBridge, or a module with their hook names."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None: ...


def lens_class(module: str, name: str) -> Any:
    """A class of TransformerLens, or no class at all if it is not loaded: nothing is one then."""
    return getattr(sys.modules.get(f"transformer_lens.{module}"), name, ())


def config_of(model: Any) -> Any:
    """The configuration of a model or of its adapter."""
    if not hasattr(model, "cfg"):
        raise _not_a_model(model)
    return model.cfg


def _not_a_model(given: object) -> CircuitsError:
    remedy = "Note that models.load returns (model, task)."
    if isinstance(given, torch.nn.Module):
        remedy = "Make one of a plain PyTorch module with models.adopt(module, tokens)."
    return CircuitsError(f"Expected a TransformerLens model, not {type(given).__name__}. {remedy}")


def _is_temporary(handle: Any) -> bool:
    return not handle.is_permanent


def _caches(handle: Any) -> bool:
    """Whether a hook is one of TransformerLens's own, which only fill the caller's cache."""
    function = getattr(handle.user_hook, "func", handle.user_hook)
    return (getattr(function, "__module__", None) or "").startswith("transformer_lens.")


@contextmanager
def _back_to_training() -> Iterator[set[torch.nn.Module]]:
    """A set for the modules that are switched to evaluation, which are switched back at the end."""
    switched: set[torch.nn.Module] = set()
    try:
        yield switched
    finally:
        while switched:
            vars(switched.pop())["training"] = True


class _Sharing:
    """What lets threads share a model: turns at its hooks, and one spell out of training mode."""

    def __init__(self) -> None:
        self.hooks, self.mode = threading.RLock(), SharedSetting(_back_to_training)


_SHARING: "weakref.WeakKeyDictionary[Any, _Sharing]" = weakref.WeakKeyDictionary()
_eager = SharedSetting(lambda: torch.compiler.set_stance("force_eager"))


class Backend:
    def __init__(self, model: Model) -> None:
        # Hooks do not fire inside a compiled graph, so the module behind it is run.
        self.model: Model = getattr(model, "_orig_mod", model)
        if not all(hasattr(self.model, name) for name in ("cfg", "hooks", "hook_dict")):
            raise _not_a_model(self.model)
        self.cfg, weight = self.model.cfg, next(self.model.parameters())
        self.device, self.dtype = weight.device, weight.dtype

    @cached_property
    def hook_dict(self) -> Mapping[str, Any]:
        return self.model.hook_dict  # A bridge builds it anew each time.

    @cached_property
    def modules(self) -> list[torch.nn.Module]:
        roots = [self.model, getattr(self.model, "original_model", None)]
        return list(dict.fromkeys(m for root in roots if root is not None for m in root.modules()))

    @property
    def _sharing(self) -> _Sharing:
        return _SHARING.get(self.model) or _SHARING.setdefault(self.model, _Sharing())

    @property
    def real_inputs(self) -> bool:
        return getattr(self.cfg, "real_inputs", False)

    @property
    def softmax(self) -> bool:
        return getattr(self.cfg, "softmax", True)

    @property
    def n_outputs(self) -> int:
        declared = getattr(self.cfg, "d_vocab_out", None) or 0
        return declared if declared > 0 else self.cfg.d_vocab

    @property
    def has_mlps(self) -> bool:
        return not getattr(self.cfg, "attn_only", False)

    @property
    def shares_keys(self) -> bool:
        """Whether one key and value serve several heads (grouped-query attention)."""
        groups = getattr(self.cfg, "n_key_value_heads", None) or self.cfg.n_heads
        ungrouped = getattr(self.cfg, "ungroup_grouped_query_attention", False)
        return groups < self.cfg.n_heads and not ungrouped

    @property
    def tokenizer(self) -> Any:
        return getattr(self.model, "tokenizer", None)

    @property
    def is_hooked_transformer(self) -> bool:
        return isinstance(self.model, lens_class("HookedTransformer", "HookedTransformer"))

    def work(self, positions: int) -> int:
        """Parameters in use × positions, to which the time of one input's pass is proportional.

        Of the token embeddings a position reads one row. The rows of a position table count as far
        as the input reaches, and so stand for attention, which also grows with the square.
        """
        used = 0
        for name, weight in self.model.named_parameters():
            rows = {"W_E": 1, "W_pos": positions}.get(name.rpartition(".")[2])
            used += (weight[:rows] if rows and not self.real_inputs else weight).numel()
        return used * positions

    def obeys_pattern_hook(self, layer: int) -> bool:
        """Whether an edited pattern is certain to be used. Some bridges only display theirs."""
        attention = lens_class("components.abstract_attention", "AbstractAttention")
        return isinstance(self.part(f"blocks.{layer}.attn"), attention)

    def part(self, path: str) -> Any:
        """The module or weight at a dotted path, or None."""
        part: Any = self.model
        for name in path.split("."):
            part = part[int(name)] if name.isdigit() else getattr(part, name, None)
            if part is None:
                break
        return part

    def call(
        self,
        tokens: Real[Tensor, "batch pos"],
        hooks: Visitors,
        mask: Bool[Tensor, "batch pos"] | None = None,
    ) -> Float[Tensor, "batch pos output"]:
        """One forward pass. Only a HookedTransformer is given a `mask`."""
        options = {}
        if mask is not None:
            options["attention_mask"] = mask.long()
        elif self.is_hooked_transformer and getattr(self.tokenizer, "padding_side", "") == "left":
            options["attention_mask"] = torch.ones_like(tokens)  # It would guess one otherwise.
        named = [(name, lambda x, hook, visit=visit: visit(x)) for name, visit in hooks.items()]
        with self._sharing.hooks, self.model.hooks(fwd_hooks=named):
            if getattr(self.cfg, "positional_embedding_type", None) == "alibi":
                self._forget_alibi()
            return self.model(tokens, **options)

    def _forget_alibi(self) -> None:
        """TransformerLens keeps the bias of the longest input so far, and gives a shorter one the
        wrong rows of it. Without a causal mask that changes the pattern.
        """
        attention = lens_class("components.abstract_attention", "AbstractAttention")
        for module in self.model.modules():
            if isinstance(module, attention):
                module.alibi = None

    @property
    def example_length(self) -> int:
        return self.cfg.n_ctx if self.real_inputs else min(self.cfg.n_ctx, 8)

    def example(self, rows: int, length: int) -> Real[Tensor, "rows length"]:
        """Inputs to try the model on: always the same ones, and no two rows alike anywhere."""
        size = max(self.cfg.d_vocab, 1)
        start = torch.randint(size, (length,), generator=torch.Generator().manual_seed(0))
        tokens = (start + torch.arange(rows)[:, None] * max(1, size // (rows + 1))) % size
        return tokens.to(self.device, self.dtype if self.real_inputs else torch.long)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """No gradients, no dropout and no compiled graphs. Every mode is put back afterwards."""
        eager = _eager() if "torch._dynamo" in sys.modules else nullcontext()
        with torch.no_grad(), eager, self._sharing.mode() as switched:
            for module in self.modules:
                if module.training:
                    switched.add(module)
                    vars(module)["training"] = False  # A bridge would pass an assignment on.
            yield

    @contextmanager
    def without_hooks(self, only_caching: bool = False) -> Iterator[None]:
        """Set the caller's hooks aside. Permanent ones stay: they are part of the architecture."""
        with self._sharing.hooks:
            kept: dict[Any, dict[int, Any]] = {}
            for point in self.hook_dict.values():
                aside = _caches if only_caching else _is_temporary
                if temporary := {handle.hook.id for handle in point.fwd_hooks if aside(handle)}:
                    kept.setdefault(point, dict(point._forward_hooks))
                    for key in temporary:
                        point._forward_hooks.pop(key, None)
            try:
                yield
            finally:
                for point, hooks in kept.items():
                    point._forward_hooks.clear()
                    point._forward_hooks.update(hooks)
