"""Train many seeds of one small shape as one batched model.

A small model's step is nearly all overhead, which a stack pays once. Each seed keeps its own
initial weights, batches, clipping and moments, so it trains as it would alone, up to rounding.
"""

from collections.abc import Sequence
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
from models.training.recipe import Recipe
from models.training.step import adamw, flushing_subnormals, position_loss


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

    @flushing_subnormals()
    def step(self, batches: Sequence[Data], rate: float) -> Bool[Tensor, " member"]:
        """Which members are still finite. The others do not affect them."""
        gradient = self.gradient(batches)
        norms = gradient.norm(dim=1)
        self.flat.grad = gradient * (self.recipe.clip / norms.clamp(min=self.recipe.clip))[:, None]
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        return norms.isfinite()

    def gradient(self, batches: Sequence[Data]) -> Float[Tensor, "member weight"]:
        """Of each member's loss on its own batch; not finite where that member has diverged."""
        model, tokens = self.members[0], torch.stack([batch.tokens for batch in batches])
        answers = torch.stack([batch.truth for batch in batches])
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


def train_stack(
    task: Task, seeds: Sequence[int], recipe: Recipe, architecture: Architecture
) -> list[Trained | CircuitsError]:
    """For each seed, its model, or the error if it diverged."""
    draws = [Draws(task, recipe, seed) for seed in seeds]
    stack = Stack([each.model(architecture, 0) for each in draws], recipe)
    finite_steps = torch.zeros(len(seeds), dtype=torch.long)
    with torch.enable_grad():
        for step, batches in enumerate(zip(*(each.batches(0, 0) for each in draws), strict=True)):
            finite_steps += stack.step(batches, recipe.rate(step))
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
