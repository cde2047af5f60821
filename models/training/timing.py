"""Estimate how long training takes, from a few steps."""

import statistics
import time

import torch

from models.architectures import Architecture
from models.tasks import Task
from models.training.recipe import Recipe
from models.training.stack import Stack
from models.training.step import Stepper


def estimate_seconds(
    task: Task, architecture: Architecture, recipe: Recipe, stacked: int = 1, device: str = "cpu"
) -> float:
    """For one attempt of one model, or of a stack of them."""
    members, times = [torch.nn.Module.to(architecture.create(), device) for _ in range(stacked)], []
    stepper = Stack(members, recipe) if stacked > 1 else Stepper(members[0], recipe)
    with torch.enable_grad():
        for batch in task.batches(6, recipe.batch_size, 0):
            start = time.perf_counter()
            stepper.step([batch] * stacked if stacked > 1 else batch.to(device), 0.0)  # type: ignore[arg-type]
            times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * recipe.steps
