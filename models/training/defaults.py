"""A task's default architecture and recipe, and changes to them given as plain settings."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from circuits.errors import CircuitsError
from models.architectures import ARCHITECTURES, Architecture
from models.settings import parse, require_known
from models.tasks import Task
from models.tasks.custom import settings_of
from models.training.recipe import Recipe

T = TypeVar("T")


def default_architecture(task: Task) -> Architecture:
    """The architecture that the task asks for."""
    settings = dict(task.default_architecture())
    kind = settings.pop("kind", None)
    require_known("architecture", kind, ARCHITECTURES)
    return _made(ARCHITECTURES[kind], settings, "architecture")


def default_recipe(task: Task) -> Recipe:
    """The recipe that the task asks for."""
    return _changed(Recipe(), task.default_recipe(), "recipe")


def setup(
    default: Task, task: Mapping[str, Any], model: Mapping[str, Any], recipe: Mapping[str, Any]
) -> tuple[Task, Architecture, Recipe]:
    """A task, architecture and recipe that differ from the defaults by these settings.

    >>> task, architecture, recipe = setup(task, {"length": 4}, {"n_heads": 2}, {"steps": 100})
    >>> task.length, architecture.n_heads, recipe.steps
    (4, 2, 100)
    """
    chosen = _changed(default, task, "task")
    architecture = _changed(default_architecture(chosen), model, "architecture")
    chosen = architecture.fit_task(chosen, fixed=task)
    return chosen, architecture, _changed(default_recipe(chosen), recipe, "recipe")


def _changed(default: T, changes: Mapping[str, Any], where: str) -> T:
    return _made(type(default), settings_of(default) | dict(changes), where) if changes else default


def _made(kind: Any, settings: Mapping[str, Any], where: str) -> Any:
    known = [field.name for field in fields(kind)] if is_dataclass(kind) else []
    if unknown := [key for key in settings if key not in known]:
        raise CircuitsError(
            f"This {where} has no setting {unknown[0]}; it has {', '.join(known) or 'none'}."
        )
    # A NumPy integer is a size too.
    plain = {key: v.item() if isinstance(v, np.generic) else v for key, v in settings.items()}
    return parse(kind, plain, where)
