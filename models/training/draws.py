"""Everything random in a run, each keyed by the seed and its purpose, so that a run can resume."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from circuits.data import Data
from circuits.errors import CircuitsError
from models.architectures import Architecture
from models.tasks import Task
from models.training.recipe import Recipe

_INPUTS_PER_DRAW = 25_600
_HELD_OUT_ANSWERS = 20_000
_TOKENS_PER_DRAW, _HELD_OUT_LOGITS = 2**24, 2**28  # Long inputs are drawn in smaller numbers.
_MAX_TOKENS = 2**27  # in what cannot be drawn in parts: a batch, or all the fixed ones
_WEIGHTS, _BATCHES, _SELECTION, _REPORT, _ORDER = range(5)


@dataclass(frozen=True)
class Draws:
    """The initial weights, batches and held-out inputs of one run."""

    task: Task
    recipe: Recipe
    seed: int

    def __post_init__(self) -> None:
        inputs = self.recipe.batch_size * (self.recipe.fixed_batches or 1)
        if (tokens := inputs * self.task.n_positions) > _MAX_TOKENS:
            raise CircuitsError(
                f"This recipe would draw {tokens:,} tokens at once; the limit is {_MAX_TOKENS:,}. "
                "Use a smaller batch_size, or fewer fixed_batches."
            )

    def model(self, architecture: Architecture, attempt: int) -> Any:
        """The model that an attempt starts from."""
        return architecture.create(self._seed(_WEIGHTS, attempt))

    def held_out(self, for_selection: bool = False) -> Data:
        """About 20,000 answers, from at least 2,000 inputs; fewer if those would not fit."""
        example, positions = self.task.sample(1), self.task.n_positions
        wanted = max(2000, _HELD_OUT_ANSWERS // max(1, int(example.answered.sum())))
        logits = self.task.sizes[1] * (positions if example.per_position else 1)
        n = max(1, min(wanted, _TOKENS_PER_DRAW // positions, _HELD_OUT_LOGITS // logits))
        return self._sample(n, _SELECTION if for_selection else _REPORT)

    def batches(self, attempt: int, first: int) -> Iterator[Data]:
        """An attempt's batches, from step `first` on."""
        count = self.recipe.fixed_batches or self._batches_per_draw
        for step in range(first, self.recipe.steps):
            draw, index = divmod(step, count)
            if index == 0 or step == first:
                pool = self._pool(count, attempt, draw)
            yield pool[index]

    def joined_batches(self, count: int) -> Iterator[Data]:
        """The first attempt's batches, up to `count` of them end to end; perhaps with spares."""
        if self.recipe.fixed_batches or self.task.batches_differ:
            yield from self.batches(0, 0)
            return
        size, per_draw = self.recipe.batch_size, self._batches_per_draw
        for draw in range(math.ceil(self.recipe.steps / per_draw)):
            (pool,) = self.task.batches(1, per_draw * size, self._seed(_BATCHES, 0, draw))
            yield from pool.split(count * size)

    @property
    def _batches_per_draw(self) -> int:
        inputs = min(_INPUTS_PER_DRAW, _TOKENS_PER_DRAW // self.task.n_positions)
        return max(1, inputs // self.recipe.batch_size)

    def _pool(self, count: int, attempt: int, draw: int) -> list[Data]:
        size, fixed = self.recipe.batch_size, self.recipe.fixed_batches
        if fixed and not self.task.batches_differ:
            order = np.random.default_rng(self._seed(_ORDER, draw)).permutation(count * size)
            pool = self._sample(count * size, _BATCHES, attempt)
            return [pool[rows] for rows in torch.from_numpy(order).split(size)]
        return self.task.batches(count, size, self._seed(_BATCHES, attempt, 0 if fixed else draw))

    def _sample(self, n: int, *purpose: int) -> Data:
        return self.task.sample(n, self._seed(*purpose), self.task.training_distribution)

    def _seed(self, *purpose: int) -> int:
        state = np.random.SeedSequence(self.seed, spawn_key=purpose).generate_state(1, np.uint64)
        return int(state[0] >> 16)
