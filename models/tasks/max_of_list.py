"""The largest of a few numbers: the April 2026 puzzle at puzzles.baulab.info."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from jaxtyping import Int
from torch import Tensor

from circuits.data.vocab import Vocab
from models.settings import require_range
from models.tasks.base import Task


@dataclass(frozen=True)
class MaxOfList(Task):
    """`BOS n1 SEP n2 … SEP n5 ANS`, answered at ANS by the largest number."""

    kind: ClassVar[str] = "max-of-list"
    separator: ClassVar[str | None] = "SEP"
    architecture: ClassVar[Mapping[str, Any]] = {
        "n_layers": 1,
        "d_model": 64,
        "d_head": 16,
        "positions": True,
    }

    n_symbols: int = 10
    length: int = 5

    def __post_init__(self) -> None:
        require_range(1, 4096, n_symbols=self.n_symbols, length=self.length)

    @cached_property
    def vocab(self) -> Vocab:
        return Vocab.of(range(self.n_symbols), special=("BOS", "SEP", "ANS", "EOS"))

    def answer(self, words: Int[Tensor, "n length"]) -> Int[Tensor, " n"]:
        return words.amax(1)
