"""What tasks over real numbers have in common."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.data import Data
from circuits.data.vocab import Names, Vocab
from circuits.engine.result import Result
from circuits.errors import CircuitsError
from models.settings import require_range
from models.tasks.base import Task
from models.tasks.sampling import MAX_SAMPLED_TOKENS

MAX_SCALE = 1e6


class NumericTask(Task):
    """Inputs and answers are floats of shape [n, pos]; a position with no answer holds NaN."""

    distributions: ClassVar[tuple[str, ...]] = ("training",)
    training_distribution: ClassVar[str] = "training"

    @property
    def vocab(self) -> Vocab:
        raise CircuitsError(f"The inputs of the {self.kind} task are numbers, not symbols.")

    @property
    def sizes(self) -> tuple[int, int]:
        return 0, 1

    def default_architecture(self) -> dict[str, Any]:
        return {"kind": "positional", "n_ctx": self.n_positions}

    def default_recipe(self) -> dict[str, Any]:
        optimiser = {"learning_rate": 2e-3, "weight_decay": 0.0, "beta2": 0.999}
        return optimiser | {"batch_size": 64, "attempts": 1}

    @abstractmethod
    def inputs(self, n: int, scale: float, rng: np.random.Generator) -> Float[Tensor, "n pos"]:
        """Whole inputs, with values `scale` times as far out as in training."""

    def sample(
        self,
        n: int,
        seed: int = 0,
        distribution: str | None = None,
        symbols: Names | None = None,
        *,
        scale: float | int = 1,
        integers: bool = False,
    ) -> Data:
        """`scale=1` is the training distribution. `integers` rounds the inputs."""
        require_range(1, MAX_SAMPLED_TOKENS // self.n_positions // 10, n=n)
        require_range(0, 2**63 - 1, seed=seed)
        if symbols is not None or distribution not in (None, *self.distributions):
            raise CircuitsError(f"A sample of the {self.kind} task is chosen by scale= alone.")
        if not 1 <= scale <= MAX_SCALE:
            raise CircuitsError(f"scale must be from 1 to {MAX_SCALE:,.0f}, not {scale}.")
        inputs = self.inputs(n, float(scale), np.random.default_rng(seed))
        name = f"scale {scale:g} integer" if integers else f"scale {scale:g}"
        data = self.label(inputs.round() if integers else inputs)
        return replace(data, distribution=name, seed=int(seed))

    def decode(self, answer: Tensor) -> Any:
        return [float(f"{value:.6g}") for value in answer.tolist()]

    def decode_result(self, result: Result, row: int = 0) -> tuple[Any, Any]:
        return self.decode(result.predicted[row]), self.decode(result.data.truth[row])


def between_endpoints(
    ends: Float[np.ndarray, "n 2"], length: int, rng: np.random.Generator
) -> Float[Tensor, "n length"]:
    """Values drawn evenly between each row's two endpoints."""
    values = ends[:, :1] + (ends[:, 1:] - ends[:, :1]) * rng.random((len(ends), length))
    return torch.from_numpy(values).float()
