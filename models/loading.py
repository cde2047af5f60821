"""Load a model by its bundled name, its folder or its Hugging Face Hub id."""

from typing import Any

import torch

from circuits.errors import CircuitsError
from circuits.files import PathLike, read_json
from circuits.model import Model
from models import checkpoint, foreign, huggingface, puzzle, state_dict
from models.checkpoint import CONFIG
from models.datafile import read_task
from models.sources import folder_of, locate, locate_model
from models.tasks import Task, find_task

_LAYOUTS: tuple[Any, ...] = (checkpoint, huggingface, puzzle, state_dict)


def load(
    source: PathLike,
    device: str = "cpu",
    task: Task | str | None = None,
    data: PathLike | None = None,
) -> tuple[Model, Task]:
    """The model and its task, from a bundled name, a folder, a state dict's file or a Hub id.
    No stored code runs.

    A task of your own must be given, as an object or as the Python file that defines it.
    With `data`, a JSON Lines or CSV file of inputs, the task draws that file's rows.

    >>> model, task = load("unique-count")
    >>> model.cfg.n_layers, task
    (2, UniqueCount(n_symbols=10, length=10))
    """
    check_device(device)
    path = locate_model(source)
    folder = folder_of(path)
    if not (folder / CONFIG).exists():
        state_dict.refuse_unconfigured(path)
    config = read_json(folder / CONFIG)
    given = find_task(task) if isinstance(task, str) else task
    layout = next((layout for layout in _LAYOUTS if layout.recognises(config)), None)
    if layout is None:
        foreign.refuse_config(folder, config)
    if path.is_file() and layout is not state_dict:
        foreign.refuse_file(path)
    foreign.refuse_adapter(folder)
    with torch.inference_mode(False):  # Weights made in that mode could never have gradients.
        model, found = layout.read(path, config, given)
        model = move(model, device)
    return model, found if data is None else read_task(data, model, found)


def about(source: PathLike) -> dict[str, Any]:
    """What the checkpoint records of how it was made.

    >>> models.save(model, task, "noted", about={"note": "a copy"})
    >>> about("noted")
    {'note': 'a copy'}
    """
    found = read_json(folder_of(locate(source)) / CONFIG).get("about")
    return found if isinstance(found, dict) else {}


def check_device(device: str) -> torch.device:
    """The device of this name, if tensors can be put on it and read back."""
    try:
        return torch.ones(1, device=device).cpu().to(device).device
    except (RuntimeError, AssertionError, ImportError):
        raise CircuitsError(f"The device {device!r} is not available here. Try cpu.") from None


def move(model: Model, device: str) -> Model:
    """Put a model that was built on the CPU on a device."""
    target = check_device(device)
    # By name: of a torch.device, TransformerLens keeps the type and forgets the index.
    return model if target.type == "cpu" else model.to(str(target))
