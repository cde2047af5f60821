"""What is studied: tasks, architectures, training, checkpoints and hand-built models."""

from models import logic
from models.adoption import adopt
from models.architectures import (
    MIXERS,
    VARIANTS,
    Mixer,
    Positional,
    PostNorm,
    Transformer,
    count_parameters,
)
from models.built import histogram as constructions
from models.built import pcoc
from models.built.planted import planted
from models.checkpoint import save
from models.datafile import read_pairs, read_task
from models.loading import about, bundled, load
from models.tasks import (
    Histogram,
    Layout,
    Lists,
    MaxOfList,
    Prices,
    Reply,
    Symbols,
    Task,
    UniqueCount,
)
from models.training import Recipe, repair, train

__all__ = [
    "MIXERS",
    "VARIANTS",
    "Histogram",
    "Layout",
    "Lists",
    "MaxOfList",
    "Mixer",
    "Positional",
    "PostNorm",
    "Prices",
    "Recipe",
    "Reply",
    "Symbols",
    "Task",
    "Transformer",
    "UniqueCount",
    "about",
    "adopt",
    "bundled",
    "constructions",
    "count_parameters",
    "load",
    "logic",
    "pcoc",
    "planted",
    "read_pairs",
    "read_task",
    "repair",
    "save",
    "train",
]
