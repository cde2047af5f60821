"""One cell of a sweep, and what has been found for it so far."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import models
from interp.sweep import own_task, record
from interp.sweep.own_task import OwnTask
from interp.sweep.record import RESULT, UNFINISHED
from models import checkpoint
from models.architectures import Architecture
from models.training import Trained

TASK_COPY = "task.py"
Files = dict[str, bytes]
Columns = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """One model to train, and the analyses to run on it."""

    task: models.Task | OwnTask
    architecture: Architecture
    recipe: models.Recipe
    seed: int
    analyses: tuple[str, ...]

    def make_task(self) -> models.Task:
        """For a user's task, this runs its file."""
        return own_task.make(self.task) if isinstance(self.task, OwnTask) else self.task

    @property
    def settings(self) -> dict[str, Any]:
        """Defaults included, so that a changed default never reuses a stale cell."""
        if isinstance(self.task, OwnTask):
            task = self.task.settings
        else:
            task = {"task": checkpoint.describe(self.task)}
        return {
            **task,
            "architecture": checkpoint.describe(self.architecture),
            "recipe": dataclasses.asdict(self.recipe),
            "seed": self.seed,
            "analyses": self.analyses,
        }

    @cached_property
    def key(self) -> str:
        """The name of the cell's folder."""
        return _hash(self.settings)


def model_key(settings: Mapping[str, Any]) -> str:
    """The same for cells that differ only in their analyses."""
    return _hash({**settings, "analyses": []})


def _hash(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Draft:
    """A cell on its way. It has a model once it has `scores`.

    `measured` and `errors` are by analysis, or under `TRAINING`. `unsaved` are files to store.
    """

    TRAINING = ""

    cell: Cell
    scores: Columns = field(default_factory=dict)
    weights: bytes = b""
    measured: dict[str, Columns] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    unsaved: Files = field(default_factory=dict)

    @classmethod
    def of(cls, cell: Cell, trained: Trained) -> "Draft":
        scores = {"accuracy": trained.accuracy, "steps": trained.steps, **trained.scores}
        about = {name: cell.settings[name] for name in ("seed", "recipe")} | scores
        about["method"] = trained.method
        saved = checkpoint.encode(trained.model, cell.make_task(), about)
        if isinstance(cell.task, OwnTask):
            saved[TASK_COPY] = cell.task.file.source
        return cls(cell, scores, saved[checkpoint.WEIGHTS], unsaved=saved)

    def files(self) -> Files:
        """What is to be stored now."""
        error = "; ".join(message for _, message in sorted(self.errors.items())) or None
        stored = record.encode(self.cell.settings, self.scores, self.measured, error)
        return self.unsaved | {UNFINISHED if self.pending else RESULT: stored}

    @property
    def pending(self) -> list[str]:
        """The analyses that can still be tried."""
        tried = self.measured.keys() | self.errors.keys()
        return [name for name in self.cell.analyses if self.scores and name not in tried]

    def failed(self, step: str, error: BaseException) -> "Draft":
        message = f"{type(error).__name__}: {error}"
        return replace(self, errors=self.errors | {step: f"{step}: {message}" if step else message})
