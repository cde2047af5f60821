"""Each task's default architecture and recipe, and changes to them given as plain settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from circuits.errors import CircuitsError
from models.architectures import Architecture, Transformer
from models.settings import parse
from models.tasks import Task
from models.training.recipe import Recipe


def default_architecture(task: Task) -> Architecture:
    vocab = task.vocab
    outputs = None if vocab.outputs == vocab.tokens else len(vocab.outputs)
    return Transformer(len(vocab.tokens), task.n_positions, d_vocab_out=outputs)


def default_recipe(task: Task) -> Recipe:
    return Recipe()


def setup(
    kind: type[Task], task: Mapping[str, Any], model: Mapping[str, Any], recipe: Mapping[str, Any]
) -> tuple[Task, Architecture, Recipe]:
    """A task, architecture and recipe that differ from the defaults by these settings."""
    chosen = _changed(kind(), task, "task")
    return (
        chosen,
        _changed(default_architecture(chosen), model, "architecture"),
        _changed(default_recipe(chosen), recipe, "recipe"),
    )


def _changed(default: Any, changes: Mapping[str, Any], where: str) -> Any:
    values = dataclasses.asdict(default)
    if unknown := [key for key in changes if key not in values]:
        raise CircuitsError(
            f"This {where} has no setting {unknown[0]}; it has {', '.join(values)}."
        )
    return parse(type(default), values | dict(changes), where)
