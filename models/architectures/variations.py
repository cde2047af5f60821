"""The sizes and settings of a transformer, whether it normalises before or after."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from circuits.errors import CircuitsError
from circuits.model.mlp import USUAL_ACTIVATIONS
from models.architectures.base import Architecture, require_small, since_version_2
from models.settings import require_range

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **USUAL_ACTIVATIONS,
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
    "mish": functional.mish,
    "softplus": functional.softplus,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}
"""By TransformerLens's names, where it has them."""


@dataclass(frozen=True, kw_only=True)
class Variations(Architecture):
    """`attn_scale` divides the scores, and is √d_head by default. A model with an `answer_at`
    answers at that position alone, counted from each input's end if it is negative.
    """

    activation: str = since_version_2("relu")
    causal: bool = since_version_2(True)
    attn_scale: float | None = since_version_2(None)
    answer_at: int | None = since_version_2(None)


@dataclass(frozen=True)
class SizedVariations(Variations):
    """The sizes, which may be given by position, and the checks of all these settings."""

    d_vocab: int
    n_ctx: int
    n_layers: int = 2
    n_heads: int = 4
    d_model: int = 32
    d_head: int = 8
    d_vocab_out: int | None = None
    d_mlp: int | None = None

    @property
    def n_outputs(self) -> int:
        return self.d_vocab if self.d_vocab_out is None else self.d_vocab_out

    def _check(self, eps: float) -> None:
        require_range(1, 256, n_layers=self.n_layers)
        sizes = ("d_vocab", "n_ctx", "n_heads", "d_model", "d_head", "d_vocab_out", "d_mlp")
        given = {name: getattr(self, name) for name in sizes if getattr(self, name) is not None}
        require_range(1, 10**6, **given)
        if self.activation not in ACTIVATIONS:
            raise CircuitsError(
                f"activation is one of {', '.join(ACTIVATIONS)}, not {self.activation!r}."
            )
        if self.attn_scale is not None and not 0 < self.attn_scale < math.inf:
            raise CircuitsError(f"attn_scale must be above 0, not {self.attn_scale!r}.")
        if self.answer_at is not None:
            require_range(-self.n_ctx, self.n_ctx - 1, answer_at=self.answer_at)
        if not 0 <= eps <= 1:
            raise CircuitsError(f"eps must be from 0 to 1, not {eps!r}.")
        layer = 4 * self.n_heads * self.d_head + 2 * (self.d_mlp or 0)
        embeddings = self.d_vocab + self.n_outputs + self.n_ctx
        require_small(self.d_model * (embeddings + self.n_layers * layer))
