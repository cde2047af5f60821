"""What is studied: tasks, architectures, training, checkpoints and hand-built models."""

import lazy_loader

# Each name is imported on first use, from where __init__.pyi says.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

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
