"""Read a model's parts from where TransformerLens keeps their weights. Nothing is checked here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.affine import Affine
from circuits.model.backend import Backend
from circuits.model.checks import working
from circuits.model.norms import Norm
from circuits.model.parts import Mlp, Projection, Unembedding, Writer

POSITION_TABLES = "pos_embed.W_pos", "pos_embed.weight"


class StoredParts:
    """Each weight goes through `convert`. `missing` is the error for one that is not at `{}`."""

    def __init__(self, backend: Backend, convert: Callable[[Tensor], Tensor], missing: str) -> None:
        self.backend, self.convert, self.missing = backend, convert, missing

    def optional(self, *paths: str) -> Tensor | None:
        """The weight at the first of these paths that the model has."""
        for path in paths:
            if (weight := self.backend.part(path)) is not None:
                return self.convert(weight)
        return None

    def required(self, *paths: str) -> Tensor:
        if (weight := self.optional(*paths)) is None:
            raise CircuitsError(self.missing.format(paths[0]))
        return weight

    def projection(self, layer: int, part: str, norm: Norm) -> Projection:
        weight, bias = self._weight_and_bias(f"blocks.{layer}.attn.", part.upper())
        return Projection(norm, weight, bias, self.backend.cfg.n_heads)

    def writer(self, layer: int) -> Writer:
        return Writer(*self._weight_and_bias(f"blocks.{layer}.attn.", "O"))

    def mlp(self, layer: int, late_bias: bool = False) -> Mlp:
        """Its maps alone. With `late_bias`, a gated one adds `b_in` after the gating."""
        owner = f"blocks.{layer}.mlp."
        into, out = self._affine(owner, "in"), self._affine(owner, "out")
        if self.backend.part(f"{owner}W_gate") is None:
            return Mlp(into, out)
        gate = self._affine(owner, "gate")
        return Mlp(gate, out, Affine(into.weight), into.bias) if late_bias else Mlp(gate, out, into)

    def unembedding(self, norm: Norm) -> Unembedding:
        cap = setting(self.backend.cfg, "output_logits_soft_cap")
        return Unembedding(norm, self._affine("", "U"), cap)

    def _affine(self, owner: str, name: str) -> Affine:
        return Affine(*self._weight_and_bias(owner, name))

    def _weight_and_bias(self, owner: str, name: str) -> tuple[Tensor, Tensor | None]:
        return self.required(f"{owner}W_{name}"), self.optional(f"{owner}b_{name}")


def measured_norm(backend: Backend, path: str, width: int) -> Norm | None:
    """The module at `path`, read by calling it, so that it may store its gain in any way.

    None if there is no such module, or it does not normalise vectors of this width.
    """
    if (module := backend.part(path)) is None:
        return None
    signs = 4.0 - 8.0 * (torch.arange(width) % 2)
    inputs = torch.stack([signs, -signs, signs + 2, 2 * signs]).to(backend.dtype)
    try:
        with backend.evaluating(), backend.without_hooks():
            outputs = module(inputs[None].to(backend.device))
    except (RuntimeError, TypeError):
        return None
    inputs = working(inputs)
    up, down, shifted, doubled = working(outputs)[0].to(inputs)
    swing = (up - down) / 2
    if (doubled - up).abs().max() > 0.25 * swing.abs().max():
        return None
    centres = bool((shifted - up).abs().max() < 0.1 * swing.abs().max())
    eps = _eps(module, backend.cfg)
    gain = swing / Norm(centres=centres, eps=eps)(inputs[0])
    return Norm(centres=centres, gain=gain, bias=(up + down) / 2, eps=eps)


def _eps(module: Any, cfg: Any) -> float:
    stated = [getattr(module, name, None) for name in ("eps", "variance_epsilon")]
    return next((eps for eps in stated if eps is not None), getattr(cfg, "eps", 1e-5))


def setting(cfg: Any, name: str) -> float | None:
    """A limit that a configuration switches off by None, or by a number that is not positive."""
    value = getattr(cfg, name, None)
    return float(value) if value and value > 0 else None
