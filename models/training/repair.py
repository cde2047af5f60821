"""Fine-tune a model on its counterexamples until an exhaustive check finds none."""

import copy
from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from circuits import verify
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.runtime.progress import progress
from circuits.verify.space import Space
from circuits.verify.words import BLANK
from models.settings import require_range
from models.tasks import Task
from models.training.recipe import Recipe
from models.training.step import Stepper

_RECIPE = Recipe(steps=1500, batch_size=512, learning_rate=1e-3, weight_decay=0.0, warmup=100)
_PER_DRAW = 50


@dataclass(frozen=True)
class Repaired:
    """`wrong` has the exact count before each round and after the last."""

    model: Model
    verification: verify.Verification
    wrong: list[int]


@torch.inference_mode(False)
def repair(
    model: Model, task: Task, rounds: int = 8, seed: int = 0, recipe: Recipe = _RECIPE
) -> Repaired:
    """The best of up to `rounds` fine-tuned copies. The model itself is left alone.

    A quarter of each batch is counterexamples, half of them reordered; a quarter is skewed
    words; the rest is the training distribution, so that nothing is forgotten. Words that
    the task does not admit are left out.

    >>> model, task = models.planted({"L1H0": "abc"}, models.UniqueCount(3, 3))
    >>> repair(model, task).wrong  # by round; this model needs none
    [0]
    """
    require_range(1, 1000, rounds=rounds)
    require_range(4, 2**16, batch_size=recipe.batch_size)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise CircuitsError("This model has no trainable weights.")
    space, generator = Space.of(task), torch.Generator().manual_seed(seed)
    found, tuned = verify.exhaustive(model, task), copy.deepcopy(model)
    best, hard, wrong = (copy.deepcopy(model), found), [], [found.wrong or 0]
    while (found.wrong or found.borderline) and len(wrong) <= rounds:
        hard.append(space.words(found.hardest))
        _fine_tune(tuned, task, space, torch.cat(hard), recipe, generator)
        found = verify.exhaustive(tuned, task)
        wrong.append(found.wrong or 0)
        if wrong[-1] == min(wrong):
            best = copy.deepcopy(tuned), found
    return Repaired(*best, wrong)


def _fine_tune(
    model: Model, task: Task, space: Space, hard: Tensor, recipe: Recipe, generator: torch.Generator
) -> None:
    stepper, quarter = Stepper(model, recipe), recipe.batch_size // 4
    with progress("repair", recipe.steps, unit=" steps") as bar, torch.enable_grad():
        for step in range(recipe.steps):
            if step % _PER_DRAW == 0:
                n, seed = quarter * _PER_DRAW, int(torch.randint(2**31, (), generator=generator))
                picked = hard[torch.randint(len(hard), (n,), generator=generator)]
                picked[::2] = _reordered(picked, generator)[::2]
                usual = space.words(task.sample(2 * n, seed, task.training_distribution))
                words = space.inputs(torch.cat([picked, space.skewed(n, generator), usual]))
                pool = space.data(words).to(stepper.flat.device)
            stepper.step(pool[step % _PER_DRAW :: _PER_DRAW], recipe.rate(step))
            bar.update()
    stepper.release()


def _reordered(
    words: Int[Tensor, "n length"], generator: torch.Generator
) -> Int[Tensor, "n length"]:
    keys = torch.rand(words.shape, generator=generator).masked_fill(words == BLANK, torch.inf)
    return words.gather(1, keys.argsort(1))
