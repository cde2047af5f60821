"""An MLP as arithmetic on weights, checked against the model's neurons and output."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import gelu, silu

from circuits.errors import CircuitsError
from circuits.model.backend import Backend
from circuits.model.checks import best, factor, gap, working
from circuits.model.norms import Norm
from circuits.model.parts import Stream
from circuits.model.probes import Trace

Activation = Callable[[Tensor], Tensor]


def quick_gelu(x: Float[Tensor, "*any"]) -> Float[Tensor, "*any"]:
    return x * torch.sigmoid(1.702 * x)


def squared_relu(x: Float[Tensor, "*any"]) -> Float[Tensor, "*any"]:
    return x.relu().square()


ACTIVATIONS: tuple[Activation, ...] = (
    torch.relu,
    gelu,
    partial(gelu, approximate="tanh"),
    silu,
    quick_gelu,
    squared_relu,
)


@dataclass(frozen=True, eq=False)
class Affine:
    weight: Float[Tensor, "d_in d_out"]
    bias: Tensor | float = 0.0

    def __call__(self, x: Float[Tensor, "*any d_in"]) -> Float[Tensor, "*any d_out"]:
        return x @ self.weight + self.bias


@dataclass(frozen=True, eq=False)
class Mlp:
    """Called on the stream that it `reads`, it gives the site `L.mlp`."""

    reads: str
    """`resid_mid`, or `resid_pre` where it runs beside the layer's attention."""
    norm: Norm
    pre: Affine
    activation: Activation
    out: Affine
    linear: Affine | None = None
    """In a gated MLP, what the activation is multiplied by."""
    shift: Tensor | float = 0.0
    """Added after the gating, which is where TransformerLens puts a gated MLP's bias."""
    neuron_norm: Norm = field(default_factory=Norm)
    out_norm: Norm = field(default_factory=Norm)
    multiplier: float = 1.0

    def neurons(self, stream: Stream) -> Float[Tensor, "*any d_mlp"]:
        x = self.norm(stream)
        active = self.activation(self.pre(x))
        if self.linear is not None:
            active = active * self.linear(x) + self.shift
        return self.neuron_norm(active)

    def output(self, neurons: Float[Tensor, "*any d_mlp"]) -> Stream:
        return self.multiplier * self.out_norm(self.out(neurons))

    def __call__(self, stream: Stream) -> Stream:
        return self.output(self.neurons(stream))


def checked_mlp(backend: Backend, layer: int, trace: Trace) -> Mlp:
    """The arrangement that gives the model's activations, or an error that says where none does."""
    if not backend.has_mlps:
        raise CircuitsError(f"The model has no L{layer}.mlp: it is attention-only.")
    experts = backend.part(f"blocks.{layer}.mlp.experts")
    if experts is not None:
        raise CircuitsError(
            f"L{layer}.mlp is a mixture of experts, so it has no single set of neurons, and no "
            "path or edge into it can be cut. Ablation and activation patching still work."
        )
    real, dtype = trace(layer, "neurons"), backend.dtype
    fits = [
        (each, gap(each.neurons(trace(layer, each.reads)), real))
        for each in _candidates(backend, layer, _streams(layer, trace))
    ]
    if not fits:
        raise CircuitsError(
            f"L{layer}.mlp is not a plain or gated MLP that reads the stream. "
            "Ablation and activation patching still work."
        )
    found = best(fits, dtype, f"L{layer}.neurons", "an activation of the projected stream")
    total, output = found.out(real), trace(layer, "mlp")
    paths = f"blocks.{layer}.ln2_post", f"blocks.{layer}.ln2"
    fits = [
        (replace(found, out_norm=norm, multiplier=m), gap(m * norm(total), output))
        for norm in _norms(backend, backend.cfg.d_model, *paths)
        for m in (1.0, factor(norm(total), output))
    ]
    return best(fits, dtype, f"L{layer}.mlp", "the sum of its neurons' outputs")


def _streams(layer: int, trace: Trace) -> list[str]:
    if not trace.has(layer, "resid_mid"):
        return ["resid_pre"]
    # A bridge calls the MLP's input resid_mid even where attention has not been added to it.
    skipped = trace(layer, "resid_mid").equal(trace(layer, "resid_pre"))
    return ["resid_pre"] if skipped and trace(layer, "attn").any() else ["resid_mid", "resid_pre"]


def _norms(backend: Backend, width: int, *paths: str) -> list[Norm]:
    found = (Norm.of(backend, path, width) for path in paths)
    return [Norm(), *(norm for norm in found if norm)]


def _candidates(backend: Backend, layer: int, streams: list[str]) -> Iterator[Mlp]:
    path, d_model = f"blocks.{layer}.mlp", backend.cfg.d_model

    def affine(name: str) -> Affine | None:
        weight, bias = (backend.part(f"{path}.{kind}_{name}") for kind in "Wb")
        if weight is None:
            return None
        return Affine(working(weight), 0.0 if bias is None else working(bias))

    into, gate, out = affine("in"), affine("gate"), affine("out")
    if into is None or out is None or into.weight.shape != (len(out.weight.T), len(out.weight)):
        return
    if len(into.weight) != d_model:
        return
    layouts: list[tuple[Affine, Affine | None, Tensor | float]] = [(into, None, 0.0)]
    if gate is not None:
        layouts = [(gate, into, 0.0), (gate, Affine(into.weight), into.bias), (gate, None, 0.0)]
    # The model's own function comes first, since a few inputs may not tell similar ones apart.
    activations = [*own_activations(backend, layer), *ACTIVATIONS]
    norms = _norms(backend, d_model, f"blocks.{layer}.ln2", f"blocks.{layer}.ln1")
    neuron_norms = _norms(backend, len(out.weight), f"{path}.ln")
    for reads, norm, (pre, linear, shift), activation, neuron_norm in product(
        streams, norms, layouts, activations, neuron_norms
    ):
        yield Mlp(reads, norm, pre, activation, out, linear, shift, neuron_norm)


def own_activations(backend: Backend, layer: int) -> list[Activation]:
    return [each for each in _stored(backend, layer) if not _has_weights(each)]


def learns_activation(backend: Backend, layer: int) -> bool:
    return any(map(_has_weights, _stored(backend, layer)))


def _stored(backend: Backend, layer: int) -> list[Activation]:
    found = [backend.part(f"blocks.{layer}.mlp.{name}") for name in ("act_fn", "act")]
    return [each for each in found if callable(each)]


def _has_weights(function: Activation) -> bool:
    """Such a function is tied to the model's device and precision."""
    return isinstance(function, torch.nn.Module) and bool(function.state_dict())
