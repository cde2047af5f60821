"""Each task's default architecture and recipe, and changes to them given as plain settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from circuits.errors import CircuitsError
from models.architectures import Architecture, Mixer, Positional, Transformer
from models.settings import parse
from models.tasks import Histogram, Lists, Prices, Task
from models.tasks.custom import settings_of
from models.tasks.prices import N_CHARACTERS, N_TEXT
from models.training.recipe import Recipe

_NUMERIC = Recipe(batch_size=64, learning_rate=2e-3, weight_decay=0.0, beta2=0.999, attempts=1)


def default_architecture(task: Task) -> Architecture:
    if isinstance(task, Histogram):
        mixer = "bos+sftm" if task.bos else "dot+sftm"
        return Mixer(mixer, n_symbols=task.n_symbols, length=task.length)
    if isinstance(task, Lists):
        return Positional(n_ctx=task.n_positions, n_layers=task.length.bit_length())
    if isinstance(task, Prices):
        return Positional(
            n_ctx=task.n_positions,
            n_layers=3,
            d_model=32,
            d_mlp=32,
            n_text=N_TEXT,
            d_vocab=N_CHARACTERS,
        )
    vocab = task.vocab
    outputs = None if vocab.outputs == vocab.tokens else len(vocab.outputs)
    plain = Transformer(len(vocab.tokens), task.n_positions, d_vocab_out=outputs)
    return _changed(plain, task.architecture, "architecture")


def default_recipe(task: Task) -> Recipe:
    if isinstance(task, Histogram):
        return Recipe(steps=9000, batch_size=128, weight_decay=0.0, attempts=1)
    if isinstance(task, Lists):
        return replace(_NUMERIC, steps=24_000 if task.operation == "sort" else 12_000)
    if isinstance(task, Prices):
        return replace(_NUMERIC, steps=3000)
    return Recipe()


def setup(
    default: Task, task: Mapping[str, Any], model: Mapping[str, Any], recipe: Mapping[str, Any]
) -> tuple[Task, Architecture, Recipe]:
    """A task, architecture and recipe that differ from the defaults by these settings."""
    chosen = _changed(default, task, "task")
    architecture = _changed(default_architecture(chosen), model, "architecture")
    if isinstance(architecture, Mixer) and isinstance(chosen, Histogram):
        if "bos" not in task:  # The mixer decides whether inputs start with BOS.
            chosen = replace(chosen, bos=architecture.task.bos)
        for key, needed in settings_of(architecture.task).items():
            if getattr(chosen, key) != needed:
                raise CircuitsError(f"task.{key} must be {needed} to fit this mixer.")
    return chosen, architecture, _changed(default_recipe(chosen), recipe, "recipe")


def _changed(default: Any, changes: Mapping[str, Any], where: str) -> Any:
    if not changes:
        return default
    values = settings_of(default)
    if unknown := [key for key in changes if key not in values]:
        raise CircuitsError(
            f"This {where} has no setting {unknown[0]}; it has {', '.join(values) or 'none'}."
        )
    return parse(type(default), values | dict(changes), where)
