"""The histogram task of Behrens, Biggio and Zdeborová (arXiv 2407.11542)."""

import string
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from circuits.data import NO_ANSWER
from circuits.errors import CircuitsError
from circuits.vocab import Vocab
from models.settings import require_range
from models.tasks.base import Task, alphabet

_LETTERS = string.ascii_uppercase + string.digits


@dataclass(frozen=True)
class Histogram(Task):
    """Every position is answered by `#k`, the number of times that its letter occurs.

    `paper` cuts the word into blocks of distinct letters, each shorter than what is left, so
    the count `length` never occurs and 1 is twice as common as the others. `uniform-label`
    lets a block take all that is left, which makes every count equally likely.
    """

    kind: ClassVar[str] = "histogram"
    distributions: ClassVar[tuple[str, ...]] = ("paper", "uniform-label", "uniform")
    training_distribution: ClassVar[str] = "paper"

    n_symbols: int = 32
    length: int = 10
    bos: bool = False

    def __post_init__(self) -> None:
        require_range(2, 4096, n_symbols=self.n_symbols, length=self.length)
        if self.n_symbols < self.length:
            raise CircuitsError(
                f"A word of {self.length} may need as many distinct letters, so n_symbols must "
                f"be at least {self.length}, not {self.n_symbols}."
            )

    @property
    def prefix(self) -> tuple[str, ...]:
        return ("BOS",) * self.bos

    @property
    def suffix(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def vocab(self) -> Vocab:
        size, counts = self.n_symbols, range(self.length + 1)
        symbols = tuple(_LETTERS[:size]) if size <= len(_LETTERS) else alphabet(size)
        outputs = tuple(f"#{k}" for k in counts)
        return Vocab(symbols + self.prefix, symbols, outputs, tuple(map(float, counts)))

    def answer(self, words: Int[Tensor, "n length"]) -> Int[Tensor, "n pos"]:
        counts = words.new_zeros(len(words), self.n_symbols)
        counts = counts.scatter_add_(1, words, torch.ones_like(words)).gather(1, words)
        return torch.nn.functional.pad(counts, (len(self.prefix), 0), value=NO_ANSWER)

    def draw(
        self, n: int, size: int, distribution: str, rng: np.random.Generator
    ) -> Int[np.ndarray, "n length"]:
        if distribution == "uniform":
            return super().draw(n, size, distribution, rng)
        left, block = np.full((n, 1), self.length), np.zeros((n, self.length), dtype=int)
        while left.any():
            longest = np.maximum(1, left - (distribution == "paper"))
            left = np.maximum(0, left - rng.integers(1, longest + 1))
            block += np.arange(self.length) < left
        letters = rng.permuted(np.tile(np.arange(size), (n, 1)), axis=1)
        # Only a sample restricted to a few letters can run out of them; its blocks then merge.
        return rng.permuted(np.take_along_axis(letters, block % size, 1), axis=1)
