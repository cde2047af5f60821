"""The architecture of the positional attention paper, in all its variants."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch

from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures.base import Architecture, require_small
from models.settings import require_known, require_range

# What the encoder sees, what queries and keys see, and whether they are rotated.
VARIANTS = {
    "standard": ("x+P", "X", False),
    "diagonal": ("diag", "X", False),
    "positional": ("x", "P", False),
    "misaligned": ("x+P", "P", False),
    "input-regularised": ("x", "X+P", False),
    "no-positions": ("x", "X", False),
    "rope": ("x", "X", True),
}


@dataclass(frozen=True)
class Positional(Architecture):
    """Real numbers in and out. Each layer is X ← MLP([X, attention(X)]), with no additive
    residual, normalisation or mask. x is the input, X the stream and P the position codes.

    The first `n_text` positions hold character ids below `d_vocab`, which are embedded.
    """

    kind: ClassVar[str] = "positional"

    variant: str = "positional"
    codes: Literal["one-hot", "binary", "sinusoidal"] = "one-hot"
    n_ctx: int = 9
    n_layers: int = 4
    n_heads: int = 2
    d_model: int = 64
    d_mlp: int = 64
    n_text: int = 0
    d_vocab: int = 0

    def __post_init__(self) -> None:
        require_known("variant", self.variant, VARIANTS)
        if self.codes not in ("one-hot", "binary", "sinusoidal"):
            raise CircuitsError(f"codes is one-hot, binary or sinusoidal, not {self.codes!r}.")
        require_range(2, 4096, n_ctx=self.n_ctx)
        require_range(1, 256, n_layers=self.n_layers, n_heads=self.n_heads)
        require_range(1, 10**6, d_model=self.d_model, d_mlp=self.d_mlp)
        require_range(0, self.n_ctx - 1, n_text=self.n_text)
        require_range(1 if self.n_text else 0, 10**6, d_vocab=self.d_vocab)
        if self.d_model % self.n_heads or (self.variant == "rope" and self.d_model % 2):
            raise CircuitsError(
                f"d_model {self.d_model} must be a multiple of the {self.n_heads} heads, "
                "and even for rope."
            )
        d, keys = self.d_model, 2 * self.n_heads * (self.d_model + self.n_ctx) ** 2
        require_small(self.d_vocab * d + self.n_layers * (keys + d * (2 * d + 3 * self.d_mlp)))

    def build(self) -> Model:
        from models.architectures.positional_model import PositionalModel

        return PositionalModel(self, *VARIANTS[self.variant]).eval()

    def initialise(self, model: Model, generator: torch.Generator) -> None:
        """Xavier for attention, with queries and keys stacked; PyTorch's defaults elsewhere."""
        for name, weight in model.named_parameters():
            if name == "W_E":
                weight.normal_(generator=generator)
            elif ".attn.W_" in name:
                width = weight.shape[1]
                fans = width * (1 + 2 * self.n_heads) if name[-1] in "QK" else 2 * self.d_model
                weight.uniform_(-((6 / fans) ** 0.5), (6 / fans) ** 0.5, generator=generator)
            elif ".attn." not in name:
                bound = len(model.get_parameter(name.replace("b_", "W_"))) ** -0.5
                weight.uniform_(-bound, bound, generator=generator)
