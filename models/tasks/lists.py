"""The five list tasks of Back de Luca et al. (arXiv 2410.01686)."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from circuits.data import Data
from circuits.errors import CircuitsError
from models.settings import require_known, require_range
from models.tasks.numeric import NumericTask, between_endpoints

_REACH = 2.0
_ENTRY = re.compile(r"[^\s,;\[\]]+")


def _median(x: Tensor) -> Tensor:
    prefixes = [x[:, : i + 1].sort(1).values for i in range(x.shape[1])]
    return torch.stack([(p[:, i // 2] + p[:, (i + 1) // 2]) / 2 for i, p in enumerate(prefixes)], 1)


def _subarray(x: Tensor) -> Tensor:
    sums = x.cumsum(1)
    least_earlier_sum = pad(sums[:, :-1], (1, 0)).cummin(1).values
    return (sums - least_earlier_sum).cummax(1).values


OPERATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sum": lambda x: x.cumsum(1),
    "min": lambda x: x.cummin(1).values,
    "median": _median,
    "subarray": _subarray,
    "sort": lambda x: x.sort(1).values,
}


@dataclass(frozen=True)
class Lists(NumericTask):
    """A list and then a scratchpad of 0. Output i is the prefix's sum, minimum, median or largest
    contiguous sum, or the i-th smallest entry.

    Entries lie between two endpoints drawn from [−2, 2]. At a larger scale c the endpoints come
    from [−2c, 2c], and are not both in the training range. With `variable`, each training batch
    has its own length, from 1 to `length`; `of_length` gives the task at one of them.
    """

    kind: ClassVar[str] = "lists"

    operation: str = "sum"
    length: int = 8
    variable: bool = False

    def __post_init__(self) -> None:
        require_range(1, 1024, length=self.length)
        require_known("operation", self.operation, OPERATIONS)

    @property
    def n_positions(self) -> int:
        return self.length + 1

    @property
    def batches_differ(self) -> bool:
        return self.variable

    def default_architecture(self) -> dict[str, Any]:
        return super().default_architecture() | {"n_layers": self.length.bit_length()}

    def default_recipe(self) -> dict[str, Any]:
        return super().default_recipe() | {"steps": 24_000 if self.operation == "sort" else 12_000}

    def takes(self, length: int) -> bool:
        return (1 if self.variable else self.length) <= length <= self.length

    def of_length(self, length: int) -> "Lists":
        self._check_length(length)
        return replace(self, length=length, variable=False)

    def answer(self, words: Float[Tensor, "n length"]) -> Float[Tensor, "n pos"]:
        exact = OPERATIONS[self.operation](words.double()).to(words.dtype)
        return pad(exact, (0, 1), value=torch.nan)

    def inputs(self, n: int, scale: float, rng: np.random.Generator) -> Float[Tensor, "n pos"]:
        ends = rng.uniform(-_REACH * scale, _REACH * scale, (n, 2))
        if scale > 1:
            # The same law as redrawing until one is outside, but quick for scales near 1 too.
            outside = rng.choice([-1, 1], (n, 2)) * rng.uniform(_REACH, _REACH * scale, (n, 2))
            both = rng.random(n) < (scale - 1) / (scale + 1)
            inside = rng.uniform(-_REACH, _REACH, n)
            ends = np.stack([outside[:, 0], np.where(both, outside[:, 1], inside)], 1)
        return pad(between_endpoints(ends, self.length, rng), (0, 1))

    def label(self, tokens: Tensor) -> Data:
        tokens = Data(tokens if tokens.is_floating_point() else tokens.float()).tokens
        self._check_length(tokens.shape[1] - 1)
        if tokens[:, -1].any():
            raise CircuitsError("An input ends with a scratchpad of 0, after its list.")
        return Data(tokens, self.answer(tokens[:, :-1]))

    def batches(self, count: int, size: int, seed: int) -> list[Data]:
        if not self.variable:
            return super().batches(count, size, seed)
        lengths = np.random.default_rng(seed).integers(1, self.length + 1, count).tolist()
        return [self.of_length(n).sample(size, seed + 1 + i) for i, n in enumerate(lengths)]

    def parse(self, *texts: str) -> Data:
        """Lists typed as `1 -2.5 3` or `[1, -2.5, 3]`."""
        try:
            rows = [[float(entry) for entry in _ENTRY.findall(t.replace("−", "-"))] for t in texts]
        except ValueError as error:
            raise CircuitsError(f"An input is a list of numbers: {error}.") from None
        if len({len(row) for row in rows}) != 1:
            raise CircuitsError("Give one or more lists, all of one length.")
        return self.label(pad(torch.tensor(rows), (0, 1)))

    def is_one_input(self, arguments: Sequence[str]) -> bool:
        return not any(" " in text or "," in text for text in arguments)

    def decode(self, answer: Tensor) -> Any:
        return super().decode(answer[:-1])

    def _check_length(self, length: int) -> None:
        if not self.takes(length):
            takes = "1 to" if self.variable else "exactly"
            raise CircuitsError(
                f"A list has {length} entries; this task takes {takes} {self.length}."
            )
