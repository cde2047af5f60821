"""Train many seeds of one small shape as one batched model.

A small model's step is nearly all overhead, which a stack pays once. Each seed keeps its own
initial weights, batches, clipping and moments, so it trains as it would alone, up to rounding.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.func import functional_call, vmap

from circuits.data import Data
from circuits.errors import CircuitsError
from models.architectures import Architecture, trainable
from models.tasks import Task
from models.training import mixer_gradients
from models.training.draws import Draws
from models.training.loop import Trained, assess
from models.training.mixer_gradients import Ids
from models.training.recipe import Recipe
from models.training.step import adamw, flushing_subnormals, position_loss

_STEPS_AT_ONCE = 25


def stack_size(architecture: Architecture, recipe: Recipe) -> int:
    """How many seeds are worth training together."""
    if recipe.attempts > 1 or recipe.fixed_batches:
        return 1
    return architecture.stack_size(recipe.batch_size)


class Stack:
    def __init__(self, members: Sequence[Any], recipe: Recipe) -> None:
        self.members, self.recipe = members, recipe
        self.shapes = {name: weight.shape for name, weight in trainable(members[0]).items()}
        vectors = [torch.nn.utils.parameters_to_vector(trainable(m).values()) for m in members]
        self.flat = torch.stack(vectors).detach().requires_grad_()
        self.optimiser = adamw(self.flat, recipe)

    def step(self, batches: Sequence[Data], rate: float) -> Bool[Tensor, " member"]:
        """Which members are still finite. The others do not affect them."""
        return self.step_on(*stacked(batches), rate)

    @flushing_subnormals()
    def step_on(self, tokens: Ids, answers: Ids, rate: float) -> Bool[Tensor, " member"]:
        gradient = self.gradient(tokens, answers)
        norms = gradient.norm(dim=1)
        self.flat.grad = gradient * (self.recipe.clip / norms.clamp(min=self.recipe.clip))[:, None]
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        return norms.isfinite()

    def gradient(self, tokens: Ids, answers: Ids) -> Float[Tensor, "member weight"]:
        """Of each member's loss on its own batch; not finite where that member has diverged."""
        model = self.members[0]
        if mixer_gradients.applies(model, tokens, answers):
            weights = self._by_name(self.flat.detach())
            grads = mixer_gradients.cross_entropy(model.architecture, weights, tokens, answers)
            return torch.cat([grads[name].flatten(1) for name in self.shapes], 1)
        forward = vmap(lambda w, inputs: functional_call(model, w, (inputs,), tie_weights=False))
        losses = position_loss(forward(self._by_name(self.flat), tokens), answers)
        (gradient,) = torch.autograd.grad(losses.sum(), self.flat)
        return gradient.where(losses.isfinite()[:, None], torch.nan)

    def _by_name(self, flat: Float[Tensor, "member weight"]) -> dict[str, Tensor]:
        parts = flat.split([shape.numel() for shape in self.shapes.values()], 1)
        return {n: p.view(-1, *s) for (n, s), p in zip(self.shapes.items(), parts, strict=True)}


def stacked(batches: Sequence[Data]) -> tuple[Ids, Ids]:
    return torch.stack([b.tokens for b in batches]), torch.stack([b.truth for b in batches])


def _steps(draws: Sequence[Draws], size: int) -> Iterator[tuple[Ids, Ids]]:
    """Each step's tokens and answers. A `Data` for each batch would cost a fifth of the time."""
    for joined in zip(*(each.joined_batches(_STEPS_AT_ONCE) for each in draws), strict=True):
        tokens, answers = stacked(joined)
        yield from zip(tokens.split(size, 1), answers.split(size, 1), strict=True)


@torch.inference_mode(False)
def train_stack(
    task: Task, seeds: Sequence[int], recipe: Recipe, architecture: Architecture
) -> list[Trained | CircuitsError]:
    """For each seed, its model, or the error if it diverged."""
    draws = [Draws(task, recipe, seed) for seed in seeds]
    stack = Stack([each.model(architecture, 0) for each in draws], recipe)
    finite_steps = torch.zeros(len(seeds), dtype=torch.long)
    with torch.enable_grad():
        for step, batch in enumerate(islice(_steps(draws, recipe.batch_size), recipe.steps)):
            finite_steps += stack.step_on(*batch, recipe.rate(step))
    results: list[Trained | CircuitsError] = []
    for model, row, each, steps in zip(
        stack.members, stack.flat.detach(), draws, finite_steps, strict=True
    ):
        if steps < recipe.steps or not row.isfinite().all():
            results.append(CircuitsError(f"Training diverged at step {int(steps) + 1:,}."))
            continue
        with torch.no_grad():
            weights = list(trainable(model).values())
            for weight, part in zip(weights, row.split([w.numel() for w in weights]), strict=True):
                weight.copy_(part.view_as(weight))
        results.append(assess(model, each, recipe.steps))
    return results
