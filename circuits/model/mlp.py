"""Find the arrangement of an MLP that gives the model's own neurons and output."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import gelu, silu

from circuits.errors import CircuitsError
from circuits.model.backend import Backend
from circuits.model.checks import best, factor, gap
from circuits.model.norms import NO_NORM, Norm
from circuits.model.parts import Activation, Mlp
from circuits.model.probes import ActivationTrace
from circuits.model.stored import StoredParts, measured_norm

NormChoices = Callable[..., list[Norm]]
"""Gives no norm, and then those of the stream's width at some paths."""


def squared_relu(x: Float[Tensor, "*any"]) -> Float[Tensor, "*any"]:
    return x.relu().square()


def quick_gelu(x: Float[Tensor, "*any"]) -> Float[Tensor, "*any"]:
    return x * torch.sigmoid(1.702 * x)


USUAL_ACTIVATIONS: dict[str, Activation] = {
    "relu": torch.relu,
    "gelu": gelu,
    "gelu_new": partial(gelu, approximate="tanh"),
    "silu": silu,
    "relu2": squared_relu,
    "quick_gelu": quick_gelu,
}


def checked_mlp(stored: StoredParts, layer: int, trace: ActivationTrace, norms: NormChoices) -> Mlp:
    """The arrangement that gives the model's activations, or an error that says where none does."""
    backend, block = stored.backend, f"blocks.{layer}"
    if not backend.has_mlps:
        raise CircuitsError(f"The model has no L{layer}.mlp: it is attention-only.")
    if backend.part(f"{block}.mlp.experts") is not None:
        raise CircuitsError(
            f"L{layer}.mlp is a mixture of experts, so it has no single set of neurons, and no "
            "path or edge into it can be cut. Ablation and activation patching still work."
        )
    real, dtype = trace(layer, "neurons"), backend.dtype
    candidates = _candidates(stored, layer, trace, norms(f"{block}.ln2", f"{block}.ln1"))
    fits = [(mlp, gap(neurons, real)) for mlp, neurons in candidates]
    if not fits:
        raise CircuitsError(
            f"L{layer}.mlp is not a plain or gated MLP that reads the stream. "
            "Ablation and activation patching still work."
        )
    mlp = best(fits, dtype, f"L{layer}.neurons", "an activation of the projected stream")
    total, output = mlp.out(real), trace(layer, "mlp")
    fits = [
        (replace(mlp, out_norm=norm, multiplier=m), gap(m * norm(total), output))
        for norm in norms(f"{block}.ln2_post", f"{block}.ln2")
        for m in (1.0, factor(norm(total), output))
    ]
    return best(fits, dtype, f"L{layer}.mlp", "the sum of its neurons' outputs")


def _candidates(
    stored: StoredParts, layer: int, trace: ActivationTrace, norms: list[Norm]
) -> Iterator[tuple[Mlp, Tensor]]:
    """Each arrangement up to the neurons, with the neurons that it gives on the trace."""
    if not (gatings := _gatings(stored, layer)):
        return
    # The model's own function comes first, since a few inputs may not tell similar ones apart.
    activations = [*own_activations(stored.backend, layer), *USUAL_ACTIVATIONS.values()]
    inner = measured_norm(stored.backend, f"blocks.{layer}.mlp.ln", len(gatings[0].out.weight))
    neuron_norms = [NO_NORM] if inner is None else [NO_NORM, inner]
    for reads, norm, gating in product(_streams(layer, trace), norms, gatings):
        reading = replace(gating, reads=reads, norm=norm)
        pre, linear = reading.project(trace(layer, reads))  # The costly part, so it is shared.
        for activation, neuron_norm in product(activations, neuron_norms):
            mlp = replace(reading, activation=activation, neuron_norm=neuron_norm)
            yield mlp, mlp.activate(pre.clone(), linear)


def _gatings(stored: StoredParts, layer: int) -> list[Mlp]:
    """The ways to use the stored maps; none unless they lead from the stream and back to it."""
    into, out = (stored.backend.part(f"blocks.{layer}.mlp.W_{name}") for name in ("in", "out"))
    if into is None or out is None or into.shape != out.shape[::-1]:
        return []
    if into.ndim != 2 or len(into) != stored.backend.cfg.d_model:
        return []
    if (mlp := stored.mlp(layer)).linear is None:
        return [mlp]
    return [mlp, stored.mlp(layer, late_bias=True), replace(mlp, linear=None)]


def _streams(layer: int, trace: ActivationTrace) -> list[str]:
    if not trace.has(layer, "resid_mid"):
        return ["resid_pre"]
    # A bridge calls the MLP's input resid_mid even where attention has not been added to it.
    skipped = trace(layer, "resid_mid").equal(trace(layer, "resid_pre"))
    return ["resid_pre"] if skipped and trace(layer, "attn").any() else ["resid_mid", "resid_pre"]


def own_activations(backend: Backend, layer: int) -> list[Activation]:
    return [function for function in _functions(backend, layer) if not _has_weights(function)]


def learns_activation(backend: Backend, layer: int) -> bool:
    return any(map(_has_weights, _functions(backend, layer)))


def _functions(backend: Backend, layer: int) -> list[Activation]:
    parts = [backend.part(f"blocks.{layer}.mlp.{name}") for name in ("act_fn", "act")]
    return [part for part in parts if callable(part)]


def _has_weights(function: Activation) -> bool:
    """Such a function is tied to the model's device and precision."""
    return isinstance(function, torch.nn.Module) and bool(function.state_dict())
