"""What a checkpoint and the trainer need from a family of models."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar

import torch

from circuits.errors import CircuitsError
from circuits.model import Model
from models.tasks import Task

MAX_PARAMETERS = 100_000_000


class Architecture(ABC):
    """A frozen dataclass of plain values that fixes a model up to its weights."""

    kind: ClassVar[str]

    @abstractmethod
    def build(self) -> Model:
        """A model on the CPU whose weights are still to be set. Frozen ones are zero."""

    @abstractmethod
    def initialise(self, model: Model, generator: torch.Generator) -> None:
        """Draw the weights that training starts from."""

    def fit_task(self, task: Task, fixed: Collection[str] = ()) -> Task:
        """The task with the settings that this model decides, which must not be among `fixed`."""
        return task

    def stack_size(self, batch_size: int) -> int:
        """How many seeds are worth training as one batched model."""
        return 1

    def create(self, seed: int = 0) -> Model:
        """An untrained model. Global random state is not used."""
        model = self.build()
        with torch.no_grad():
            self.initialise(model, torch.Generator().manual_seed(seed))
        return model


def require_small(parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise CircuitsError(
            f"This model would have about {parameters:,} parameters; "
            f"the limit is {MAX_PARAMETERS:,}."
        )


def trainable(model: Model) -> dict[str, torch.nn.Parameter]:
    """The parameters that are not frozen, by name.

    >>> "embed.W_E" in trainable(model), "pos_embed.W_pos" in trainable(model)
    (True, False)
    """
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def count_parameters(model: Model) -> int:
    """Trainable parameters, embeddings included (TransformerLens's `n_params` omits them).

    >>> count_parameters(model)
    9600
    """
    return sum(weight.numel() for weight in trainable(model).values())
