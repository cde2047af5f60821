"""The output folder of a training run: periodic checkpoints, and resuming from them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from circuits import files
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.runtime.progress import notice
from models import checkpoint
from models.series import PREFIX
from models.tasks import Task
from models.weights import read_tensors

# Holds the weights too, so a resume never depends on two files being of the same step.
STATE = "resume.safetensors"


@dataclass(frozen=True)
class RunFolder:
    """A folder, and the `settings` that a run must have to go on in it."""

    path: Path
    settings: Mapping[str, Any]

    @contextmanager
    def claim(self, resume: bool) -> Iterator[dict[str, Tensor] | None]:
        """Hold the folder for this run, and give the state to resume from, if any."""
        with files.exclusive(self.path):
            found = files.contents(self.path)
            if found:
                self._require_resumable(found, resume)
            # An unfinished run that has no state starts again, and reaches the same weights.
            yield read_tensors(self.path / STATE) if STATE in found else None

    def save_progress(
        self, model: Model, task: Task, about: Mapping[str, Any], state: Mapping[str, Tensor] | None
    ) -> None:
        """Write a checkpoint to resume from. The run is worth more than one, so it goes on."""
        written = checkpoint.encode(model, task, {**about, "unfinished": True})
        if state is not None:
            written[STATE] = safetensors.torch.save({k: v.cpu().clone() for k, v in state.items()})
        _try_to_write(self.path, written)

    def keep(
        self, model: Model, task: Task, about: Mapping[str, Any], step: int, finished: bool = False
    ) -> None:
        """Write one of the series that `track` reads."""
        about = {**about, "steps": step, **({} if finished else {"unfinished": True})}
        _try_to_write(self.path / f"{PREFIX}{step}", checkpoint.encode(model, task, about))

    def save_final(self, model: Model, task: Task, about: Mapping[str, Any], result: Any) -> None:
        """Write the finished model. If that fails, `NotSaved` carries the `result`."""
        written = checkpoint.encode(model, task, about)
        files.save_result(lambda place: files.write_files(place, written), self.path, result)
        (self.path / STATE).unlink(missing_ok=True)

    def _require_resumable(self, found: list[str], resume: bool) -> None:
        path = self.path / checkpoint.CONFIG
        is_model = {checkpoint.CONFIG, checkpoint.WEIGHTS} <= set(found)
        config = files.read_json(path) if is_model or STATE in found else {}
        about = config["about"] if isinstance(config.get("about"), dict) else {}
        if STATE not in found and not about.get("unfinished"):
            what = "a finished model" if is_model else "other work"
            raise CircuitsError(
                f"{self.path} already holds {what} ({', '.join(found[:3])}). Choose a new folder."
            )
        if not resume:
            raise CircuitsError(
                f"{self.path} holds an unfinished run. Pass --resume, or choose a new folder."
            )
        files.check_version(config, checkpoint.FORMAT_VERSION, path)
        self._require_same_settings(about | config)

    def _require_same_settings(self, stored: Mapping[str, Any]) -> None:
        for key, value in json.loads(json.dumps(dict(self.settings))).items():
            old = stored.get(key)
            if isinstance(old, dict):  # A setting added since then is None unless it is used.
                old = dict.fromkeys(value) | old
            if old != value:
                if isinstance(old, dict):
                    key = next(k for k in {**value, **old} if old.get(k) != value.get(k))
                    old, value = old.get(key), value.get(key)
                raise CircuitsError(
                    f"Cannot resume {self.path}: it was started with {key}={old}, not {value}."
                )


def _try_to_write(folder: Path, written: Mapping[str, bytes]) -> None:
    try:
        files.write_files(folder, written)
    except CircuitsError as error:
        notice(f"{error} Training goes on without this checkpoint.")
