"""Retrain the study's models."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import models
from circuits import CircuitsError
from circuits.runtime.progress import notice
from interp.studies.positional.runs import BOTH
from models.checkpoint import CONFIG
from models.tasks import OPERATIONS, find_task
from models.training import setup
from models.training.timing import estimate_seconds

_PRICES = ("price-sum", "price-min", "price-multitask")
MODELS = dict.fromkeys((*OPERATIONS, *_PRICES), BOTH) | {"sum": [*models.VARIANTS]}
PRESETS: dict[str, dict[str, Any]] = {
    "quick": {},  # each task's default recipe
    "paper": {
        **{"steps": 60_030, "batch_size": 1000, "fixed_batches": 30},
        **{"learning_rate": 5e-4, "warmup": 0, "clip": 1e30},
    },
}


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path
    task: models.Task
    architecture: Any
    recipe: models.Recipe

    @property
    def finished(self) -> bool:
        return (self.folder / CONFIG).exists() and "unfinished" not in models.about(self.folder)


def plan(preset: str, only: Sequence[str], folder: Path, seed: int) -> list[Job]:
    if preset not in PRESETS:
        raise CircuitsError(f"Unknown preset {preset!r}; the presets are {', '.join(PRESETS)}.")
    every = {f"{task}-{v}": (task, v) for task, variants in MODELS.items() for v in variants}
    if unknown := set(only) - set(MODELS) - set(every):
        raise CircuitsError(f"Unknown task {min(unknown)!r}; the tasks are {', '.join(MODELS)}.")
    jobs = [
        Job(folder / name, *setup(find_task(task), {}, {"variant": variant}, PRESETS[preset]))
        for name, (task, variant) in every.items()
        if not only or task in only or name in only
    ]
    for job in (job for job in jobs if job.finished):
        about = models.about(job.folder)
        if (about.get("seed"), about.get("recipe")) != (seed, dataclasses.asdict(job.recipe)):
            raise CircuitsError(f"{job.folder} was trained with another seed or recipe.")
    return jobs


def train(jobs: Sequence[Job], seed: int, device: str) -> None:
    todo = [job for job in jobs if not job.finished]
    seconds = sum(estimate_seconds(j.task, j.architecture, j.recipe, device=device) for j in todo)
    notice(f"Training {len(todo)} models will take about {seconds / 60:,.0f} minutes.")
    for job in todo:
        notice(str(job.folder))
        models.train(
            job.task, job.folder, seed, job.recipe, job.architecture, resume=True, device=device
        )
