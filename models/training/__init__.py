"""One seeded trainer for every model family."""

from models.training.defaults import setup
from models.training.loop import Trained, train
from models.training.recipe import Recipe
from models.training.repair import repair

__all__ = ["Recipe", "Trained", "repair", "setup", "train"]
