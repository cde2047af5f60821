"""Everything random in a run, each keyed by the seed and its purpose, so that a run can resume."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from circuits.data import Data
from models.architectures import Architecture
from models.tasks import Task
from models.training.recipe import Recipe

_INPUTS_PER_DRAW = 25_600
_HELD_OUT_ANSWERS = 20_000
_WEIGHTS, _BATCHES, _SELECTION, _REPORT, _ORDER = range(5)


@dataclass(frozen=True)
class Draws:
    task: Task
    recipe: Recipe
    seed: int

    def model(self, architecture: Architecture, attempt: int) -> Any:
        return architecture.create(self._seed(_WEIGHTS, attempt))

    def held_out(self, for_selection: bool = False) -> Data:
        """About 20,000 answers, from at least 2,000 inputs."""
        n = max(2000, _HELD_OUT_ANSWERS // max(1, int(self.task.sample(1).answered.sum())))
        return self._sample(n, _SELECTION if for_selection else _REPORT)

    def batches(self, attempt: int, first: int) -> Iterator[Data]:
        """An attempt's batches, from step `first` on."""
        recipe = self.recipe
        count = recipe.fixed_batches or max(1, _INPUTS_PER_DRAW // recipe.batch_size)
        for step in range(first, recipe.steps):
            draw, index = divmod(step, count)
            if index == 0 or step == first:
                pool = self._pool(count, attempt, draw)
            yield pool[index]

    def _pool(self, count: int, attempt: int, draw: int) -> list[Data]:
        size, fixed = self.recipe.batch_size, self.recipe.fixed_batches
        if fixed and not getattr(self.task, "variable", False):
            order = np.random.default_rng(self._seed(_ORDER, draw)).permutation(count * size)
            pool = self._sample(count * size, _BATCHES, attempt)
            return [pool[rows] for rows in torch.from_numpy(order).split(size)]
        return self.task.batches(count, size, self._seed(_BATCHES, attempt, 0 if fixed else draw))

    def _sample(self, n: int, *purpose: int) -> Data:
        return self.task.sample(n, self._seed(*purpose), self.task.training_distribution)

    def _seed(self, *purpose: int) -> int:
        state = np.random.SeedSequence(self.seed, spawn_key=purpose).generate_state(1, np.uint64)
        return int(state[0] >> 16)
