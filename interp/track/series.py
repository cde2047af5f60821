"""A training run's checkpoints, each checked before any long work, and the inputs for them all."""

import gc
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import models
from circuits import CircuitsError, files
from circuits.data import Inputs
from circuits.model import Model
from circuits.model.sites import weight_shapes
from circuits.program.decompiler import check_size
from circuits.runtime.progress import notice
from interp.report import fingerprint
from models import Task
from models.checkpoint import check_fit
from models.datafile import as_task
from models.loading import check_device
from models.series import Checkpoint, checkpoints, others
from models.tasks import find_task
from models.tasks.unknown import UnknownTask
from models.weights import Misshapen


@dataclass(frozen=True)
class Series:
    """`skipped` has the `step`, `name` and `reason` of each checkpoint that does not load, and
    `left_out` the names of models there that have no step.
    """

    folder: Path
    checkpoints: list[Checkpoint]
    skipped: list[dict[str, Any]]
    left_out: list[str]
    fingerprints: list[str]
    task: Task
    given: Task | None
    device: str

    @classmethod
    def open(
        cls,
        folder: files.PathLike,
        data: files.PathLike | Inputs | None,
        task: Task | str | None,
        device: str = "cpu",
        answers_at: str | None = None,
        sets: str | None = None,
    ) -> "Series":
        """The last whole checkpoint gives the shape, the names, and answers for inputs without."""
        check_device(device)
        folder, given = files.as_path(folder), find_task(task) if isinstance(task, str) else task
        whole: dict[Checkpoint, str] = {}
        skipped: list[dict[str, Any]] = []
        inputs: Task | None = None
        for checkpoint in reversed(listed := checkpoints(folder)):
            try:
                model, own = _load(checkpoint, device, given)
            except Misshapen as error:
                raise CircuitsError(f"{checkpoint.path.name} has another shape. {error}") from None
            except CircuitsError as error:
                about = {"step": checkpoint.step, "name": checkpoint.path.name}
                skipped.insert(0, about | {"reason": str(error)})
                continue
            if inputs is None:
                last, form, vocab = checkpoint, weight_shapes(model), own.vocab
                inputs = _inputs(model, own, data, answers_at, sets)
            _require_alike(checkpoint, weight_shapes(model), last, form)
            if own.vocab.tokens != vocab.tokens and not (_unnamed(own.vocab) or _unnamed(vocab)):
                raise CircuitsError(
                    f"{checkpoint.path.name} names its tokens otherwise than {last.path.name}, so "
                    "they are not of one run."
                )
            whole[checkpoint] = fingerprint(model)
            del model
        if inputs is None or len(whole) < 2:
            raise CircuitsError(
                f"Only {len(whole)} of the checkpoints in {folder} can be loaded, and a history "
                f"takes two. {skipped[-1]['reason']}"
            )
        for damaged in skipped:
            notice(f"Skipping {damaged['name']}: {damaged['reason']}")
        if left_out := others(folder, listed):
            notice(f"Left out, for lack of a step in the name: {', '.join(left_out)}.")
        fingerprints = [*whole.values()][::-1]
        return cls(folder, [*whole][::-1], skipped, left_out, fingerprints, inputs, given, device)

    def load(self, checkpoint: Checkpoint) -> Model:
        return _load(checkpoint, self.device, self.given)[0]


def _load(checkpoint: Checkpoint, device: str, task: Task | None) -> tuple[Model, Task]:
    gc.collect()  # A hooked model refers to itself, so the one before would still be in memory.
    return models.load(checkpoint.path, device, task)


def _unnamed(vocab: Any) -> bool:
    return vocab.tokens == tuple(map(str, range(len(vocab.tokens))))


def _inputs(model: Model, task: Task, data: Any, answers_at: str | None, sets: str | None) -> Task:
    check = partial(check_size, model)
    if isinstance(data, str | PathLike):
        task = models.read_task(data, model, task, answers_at, sets, check=check)
    elif data is not None:
        task = as_task(model, data, check)
    elif isinstance(task, UnknownTask):
        task.refuse()
    check_fit(model, task, "Cannot track")
    return task


def _require_alike(
    checkpoint: Checkpoint,
    form: dict[str, list[int]],
    last: Checkpoint,
    wanted: dict[str, list[int]],
) -> None:
    for name in (name for name in wanted | form if form.get(name) != wanted.get(name)):
        raise CircuitsError(
            f"{checkpoint.path.name} has another shape than {last.path.name}: its {name} is "
            f"{form.get(name, 'missing')}, and there {wanted.get(name, 'missing')}. Keep only the "
            "checkpoints of one run in the folder."
        )
