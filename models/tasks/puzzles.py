"""The tasks of the monthly puzzles at puzzles.baulab.info that need a layout of their own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data.vocab import Vocab
from circuits.targets import LIKELY_SET, Target
from models.settings import require_range
from models.tasks.base import Task, alphabet
from models.tasks.layout import Layout, Reply, Symbols


@dataclass(frozen=True)
class MaxOfNumbers(Task):
    """`BOS 1 7 SEP 4 2 ANS`, answered by the digits of the largest number and then EOS."""

    kind: ClassVar[str] = "max-of-numbers"

    n_numbers: int = 5
    digits: int = 2

    def __post_init__(self) -> None:
        require_range(1, 256, n_numbers=self.n_numbers)
        require_range(1, 18, digits=self.digits)

    @cached_property
    def vocab(self) -> Vocab:
        return Vocab.of(range(10), special=("BOS", "SEP", "ANS", "EOS"))

    @property
    def layout(self) -> Layout:
        numbers = Symbols(self.n_numbers * self.digits, "SEP", every=self.digits)
        return Layout("BOS", numbers, "ANS", Reply(self.digits + 1))

    def answer(self, words: Int[Tensor, "n length"]) -> Int[Tensor, "n reply"]:
        places = 10 ** torch.arange(self.digits).flip(0)
        largest = (words.unflatten(1, (-1, self.digits)) * places).sum(2).amax(1, keepdim=True)
        end = torch.full_like(largest, self.vocab.output_id("EOS"))
        return torch.cat([largest // places % 10, end], 1)


@dataclass(frozen=True)
class MissingSymbol(Task):
    """`BOS a b c d SEP d a b SEP`: distinct symbols, then all but one. The answer is that one."""

    kind: ClassVar[str] = "missing-symbol"

    n_symbols: int = 16
    set_size: int = 4

    def __post_init__(self) -> None:
        require_range(2, 4096, n_symbols=self.n_symbols)
        require_range(2, self.n_symbols, set_size=self.set_size)

    @cached_property
    def vocab(self) -> Vocab:
        return Vocab.of(alphabet(self.n_symbols), special=("BOS", "SEP"))

    @property
    def layout(self) -> Layout:
        return Layout("BOS", Symbols(self.set_size), "SEP", Symbols(self.set_size - 1), "SEP")

    def admits(self, words: Int[Tensor, "n length"]) -> Bool[Tensor, " n"]:
        return _is_set_then_members(words, self.set_size)

    def answer(self, words: Int[Tensor, "n length"]) -> Int[Tensor, " n"]:
        return words[:, : self.set_size].sum(1) - words[:, self.set_size :].sum(1)

    def draw(self, n: int, size: int, distribution: str, rng: np.random.Generator) -> np.ndarray:
        return _set_twice(n, size, self.set_size, rng)[:, :-1]


@dataclass(frozen=True)
class RemainingSymbols(Task):
    """`BOS a b c SEP b c a`. From SEP on, the answer is the symbols not read again, then EOS."""

    kind: ClassVar[str] = "remaining-symbols"
    set_target: ClassVar[Target | None] = LIKELY_SET

    n_symbols: int = 16
    fewest: int = 2
    most: int = 8

    def __post_init__(self) -> None:
        require_range(1, 4096, n_symbols=self.n_symbols)
        require_range(1, self.n_symbols, most=self.most)
        require_range(1, self.most, fewest=self.fewest)

    @cached_property
    def vocab(self) -> Vocab:
        return Vocab.of(alphabet(self.n_symbols), special=("BOS", "SEP", "EOS"))

    @property
    def layout(self) -> Layout:
        run = Symbols(range(self.fewest, self.most + 1))
        return Layout("BOS", run, "SEP", run, answers_from="SEP")

    def admits(self, words: Int[Tensor, "n length"]) -> Bool[Tensor, " n"]:
        return _is_set_then_members(words, words.shape[1] // 2)

    def answer(self, words: Int[Tensor, "n length"]) -> Bool[Tensor, "n answered output"]:
        again = words[:, words.shape[1] // 2 :]
        to_come = torch.cat([again, torch.full_like(again[:, :1], self.vocab.output_id("EOS"))], 1)
        sets = to_come[..., None] == torch.arange(len(self.vocab.outputs))
        sets[:, :-1] = sets[:, :-1].flip(1).cumsum(1).flip(1) > 0
        return sets

    def draw(
        self, n: int, size: int, distribution: str, rng: np.random.Generator
    ) -> Sequence[np.ndarray]:
        counts = rng.integers(self.fewest, max(self.fewest, min(self.most, size)) + 1, n).tolist()
        words = {k: iter(_set_twice(m, size, k, rng)) for k, m in Counter(counts).items()}
        return [next(words[count]) for count in counts]


def _is_set_then_members(words: Int[Tensor, "n length"], count: int) -> Bool[Tensor, " n"]:
    first, second = words[:, :count], words[:, count:]
    distinct = [part.sort(1).values.diff(dim=1).ne(0).all(1) for part in (first, second)]
    return distinct[0] & distinct[1] & (second[:, :, None] == first[:, None]).any(2).all(1)


def _set_twice(n: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` distinct symbols, and then the same in another order."""
    if count > size:
        raise ValueError(f"{count} distinct symbols cannot be drawn from {size}")
    first = rng.random((n, size)).argsort(1)[:, :count]
    return np.concatenate([first, rng.permuted(first, axis=1)], 1)
