"""What is studied: tasks, architectures, training, checkpoints and hand-built models."""

from models.architectures import Transformer, count_parameters
from models.built.planted import planted
from models.checkpoint import save
from models.loading import about, bundled, load
from models.tasks import Task, UniqueCount
from models.training import Recipe, train

__all__ = [
    "Recipe",
    "Task",
    "Transformer",
    "UniqueCount",
    "about",
    "bundled",
    "count_parameters",
    "load",
    "planted",
    "save",
    "train",
]
