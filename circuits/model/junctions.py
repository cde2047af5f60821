"""Norms on the stream itself, as in a post-norm model's x ← norm(x + f(x))."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor

from circuits.model.backend import Backend
from circuits.model.checks import best, gap, tolerance
from circuits.model.norms import NO_NORM, Norm
from circuits.model.parts import Residual
from circuits.model.probes import ActivationTrace
from circuits.model.sites import Site

Read = Callable[[Site], Tensor]
"""Gives a site's activation."""


@dataclass(frozen=True, eq=False)
class Junction:
    """A sublayer's `output` is added to the `stream`, and the sum goes on through a norm."""

    stream: Site
    output: Site
    norm: Norm
    path: str
    """The norm's module."""

    def total(self, read: Read) -> Residual:
        """What the norm is given."""
        return read(self.stream) + read(self.output)


def measured_junctions(
    backend: Backend,
    layer: int,
    norms: Mapping[str, Norm],
    trace: ActivationTrace,
    shaken: Callable[[], ActivationTrace],
) -> list[Junction]:
    """The layer's junctions, with their norms among `norms`; none if it only adds to the stream.

    A stream that is of unit size anyway hides a norm, so the `shaken` trace must fit too.
    """
    sublayers = [("resid_pre", "attn", "resid_post")]
    if backend.has_mlps:
        sublayers = [("resid_pre", "attn", "resid_mid"), ("resid_mid", "mlp", "resid_post")]
    if not all(trace.has(layer, part) for parts in sublayers for part in parts):
        return []

    def error(norm: Norm, parts: tuple[str, str, str], seen: ActivationTrace) -> float:
        stream, output, after = (seen(layer, part) for part in parts)
        return gap(norm(stream + output), after)

    def fits(norm: Norm, parts: tuple[str, str, str]) -> bool:
        most = tolerance(backend.dtype)
        return error(norm, parts, trace) <= most and error(norm, parts, shaken()) <= most

    if not any(fits(norm, parts) for norm in norms.values() for parts in sublayers):
        return []
    junctions = []
    for parts in sublayers:
        # Untrained norms are all alike, so a sublayer's own comes first.
        paths = sorted(norms, reverse=parts[1] == "mlp")
        options = [*((path, norms[path]) for path in paths), ("", NO_NORM)]
        gaps = [max(error(norm, parts, seen) for seen in (trace, shaken())) for _, norm in options]
        what = f"L{layer}.{parts[0]} plus L{layer}.{parts[1]}, normalised or not"
        path, norm = best(
            zip(options, gaps, strict=True), backend.dtype, f"L{layer}.{parts[2]}", what
        )
        if norm.scales:
            stream, output = (Site(layer, None, part) for part in parts[:2])
            junctions.append(Junction(stream, output, norm, path))
    return junctions
