"""The wiring of the first transformer, which a HookedTransformer cannot express."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch

from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures.base import since_version_2
from models.architectures.variations import SizedVariations


@dataclass(frozen=True)
class PostNorm(SizedVariations):
    """Attention and MLPs, each as x ← norm(x + f(x)); by default causal, with no final norm.

    The sites `resid_mid` and `resid_post` follow their norms. Without `positions`, the position
    embeddings are frozen at zero. With `d_mlp=None` there are no MLPs.
    """

    kind: ClassVar[str] = "post-norm"

    d_mlp: int | None = 64
    eps: float = 1e-5
    positions: bool = False
    dtype: Literal["float32", "float64"] = "float32"
    normalization: Literal["LN", "RMS"] = since_version_2("LN")
    final_norm: bool = since_version_2(False)

    def __post_init__(self) -> None:
        self._check(self.eps)
        if self.normalization not in ("LN", "RMS"):
            raise CircuitsError(f"normalization is 'LN' or 'RMS', not {self.normalization!r}.")
        if self.dtype not in ("float32", "float64"):
            raise CircuitsError(f"dtype is 'float32' or 'float64', not {self.dtype!r}.")

    @property
    def needs_version_2(self) -> bool:
        return super().needs_version_2 or self.d_mlp is None

    def build(self) -> Model:
        from models.architectures.post_norm_model import PostNormModel

        return PostNormModel(self).to(getattr(torch, self.dtype)).eval()

    def initialise(self, model: Model, generator: torch.Generator) -> None:
        """Embeddings start at unit size, since no norm precedes the first block."""
        for name, weight in model.named_parameters():
            if weight.requires_grad and name.endswith(("W_E", "W_pos")):
                weight.normal_(generator=generator)
            elif weight.requires_grad and "W_" in name:
                weight.normal_(0, self.d_model**-0.5, generator=generator)
