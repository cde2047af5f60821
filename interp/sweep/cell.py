"""One cell of a sweep, and the work that a worker does on a group of them."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

import models
from circuits import files
from interp.sweep.analyses import ANALYSES, Emergence
from models import checkpoint
from models.architectures import Architecture
from models.training import Trained
from models.training.stack import train_stack

FORMAT_VERSION = 1
RESULT = "cell.json"
Files = dict[str, bytes]


@dataclasses.dataclass(frozen=True)
class Cell:
    """One model to train, and the analyses to run on it."""

    task: models.Task
    architecture: Architecture
    recipe: models.Recipe
    seed: int
    analyses: tuple[str, ...]

    @property
    def settings(self) -> dict[str, Any]:
        """Defaults included, so that a changed default never reuses a stale cell."""
        return {
            "task": checkpoint.describe(self.task),
            "architecture": checkpoint.describe(self.architecture),
            "recipe": dataclasses.asdict(self.recipe),
            "seed": self.seed,
            "analyses": self.analyses,
        }

    @cached_property
    def key(self) -> str:
        """The name of the cell's folder."""
        return hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()[:20]

    def failed(self, error: BaseException) -> Files:
        """The files of a cell that has no model."""
        return self._files({}, f"{type(error).__name__}: {error}")

    def finished(self, trained: Trained, results: dict[str, Any], error: str | None) -> Files:
        """The files of a trained cell. `error` is that of its analyses."""
        scores = {"accuracy": trained.accuracy, "steps": trained.steps, **trained.scores}
        about = {name: self.settings[name] for name in ("seed", "recipe")} | scores
        saved = checkpoint.encode(trained.model, self.task, about | {"method": trained.method})
        return saved | self._files(scores | results, error)

    def _files(self, results: dict[str, Any], error: str | None) -> Files:
        content = {"settings": self.settings, "results": results, "error": error}
        return {RESULT: files.to_json({"format_version": FORMAT_VERSION, **content})}


def work(group: Sequence[Cell]) -> list[Files]:
    """Train and analyse cells that differ in their seed alone. Nothing is written to disk."""
    first, threads = group[0], torch.get_num_threads()
    watchers = [Emergence(first.task)] if "emergence" in first.analyses else []
    torch.set_num_threads(1)  # Rounding must not depend on the machine's core count.
    try:
        if len(group) > 1:
            seeds = [cell.seed for cell in group]
            trained = train_stack(first.task, seeds, first.recipe, first.architecture)
        else:
            trained = [
                models.train(
                    first.task,
                    seed=first.seed,
                    recipe=first.recipe,
                    architecture=first.architecture,
                    checkpoint_every=max(1, first.recipe.steps // Emergence.CHECKPOINTS),
                    on_checkpoint=next(iter(watchers), None),
                )
            ]
        return [_analyse(cell, each, watchers) for cell, each in zip(group, trained, strict=True)]
    except Exception as error:  # One cell's failure must not end the sweep.
        return [cell.failed(error) for cell in group]
    finally:
        torch.set_num_threads(threads)


def _analyse(cell: Cell, trained: Trained | Exception, watchers: Sequence[Emergence]) -> Files:
    if isinstance(trained, Exception):
        return cell.failed(trained)
    results: dict[str, Any] = {}
    errors = []
    for name in cell.analyses:
        try:
            results |= (ANALYSES[name].measure or watchers[0].summary)(trained.model, cell.task)
        except Exception as error:  # The model and the other analyses are still worth keeping.
            errors.append(f"{name}: {type(error).__name__}: {error}")
    return cell.finished(trained, results, "; ".join(errors) or None)
