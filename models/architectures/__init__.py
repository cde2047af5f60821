"""The model families that a checkpoint can name."""

from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.model.backend import lens_class
from models.architectures.base import Architecture, count_parameters, trainable
from models.architectures.mixer import MIXERS, Mixer
from models.architectures.positional import VARIANTS, Positional
from models.architectures.post_norm import PostNorm
from models.architectures.transformer import Transformer

ARCHITECTURES: dict[str, type[Architecture]] = {
    a.kind: a for a in (Transformer, Mixer, Positional, PostNorm)
}

__all__ = [
    "ARCHITECTURES",
    "MIXERS",
    "VARIANTS",
    "Architecture",
    "Mixer",
    "Positional",
    "PostNorm",
    "Transformer",
    "architecture_of",
    "count_parameters",
    "trainable",
]


def architecture_of(model: Model) -> Architecture:
    """The description that a checkpoint stores, from which the model can be built again.

    >>> architecture_of(model).n_heads
    4
    """
    if type(model) is lens_class("HookedTransformer", "HookedTransformer"):
        return Transformer.of(model)
    if isinstance(getattr(model, "architecture", None), Architecture):
        return model.architecture
    raise CircuitsError(f"A checkpoint cannot store a {type(model).__name__}.")
