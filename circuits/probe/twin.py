"""A model's untrained twin: the control for what a probe can read without any learning."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from circuits.errors import CircuitsError
from circuits.model import Adapter, Model

_SCALE = 0.8  # over √d_model: TransformerLens's own initialisation


def untrained_twin(model: Model, seed: int = 0) -> Model:
    """A copy of the model with new weights, on the same device and without the caller's hooks.

    Matrices are drawn from a normal distribution of deviation 0.8/√d_model. Gains are 1 and biases
    0. Buffers, such as masks and rotary tables, stay. So does a matrix that is all zero, which is
    how a model leaves out a part such as its positions.

    >>> twin = probe.untrained_twin(model)
    >>> run(twin, data).accuracy < 0.5 < run(model, data).accuracy
    True
    """
    adapter, generator = Adapter(model), torch.Generator().manual_seed(seed)
    deviation = _SCALE / adapter.cfg.d_model**0.5
    # What `deepcopy` finds in its memo it takes as copied, so no trained weight is ever copied.
    memo: dict[int, Any] = {id(adapter.tokenizer): adapter.tokenizer}
    for module in adapter.modules:
        for name, weight in module._parameters.items():
            if weight is not None and id(weight) not in memo:
                drawn = _initial(module, name, weight.detach(), deviation, generator)
                drawn = drawn.to(weight.dtype).to(weight.device)
                memo[id(weight)] = nn.Parameter(drawn, weight.requires_grad)
        memo |= {id(b): b.detach().clone() for b in module._buffers.values() if b is not None}
    for point in adapter.hook_dict.values():
        memo |= {id(point.fwd_hooks): [], id(point.bwd_hooks): [], id(point.ctx): {}}
    try:
        with adapter.without_hooks():
            return copy.deepcopy(adapter.model, memo)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise CircuitsError(
            f"The model cannot be copied for its untrained twin: {error}. Remove from it what "
            "copy.deepcopy refuses, such as stored activations."
        ) from error


def _initial(
    module: nn.Module, name: str, weight: Tensor, deviation: float, generator: torch.Generator
) -> Tensor:
    if not weight.is_floating_point():
        return weight.clone()
    if name.lstrip("_").partition("_")[0] in ("b", "beta") or "bias" in name:
        return torch.zeros(weight.shape)
    if weight.ndim < 2 or type(module).__name__.endswith("Norm"):
        return torch.ones(weight.shape)
    # Drawn even where it is not used, so that the other matrices do not depend on that.
    drawn = torch.randn(weight.shape, generator=generator) * deviation
    return drawn if weight.any() else torch.zeros(weight.shape)
