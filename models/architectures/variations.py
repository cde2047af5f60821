"""The settings in which people's transformers differ, whether they normalise before or after."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from circuits.errors import CircuitsError
from circuits.model.mlp import USUAL_ACTIVATIONS
from models.architectures.base import Architecture, since_version_2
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

    def check_variations(self, n_ctx: int, eps: float) -> None:
        if self.activation not in ACTIVATIONS:
            raise CircuitsError(
                f"activation is one of {', '.join(ACTIVATIONS)}, not {self.activation!r}."
            )
        if self.attn_scale is not None and not 0 < self.attn_scale < math.inf:
            raise CircuitsError(f"attn_scale must be above 0, not {self.attn_scale!r}.")
        if self.answer_at is not None:
            require_range(-n_ctx, n_ctx - 1, answer_at=self.answer_at)
        if not 0 <= eps <= 1:
            raise CircuitsError(f"eps must be from 0 to 1, not {eps!r}.")
