"""The wiring of the first transformer, which a HookedTransformer cannot express."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch

from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures.base import require_small, since_version_2
from models.architectures.variations import Variations
from models.settings import require_range


@dataclass(frozen=True)
class PostNorm(Variations):
    """Attention and MLPs, each as x ← norm(x + f(x)); by default causal, with no final norm.

    The sites `resid_mid` and `resid_post` follow their norms. Without `positions`, the position
    embeddings are frozen at zero. With `d_mlp=None` there are no MLPs.
    """

    kind: ClassVar[str] = "post-norm"

    d_vocab: int
    n_ctx: int
    n_layers: int = 2
    n_heads: int = 4
    d_model: int = 32
    d_head: int = 8
    d_vocab_out: int | None = None
    d_mlp: int | None = 64
    eps: float = 1e-5
    positions: bool = False
    dtype: Literal["float32", "float64"] = "float32"
    normalization: Literal["LN", "RMS"] = since_version_2("LN")
    final_norm: bool = since_version_2(False)

    def __post_init__(self) -> None:
        require_range(1, 256, n_layers=self.n_layers)
        sizes = ("d_vocab", "n_ctx", "n_heads", "d_model", "d_head", "n_outputs", "d_mlp")
        given = {name: getattr(self, name) for name in sizes if getattr(self, name) is not None}
        require_range(1, 10**6, **given)
        self.check_variations(self.n_ctx, self.eps)
        if self.normalization not in ("LN", "RMS"):
            raise CircuitsError(f"normalization is 'LN' or 'RMS', not {self.normalization!r}.")
        if self.dtype not in ("float32", "float64"):
            raise CircuitsError(f"dtype is 'float32' or 'float64', not {self.dtype!r}.")
        layer = 4 * self.n_heads * self.d_head + 2 * (self.d_mlp or 0)
        require_small(
            self.d_model * (self.d_vocab + self.n_outputs + self.n_ctx + self.n_layers * layer)
        )

    @property
    def n_outputs(self) -> int:
        return self.d_vocab if self.d_vocab_out is None else self.d_vocab_out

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
