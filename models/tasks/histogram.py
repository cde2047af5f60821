"""The histogram task of Behrens, Biggio and Zdeborová (arXiv 2407.11542)."""

import string
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from circuits.data import NO_ANSWER
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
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
    admits_every_word: ClassVar[bool] = True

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
        return ("BOS",) if self.bos else ()

    @property
    def suffix(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def vocab(self) -> Vocab:
        size, counts = self.n_symbols, range(self.length + 1)
        symbols = tuple(_LETTERS[:size]) if size <= len(_LETTERS) else alphabet(size)
        outputs = tuple(f"#{k}" for k in counts)
        return Vocab(symbols + self.prefix, symbols, outputs, tuple(map(float, counts)))

    def default_architecture(self) -> dict[str, Any]:
        mixer = "bos+sftm" if self.bos else "dot+sftm"
        return {"kind": "mixer", "mixer": mixer, "n_symbols": self.n_symbols, "length": self.length}

    def default_recipe(self) -> dict[str, Any]:
        return {"steps": 9000, "batch_size": 128, "weight_decay": 0.0, "attempts": 1}

    def answer(self, words: Int[Tensor, "n length"]) -> Int[Tensor, "n pos"]:
        counts = words.new_zeros(len(words), self.n_symbols, dtype=torch.int16)
        counts = counts.scatter_add_(1, words, counts.new_ones(words.shape)).gather(1, words).long()
        return torch.nn.functional.pad(counts, (len(self.prefix), 0), value=NO_ANSWER)

    def draw(
        self, n: int, size: int, distribution: str, rng: np.random.Generator
    ) -> Int[np.ndarray, "n length"]:
        if distribution == "uniform":
            return rng.integers(size, size=(n, self.length))
        # Each block takes a letter by a step of a Fisher–Yates shuffle, in the rows not yet full.
        words = np.full((n, self.length), -1, np.int16)
        unused = np.tile(np.arange(size, dtype=np.int16), (n, 1))
        rows, left = np.arange(n), np.full(n, self.length)
        for block in range(self.length):
            # Only a sample restricted to a few letters can run out of them; its blocks then merge.
            taken = block % size
            pick = rng.integers(taken, size, len(rows))
            letter = unused[rows, pick]
            unused[rows, pick], unused[rows, taken] = unused[rows, taken], letter
            words[rows, self.length - left] = letter
            longest = left - 1 if distribution == "paper" else left
            block_size = 1 + (rng.random(len(rows)) * longest).astype(int)
            left = left - block_size
            rows, left = rows[left > 0], left[left > 0]
        for place in range(1, self.length):
            np.copyto(words[:, place], words[:, place - 1], where=words[:, place] < 0)
        return rng.permuted(words, axis=1)
