"""What is studied: tasks, architectures, training, checkpoints and hand-built models."""

from models.architectures import MIXERS, Mixer, Transformer, count_parameters
from models.built import histogram as constructions
from models.built.planted import planted
from models.checkpoint import save
from models.loading import about, bundled, load
from models.tasks import Histogram, Task, UniqueCount
from models.training import Recipe, train

__all__ = [
    "MIXERS",
    "Histogram",
    "Mixer",
    "Recipe",
    "Task",
    "Transformer",
    "UniqueCount",
    "about",
    "bundled",
    "constructions",
    "count_parameters",
    "load",
    "planted",
    "save",
    "train",
]
