"""Count the distinct symbols of a word."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from jaxtyping import Int
from torch import Tensor

from circuits.data.vocab import Vocab
from models.settings import require_range
from models.tasks.base import Task, alphabet


@dataclass(frozen=True)
class UniqueCount(Task):
    """`BOS t1 … tL ANS`, answered at ANS by `#k`, the number of distinct symbols.

    `uniform` draws each position independently, which almost never gives the extreme counts.
    `balanced` draws the count evenly, then a word that has it.
    """

    kind: ClassVar[str] = "unique-count"
    distributions: ClassVar[tuple[str, ...]] = ("uniform", "balanced")
    training_distribution: ClassVar[str] = "balanced"
    order_free: ClassVar[bool] = True
    admits_every_word: ClassVar[bool] = True

    n_symbols: int = 10
    length: int = 10

    def __post_init__(self) -> None:
        require_range(1, 4096, n_symbols=self.n_symbols, length=self.length)

    @cached_property
    def vocab(self) -> Vocab:
        symbols, counts = alphabet(self.n_symbols), range(1, min(self.n_symbols, self.length) + 1)
        return Vocab(
            tokens=(*symbols, "BOS", "ANS", *(f"#{k}" for k in counts)),
            symbols=symbols,
            values=(None,) * (self.n_symbols + 2) + tuple(float(k) for k in counts),
        )

    def answer(self, words: Int[Tensor, "n length"]) -> Int[Tensor, " n"]:
        present = words.new_zeros(len(words), self.n_symbols).scatter_(1, words, 1)
        return present.sum(1) + self.n_symbols + 1

    def draw(
        self, n: int, size: int, distribution: str, rng: np.random.Generator
    ) -> Int[np.ndarray, "n length"]:
        if distribution == "uniform":
            return rng.integers(size, size=(n, self.length))
        count = rng.integers(1, min(size, self.length) + 1, size=(n, 1))
        place = np.arange(self.length)
        slots = np.where(place < count, place, rng.integers(count, size=(n, self.length)))
        chosen = rng.permuted(np.tile(np.arange(size), (n, 1)), axis=1)
        return rng.permuted(np.take_along_axis(chosen, slots, 1), axis=1)
