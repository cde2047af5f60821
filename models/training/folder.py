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
from models import checkpoint
from models.tasks import Task
from models.weights import read_tensors

# Holds the weights too, so a resume never depends on two files being of the same step.
STATE = "resume.safetensors"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    settings: Mapping[str, Any]

    @contextmanager
    def claim(self, resume: bool) -> Iterator[dict[str, Tensor] | None]:
        """Hold the folder for this run, and give the state to resume from, if any."""
        self._check(resume)
        with files.exclusive(self.path):
            yield read_tensors(self.path / STATE) if self._check(resume) else None

    def _check(self, resume: bool) -> bool:
        found = files.contents(self.path)
        if not found:
            return False
        if STATE not in found:
            what = "a finished model" if checkpoint.WEIGHTS in found else "other work"
            raise CircuitsError(
                f"{self.path} already holds {what} ({', '.join(found[:3])}). Choose a new folder."
            )
        if not resume:
            raise CircuitsError(
                f"{self.path} holds an unfinished run. Pass --resume, or choose a new folder."
            )
        path = self.path / checkpoint.CONFIG
        config = files.read_json(path)
        files.check_version(config, checkpoint.FORMAT_VERSION, path)
        stored = {**config.get("about", {}), **config}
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
        return True

    def save(
        self, model: Any, task: Task, about: Mapping[str, Any], state: Mapping[str, Tensor] | None
    ) -> None:
        """Write a checkpoint. Without a `state` it is the final one."""
        written = checkpoint.encode(model, task, about)
        if state is not None:
            written[STATE] = safetensors.torch.save({k: v.cpu().clone() for k, v in state.items()})
        files.write_files(self.path, written)
        if state is None:
            (self.path / STATE).unlink(missing_ok=True)
