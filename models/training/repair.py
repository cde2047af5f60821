"""Fine-tune a model on its counterexamples until an exhaustive check finds none."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from circuits import verify
from circuits.errors import CircuitsError
from circuits.progress import progress
from circuits.verify.space import Space
from models.settings import require_range
from models.tasks import Task
from models.training.recipe import Recipe
from models.training.step import Stepper

_RECIPE = Recipe(steps=1500, batch_size=512, learning_rate=1e-3, weight_decay=0.0, warmup=100)
_PER_DRAW = 50


@dataclass(frozen=True)
class Repaired:
    """`wrong` has the exact count before each round and after the last."""

    model: Any
    verification: verify.Verification
    wrong: list[int]


def repair(
    model: Any, task: Task, rounds: int = 8, seed: int = 0, recipe: Recipe = _RECIPE
) -> Repaired:
    """The best of up to `rounds` fine-tuned copies. The model itself is left alone.

    A quarter of each batch is counterexamples, half of them reordered; a quarter is skewed
    words; the rest is the training distribution, so that nothing is forgotten.
    """
    require_range(1, 1000, rounds=rounds)
    require_range(4, 2**16, batch_size=recipe.batch_size)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise CircuitsError("This model has no trainable weights.")
    space, generator = Space.of(task), torch.Generator().manual_seed(seed)
    found, tuned = verify.exhaustive(model, task), copy.deepcopy(model)
    best, hard, wrong = (copy.deepcopy(model), found), [], [found.wrong or 0]
    while (found.wrong or found.borderline) and len(wrong) <= rounds:
        hard.append(found.hardest.tokens[:, space.places])  # A task's symbols are its first ids.
        _fine_tune(tuned, task, space, torch.cat(hard), recipe, generator)
        found = verify.exhaustive(tuned, task)
        wrong.append(found.wrong or 0)
        if wrong[-1] == min(wrong):
            best = copy.deepcopy(tuned), found
    return Repaired(*best, wrong)


def _fine_tune(
    model: Any, task: Task, space: Space, hard: Tensor, recipe: Recipe, generator: torch.Generator
) -> None:
    stepper, quarter = Stepper(model, recipe), recipe.batch_size // 4
    with progress("repair", recipe.steps, unit=" steps") as bar, torch.enable_grad():
        for step in range(recipe.steps):
            if step % _PER_DRAW == 0:
                n, seed = quarter * _PER_DRAW, int(torch.randint(2**31, (), generator=generator))
                picked = hard[torch.randint(len(hard), (n,), generator=generator)]
                order = torch.rand(picked.shape, generator=generator).argsort(1)
                picked[::2] = picked.gather(1, order)[::2]
                usual = task.sample(2 * n, seed, task.training_distribution).tokens[:, space.places]
                pool = space.data(torch.cat([picked, space.skewed(n, generator), usual]))
                pool = pool.to(stepper.flat.device)
            stepper.step(pool[step % _PER_DRAW :: _PER_DRAW], recipe.rate(step))
            bar.update()
    stepper.release()
