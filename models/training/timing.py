"""Estimate how long training takes, from a few steps."""

import statistics
import time

import torch

from models.architectures import Architecture
from models.loading import move
from models.tasks import Task
from models.training.draws import Draws
from models.training.recipe import Recipe
from models.training.stack import Stack
from models.training.step import Stepper


@torch.inference_mode(False)
def estimate_seconds(
    task: Task, architecture: Architecture, recipe: Recipe, stacked: int = 1, device: str = "cpu"
) -> float:
    """For one attempt of one model, or of a stack of them."""
    Draws(task, recipe, 0)  # Refuses a recipe that is too large.
    members = [move(architecture.create(), device) for _ in range(stacked)]
    size = recipe.batch_size
    if stacked > 1:
        stack = Stack(members, recipe)
    else:
        stepper = Stepper(members[0], recipe)
        size = min(size, stepper.inputs_at_once(task.sample(1)))  # One part tells enough.
    times = []
    with torch.enable_grad():
        for batch in task.batches(6, size, 0):
            start = time.perf_counter()
            if stacked > 1:
                stack.step([batch] * stacked, 0.0)
            else:
                stepper.step(batch.to(device), 0.0)
            times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * recipe.steps * recipe.batch_size / size
