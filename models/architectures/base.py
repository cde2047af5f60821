"""What a checkpoint and the trainer need from a family of models."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import field, fields, is_dataclass
from typing import Any, ClassVar

import torch

from circuits.errors import CircuitsError
from circuits.model import Model
from models.tasks import Task

MAX_PARAMETERS = 100_000_000
_LATER = "since checkpoint version 2"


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

    @property
    def needs_version_2(self) -> bool:
        """Whether a checkpoint of version 1 could not describe it."""
        return any(later_settings(self).values())

    def stack_size(self, batch_size: int) -> int:
        """How many seeds are worth training as one batched model."""
        return 1

    def create(self, seed: int = 0) -> Model:
        """An untrained model. Global random state is not used."""
        model = self.build()
        with torch.no_grad():
            self.initialise(model, torch.Generator().manual_seed(seed))
        return model


def since_version_2(default: Any) -> Any:
    """A setting that checkpoints of version 1 lack. It is recorded only where it is used, so
    that sweeps keep their cells' keys; its default can therefore never change.
    """
    return field(default=default, kw_only=True, metadata={_LATER: True})


def later_settings(settings: object) -> dict[str, bool]:
    """Whether each setting that is `since_version_2` is in use."""
    later = (
        [f for f in fields(settings) if f.metadata.get(_LATER)] if is_dataclass(settings) else []
    )
    return {f.name: getattr(settings, f.name) != f.default for f in later}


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
