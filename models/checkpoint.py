"""A checkpoint is a folder of `config.json` and `model.safetensors`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch

from circuits import files
from circuits.data import Data
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from models import names
from models.architectures import ARCHITECTURES, architecture_of, trainable
from models.architectures.base import later_settings
from models.foreign import CONFIG
from models.formulas.task import Language
from models.settings import parse, parse_kind
from models.tasks import TASKS, Task
from models.tasks.custom import settings_of
from models.tasks.unknown import UnknownTask
from models.weights import assign, check_tensors, read_tensors

FORMAT_VERSION = 2
WEIGHTS = "model.safetensors"
_NO_TASK = "none"
_TASKS = TASKS | {Language.kind: Language}


def save(
    model: Model,
    task: Task | Data | Vocab | None,
    folder: files.PathLike,
    about: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a checkpoint to a new or empty folder. `about` is free JSON: how it was made.

    A model that has no task is saved with the names of its `Data` or `Vocab`, or with None.
    Whoever loads it then gives a file of inputs.

    >>> save(model, task, "copy")
    >>> models.load("copy")[1] == task
    True
    """
    folder = files.as_path(folder)
    if not overwrite:
        require_empty(folder, ", or pass overwrite=True")
    files.write_files(folder, encode(model, task, about or {}))


def require_empty(folder: Path, remedy: str = "") -> None:
    """Refuse a folder that holds anything, or cannot be written."""
    if found := files.contents(folder):
        raise CircuitsError(
            f"{folder} already holds other work ({', '.join(found[:3])}). "
            f"Choose a new folder{remedy}."
        )


def encode(
    model: Model, task: Task | Data | Vocab | None, about: Mapping[str, Any]
) -> dict[str, bytes]:
    """The files of a checkpoint, by name."""
    architecture, stored_task = architecture_of(model), _stored_task(model, task)
    later = stored_task["kind"] == _NO_TASK or architecture.needs_version_2
    # What the architecture freezes is left out, so it is zero again after every load.
    shapes = {name: weight.shape for name, weight in trainable(architecture.build()).items()}
    tensors = {name: model.get_parameter(name).detach().cpu().contiguous() for name in shapes}
    check_tensors(tensors, shapes, "Cannot save")
    config = {
        # The oldest version that holds everything, so that earlier releases open what they can.
        "format_version": 2 if later else 1,
        "task": stored_task,
        "architecture": describe(architecture),
        "about": dict(about),
    }
    return {WEIGHTS: safetensors.torch.save(tensors), CONFIG: files.to_json(config)}


def _stored_task(model: Model, task: Task | Data | Vocab | None) -> dict[str, Any]:
    """A task's description, or else the names of a model that has none."""
    if isinstance(task, Task) and not isinstance(task, UnknownTask):
        check_fit(model, task, "Cannot save")
        return describe(task)
    vocab = task.vocab if isinstance(task, Task | Data) else task
    if not isinstance(vocab, Vocab | None):
        raise CircuitsError(
            "Write models.save(model, task, folder). In place of a task, give Data or a Vocab "
            f"with the model's names, or None; not a {type(task).__name__}."
        )
    if getattr(model, "tokenizer", None) is not None:
        raise CircuitsError(
            "A checkpoint cannot store a tokenizer. Keep the folder that the model came from."
        )
    if vocab is None or vocab == Vocab.numbered(model.cfg.d_vocab, model.cfg.d_vocab_out):
        return {"kind": _NO_TASK, "names": None}
    check_fit(model, UnknownTask(vocab, model.cfg.n_ctx), "Cannot save")
    return {"kind": _NO_TASK, "names": dataclasses.asdict(vocab)}


def describe(settings: Any) -> dict[str, Any]:
    """A user's task also has its vocabulary recorded, so that a changed one is noticed."""
    if isinstance(settings, UnknownTask):
        return settings.record
    described = {"kind": settings.kind, **settings_of(settings)}
    later = later_settings(settings)
    described = {name: value for name, value in described.items() if later.get(name, True)}
    if isinstance(settings, Task) and type(settings) not in _TASKS.values():
        names = {"tokens": list(settings.vocab.tokens), "outputs": list(settings.vocab.outputs)}
        described["custom"] = names | {"positions": settings.n_positions}
    try:
        files.to_json(described)
    except (TypeError, ValueError) as error:
        raise CircuitsError(f"The settings of {settings.kind} cannot be saved: {error}.") from None
    return described


def recognises(config: Mapping[str, Any]) -> bool:
    """Whether a configuration is meant as a checkpoint's."""
    return "format_version" in config or {"task", "architecture"} <= config.keys()


def read(folder: Path, config: Mapping[str, Any], given: Task | None = None) -> tuple[Model, Task]:
    """The model and task of a checkpoint whose `config` has been read."""
    path = folder / CONFIG
    files.check_version(config, FORMAT_VERSION, path)
    stored = config.get("task")
    has_task = not (isinstance(stored, dict) and stored.get("kind") == _NO_TASK)
    task = _task(stored, given, f"{path}, task") if has_task else given
    architecture = parse_kind(ARCHITECTURES, config.get("architecture"), f"{path}, architecture")
    tensors = read_tensors(folder / WEIGHTS)
    model = architecture.build()
    check_tensors(tensors, {n: w.shape for n, w in trainable(model).items()}, str(folder / WEIGHTS))
    task = task or UnknownTask(_names(model, config["task"], folder), model.cfg.n_ctx)
    check_fit(model, task, str(path))
    assign(model, tensors)
    return model, task


def _names(model: Model, stored: Mapping[str, Any], folder: Path) -> Vocab:
    """Those that were saved, or those of files that were put beside the weights."""
    if stored.get("names") is None:
        return names.vocabulary(folder, model.cfg.d_vocab, model.cfg.d_vocab_out)
    if listed := [name for name in names.FILES if (folder / name).exists()]:
        raise CircuitsError(
            f"{folder} has names both in {CONFIG} and in {listed[0]}. Remove that file, or set "
            '"names" to null.'
        )
    return parse(Vocab, stored["names"], f"{folder / CONFIG}, task.names")


def _task(stored: Any, given: Task | None, where: str) -> Task:
    if not (isinstance(stored, dict) and "custom" in stored):
        return given or parse_kind(_TASKS, stored, where)
    if given is None:
        raise CircuitsError(
            f"{where}: {stored.get('kind')!r} is not built in, and a checkpoint runs no code. "
            "Give the task: models.load(folder, task=...), or --task FILE.py."
        )
    task = parse(type(given), stored, where) if settings_of(given) else given
    if (task.kind, describe(task).get("custom")) != (stored.get("kind"), stored["custom"]):
        raise CircuitsError(
            f"{where}: the model was saved with {stored.get('kind')!r}, which differs from this "
            f"{task.kind!r} in name, vocabulary or length."
        )
    return task


def check_fit(model: Model, task: Task, where: str) -> None:
    """Refuse a model whose vocabulary or length is not the task's."""
    cfg, (tokens, outputs) = Adapter(model).cfg, task.sizes
    if (cfg.d_vocab, cfg.d_vocab_out) != (tokens, outputs):
        raise CircuitsError(
            f"{where}: the model has {cfg.d_vocab} tokens and {cfg.d_vocab_out} outputs, "
            f"but its task has {tokens} and {outputs}."
        )
    if cfg.n_ctx < task.n_positions:
        raise CircuitsError(
            f"{where}: the model takes {cfg.n_ctx} positions, but its task has {task.n_positions}."
        )
