"""The six token mixers of the histogram paper."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import ClassVar

import torch

from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures.base import Architecture, require_small
from models.settings import require_range
from models.tasks import Histogram, Task

MIXERS = ("lin", "lin+sftm", "dot", "dot+sftm", "bos", "bos+sftm")
_STACKED_ACTIVATIONS = 500_000  # in one tensor; larger ones leave the cache and gain nothing


@dataclass(frozen=True)
class Mixer(Architecture):
    """Z = X + AX, then a ReLU network of width `d_mlp` (the paper's p) with no residual.

    `lin` learns A, and `dot` computes it from queries and keys; `bos` is `dot` on inputs that
    start with BOS. `+sftm` applies a softmax to its rows. Heads each mix their own slice of X.
    """

    kind: ClassVar[str] = "mixer"

    mixer: str = "dot+sftm"
    d_model: int = 64
    d_mlp: int = 64
    n_symbols: int = 32
    length: int = 10
    n_layers: int = 1
    n_heads: int = 1

    def __post_init__(self) -> None:
        if self.mixer not in MIXERS:
            raise CircuitsError(
                f"Unknown mixer {self.mixer!r}; the mixers are {', '.join(MIXERS)}."
            )
        require_range(1, 10**6, d_model=self.d_model, d_mlp=self.d_mlp)
        require_range(1, 256, n_layers=self.n_layers, n_heads=self.n_heads)
        if self.d_model % self.n_heads:
            raise CircuitsError(f"{self.n_heads} heads do not divide d_model {self.d_model}.")
        layer = 2 * self.d_model * (self.d_model + self.d_mlp) + self.n_heads * self.length**2
        require_small(self.task.n_symbols * self.d_model + self.n_layers * layer)

    @property
    def task(self) -> Histogram:
        """The task that fits this mixer."""
        return Histogram(self.n_symbols, self.length, bos=self.mixer.startswith("bos"))

    def fit_task(self, task: Task, fixed: Collection[str] = ()) -> Task:
        """The mixer decides whether inputs start with BOS."""
        if not isinstance(task, Histogram):
            return task
        fitted = task if "bos" in fixed else replace(task, bos=self.task.bos)
        for key, needed in asdict(self.task).items():
            if getattr(fitted, key) != needed:
                raise CircuitsError(f"task.{key} must be {needed} to fit this mixer.")
        return fitted

    def stack_size(self, batch_size: int) -> int:
        width = max(self.d_model, self.d_mlp, self.length)
        return max(1, min(128, _STACKED_ACTIVATIONS // (batch_size * self.length * width)))

    def build(self) -> Model:
        from models.architectures.mixer_model import MixerModel

        return MixerModel(self).eval()

    def initialise(self, model: Model, generator: torch.Generator) -> None:
        for name, weight in model.named_parameters():
            if name == "W_E":
                weight.normal_(generator=generator)
            else:
                fan_in = self.d_mlp if name.endswith("_out") else self.d_model
                bound = (self.length if name.endswith(".A") else fan_in) ** -0.5
                weight.uniform_(-bound, bound, generator=generator)
