"""What a worker does. Training and each analysis are jobs apart, so a crash loses only one."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import safetensors.torch
import torch

import models
from circuits import files
from circuits.runtime.threads import SharedSetting
from interp.sweep.analyses import ANALYSES, Emergence
from interp.sweep.cell import Cell, Draft
from models.training import Trained
from models.training.stack import train_stack
from models.weights import assign


@dataclass(frozen=True)
class Training:
    """Of cells that differ in their seed alone. Only those whose keys are `wanted` come back."""

    cells: Sequence[Cell]
    wanted: frozenset[str]

    def run(self) -> list[Draft]:
        first = self.cells[0]
        task = first.make_task()
        watcher = Emergence(task) if "emergence" in first.analyses else None
        if len(self.cells) > 1:
            seeds = [cell.seed for cell in self.cells]
            trained = train_stack(task, seeds, first.recipe, first.architecture)
        else:
            trained = [
                models.train(
                    task,
                    seed=first.seed,
                    recipe=first.recipe,
                    architecture=first.architecture,
                    checkpoint_every=max(1, first.recipe.steps // Emergence.CHECKPOINTS),
                    on_checkpoint=watcher,
                )
            ]
        pairs = zip(self.cells, trained, strict=True)
        return [_draft(cell, each, watcher) for cell, each in pairs if cell.key in self.wanted]

    def failed(self, error: BaseException) -> list[Draft]:
        cells = [cell for cell in self.cells if cell.key in self.wanted]
        return [Draft(cell).failed(Draft.TRAINING, error) for cell in cells]


@dataclass(frozen=True)
class Measuring:
    """The next analysis of a trained cell."""

    draft: Draft

    def run(self) -> list[Draft]:
        name, model = self.draft.pending[0], self.draft.cell.architecture.build()
        assign(model, safetensors.torch.load(self.draft.weights))
        measure = ANALYSES[name].measure
        assert measure is not None
        return [_measured(self.draft, name, measure, model)]

    def failed(self, error: BaseException) -> list[Draft]:
        return [self.draft.failed(self.draft.pending[0], error)]


Job = Training | Measuring
# A new thread starts from the count that was set last, which may be another job's 1.
_usual_threads = SharedSetting(lambda: nullcontext(torch.get_num_threads()))


def work(job: Job) -> list[Draft]:
    """Everything comes back in the drafts, failures too."""
    with _usual_threads() as threads:
        torch.set_num_threads(1)  # Rounding must not depend on the machine's core count.
        try:
            return job.run()
        except Exception as error:  # One cell's failure must not end the sweep.
            return job.failed(error)
        finally:
            torch.set_num_threads(threads)


def _draft(cell: Cell, trained: Trained | Exception, watcher: Emergence | None) -> Draft:
    if isinstance(trained, Exception):
        return Draft(cell).failed(Draft.TRAINING, trained)
    draft = Draft.of(cell, trained)
    return _measured(draft, "emergence", watcher.summary, trained.model) if watcher else draft


def _measured(draft: Draft, name: str, measure: Callable[..., dict[str, Any]], model: Any) -> Draft:
    try:
        columns = measure(model, draft.cell.make_task())
        made = {file: columns.pop(file) for file in ANALYSES[name].files}
        files.to_json(columns)  # Refuses what could not be stored.
    except Exception as error:  # The model and the other analyses are still worth keeping.
        return draft.failed(name, error)
    return replace(draft, measured=draft.measured | {name: columns}, unsaved=draft.unsaved | made)
