"""Weights that have been shown to give the model's own activations.

Each piece tries the few ways in which transformers arrange their norms and multipliers, and keeps
the one that reproduces a small forward pass. If none does, it names the place that differs.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.affine import Affine
from circuits.model.backend import Backend
from circuits.model.checks import best, factor, gap, tolerance, working
from circuits.model.junctions import Junction, measured_junctions
from circuits.model.mlp import checked_mlp
from circuits.model.norms import NO_NORM, Norm
from circuits.model.parts import Mlp, Projection, Unembedding, Writer
from circuits.model.probes import ActivationTrace
from circuits.model.stored import POSITION_TABLES, StoredParts, measured_norm

_MISSING = "This model has no {}, so it cannot be decomposed there."


@dataclass(frozen=True, eq=False)
class Embedding:
    table: Float[Tensor, "token d_model"]
    positional: bool
    """Whether the stream starts with more than the token's own vector."""


class Weights:
    """A model's checked parts, on the CPU. It serves one call, so it is never out of date."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.cfg, self.dtype = backend, backend.cfg, backend.dtype
        self.stored = StoredParts(backend, working, _MISSING)
        # Each is measured when it is first asked for, and once.
        self.norm, self.junctions = cache(self._norm), cache(self._junctions)
        self.projection, self.writer = cache(self._projection), cache(self._writer)
        self.mlp = cache(self._mlp)

    @cached_property
    def trace(self) -> ActivationTrace:
        return ActivationTrace(self.backend)

    @cached_property
    def _shaken(self) -> ActivationTrace:
        return ActivationTrace(self.backend, shake=True)

    def _norm(self, path: str) -> Norm | None:
        """The module at `path`, if it normalises vectors of the stream's width."""
        return measured_norm(self.backend, path, self.cfg.d_model)

    def _norms(self, *paths: str) -> list[Norm]:
        return [NO_NORM, *filter(None, map(self.norm, paths))]

    @cached_property
    def position_codes(self) -> Float[Tensor, "context d_model"] | None:
        """The learned positions, if there are any that are not zero."""
        for path in POSITION_TABLES:
            if (codes := self.backend.part(path)) is not None and codes.any():
                return working(codes)
        return None

    def _table(self) -> Float[Tensor, "token d_model"]:
        if self.backend.real_inputs:
            raise CircuitsError("This model takes real numbers, so it has no table of tokens.")
        if (module := self.backend.part("embed")) is None:
            return self.stored.required("W_E")
        ids = torch.arange(self.cfg.d_vocab, device=self.backend.device)
        with self.backend.evaluating(), self.backend.without_hooks():
            return working(module(ids[:, None]))[:, 0]

    def multiplier_of(self, embedded: Float[Tensor, "row pos d_model"]) -> float:
        """What these vectors of the trace's tokens are multiplied by on the way to the stream."""
        real = self.trace(0, "resid_pre")
        # Differences between inputs leave the positions out.
        change, real_change = embedded.diff(dim=0), real.diff(dim=0)
        fits = [
            (m, gap(m * change, real_change, real[1:])) for m in (1.0, factor(change, real_change))
        ]
        return best(fits, self.dtype, "L0.resid_pre", "a token's embedding plus its position's")

    @cached_property
    def embedding(self) -> Embedding:
        table = self._table()
        ours, real = table[self.trace.tokens.cpu()], self.trace(0, "resid_pre")
        multiplier = self.multiplier_of(ours)
        in_stream = getattr(self.cfg, "positional_embedding_type", "standard") == "standard"
        positional = in_stream and self.position_codes is not None
        return Embedding(
            multiplier * table, positional or gap(multiplier * ours, real) > tolerance(self.dtype)
        )

    def _projection(self, layer: int, part: str) -> Projection:
        """How the layer makes its `q`, `k` or `v`."""
        plain = self.stored.projection(layer, part, NO_NORM)
        stream, real = self.trace(layer, "resid_pre"), plain.by_head(self.trace(layer, part), 2)
        shortformer = getattr(self.cfg, "positional_embedding_type", None) == "shortformer"
        codes = self.position_codes if shortformer and part != "v" else None

        def error(projection: Projection, head: int) -> float:
            if plain.weight.shape[1] != stream.shape[-1]:
                return torch.inf
            ours = projection(head, stream, torch.arange(stream.shape[1]))
            return gap(ours, real[:, :, head], real.flatten(2))

        norms = self._norms(f"blocks.{layer}.ln1")
        options = [replace(plain, norm=norm, position_codes=codes) for norm in norms]
        errors = [[error(option, head) for head in range(plain.n_heads)] for option in options]
        wrong = [h for h, e in enumerate(min(errors, key=max)) if e > tolerance(self.dtype)]
        place = f"L{layer}H{min(wrong, default=0)}.{part}"
        fits = zip(options, map(max, errors), strict=True)
        return best(fits, self.dtype, place, "a projection of the stream, normalised or not")

    def outputs(self, layer: int) -> Writer:
        """The layer's `W_O`, checked as far as the site `L.attn`."""
        block, plain = f"blocks.{layer}", self.stored.writer(layer)
        total, real = plain.total(self.trace(layer, "z")), self.trace(layer, "attn")
        fits = [
            (replace(plain, attn_norm=norm, multiplier=m), gap(m * norm(total), real))
            for norm in self._norms(f"{block}.ln1_post", f"{block}.ln1")
            for m in (1.0, factor(norm(total), real))
        ]
        return best(fits, self.dtype, f"L{layer}.attn", "the sum of its heads' outputs")

    def _mlp(self, layer: int) -> Mlp:
        """How the layer's MLP makes its neurons, and from them the site `L.mlp`."""
        return checked_mlp(self.stored, layer, self.trace, self._norms)

    def _junctions(self, layer: int) -> list[Junction]:
        """Where the layer normalises the stream itself. `writer` checks that it does no more."""
        paths = f"blocks.{layer}.ln1", f"blocks.{layer}.ln2"
        norms = {path: norm for path in paths if (norm := self.norm(path))}
        return measured_junctions(self.backend, layer, norms, self.trace, lambda: self._shaken)

    def _writer(self, layer: int) -> Writer:
        """How the layer adds to the stream. Nothing else may change that, but its `junctions`."""
        shown, after = self.outputs(layer), self.trace(layer, "resid_post")
        # Differences between inputs, so that a hook which adds a constant does no harm.
        size = torch.maximum(after[1:].abs(), after[:-1].abs())
        writer = shown if self.junctions(layer) else self._adding(layer, shown, size)
        if layer + 1 < self.cfg.n_layers:
            later = self.trace(layer + 1, "resid_pre").diff(dim=0)
            fits = [(writer, gap(after.diff(dim=0), later, size))]
            best(fits, self.dtype, f"L{layer + 1}.resid_pre", f"L{layer}.resid_post")
        return writer

    def _adding(self, layer: int, shown: Writer, size: Tensor) -> Writer:
        """For a layer that leaves the stream a sum."""
        block, total = f"blocks.{layer}", shown.total(self.trace(layer, "z"))
        mlp = self.trace(layer, "mlp") if self.backend.has_mlps else torch.zeros_like(total)
        real = (self.trace(layer, "resid_post") - self.trace(layer, "resid_pre")).diff(dim=0)
        fits = []
        attn_norms = self._norms(f"{block}.ln1_post", f"{block}.ln1")
        mlp_norms = self._norms(f"{block}.ln2_post", f"{block}.ln2")
        for attn_norm, mlp_norm in product(attn_norms, mlp_norms):
            writer = replace(shown, attn_norm=attn_norm, mlp_norm=mlp_norm)
            ours = (writer.from_attention(total) + writer.from_mlp(mlp)).diff(dim=0)
            for m in (1.0, factor(ours, real)):
                scaled = replace(writer, multiplier=m * shown.multiplier, mlp_multiplier=m)
                fits.append((scaled, gap(m * ours, real, size)))
        what = "the stream plus what its sublayers write, nor that with a norm after each"
        return best(fits, self.dtype, f"L{layer}.resid_post", what)

    @cached_property
    def unembedding(self) -> Unembedding:
        plain = self.stored.unembedding(NO_NORM)
        stream, real = self.trace(self.cfg.n_layers - 1, "resid_post"), self.trace.logits
        # The norm comes first, since it does not show on a stream that has just been normalised.
        options = [replace(plain, norm=norm) for norm in reversed(self._norms("ln_final"))]
        fits = [(option, gap(option(stream), real)) for option in options]
        if plain.cap is None and min(error for _, error in fits) > tolerance(self.dtype):
            ours = options[0](stream)
            m = factor(ours, real)
            scaled = Affine(m * plain.out.weight, m * plain.out.offset)
            fits.append((replace(options[0], out=scaled), gap(m * ours, real)))
        return best(fits, self.dtype, "the logits", "the unembedding of the final stream")
