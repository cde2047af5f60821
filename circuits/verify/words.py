"""How a task's words, its inputs' free symbols, become whole inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

import torch
from jaxtyping import Int
from torch import Tensor

from circuits.data import Data, Task
from circuits.errors import CircuitsError

BLANK = -1
"""Fills up a word that is shorter than the longest."""
Validity = Literal["all", "declared", "unknown"]
_OBSERVED = 200


@runtime_checkable
class Framing(Protocol):
    """Words hold token ids. A word that is not a valid input gets no answer."""

    @property
    def word_lengths(self) -> tuple[int, ...]: ...

    def label_words(self, words: Int[Tensor, "n longest"]) -> Data: ...

    def unframe(self, data: Data) -> Int[Tensor, "n longest"]: ...


def framing(task: Any) -> Framing:
    """The task itself if it knows its words, else the frame that its samples share."""
    return task if getattr(task, "word_lengths", None) else ObservedFrame.of(task)


def padded(words: Sequence[Sequence[int]]) -> Int[Tensor, "n longest"]:
    """Words of any lengths, as one tensor."""
    longest = max(map(len, words))
    rows = [[*word, *[BLANK] * (longest - len(word))] for word in words]
    return torch.tensor(rows, dtype=torch.long)


@dataclass(frozen=True)
class ObservedFrame:
    """For a task that only samples and labels: its word is wherever its samples hold symbols."""

    task: Task
    tokens: Int[Tensor, " pos"]
    places: Int[Tensor, " length"]

    @classmethod
    def of(cls, task: Any) -> "ObservedFrame":
        symbols, sample = task.vocab.symbols, task.sample(_OBSERVED)
        free = sample.holds(symbols)
        frames = sample.tokens.masked_fill(free, BLANK)
        places = free[0].nonzero()[:, 0]
        if not sample.unpadded.all() or (frames != frames[0]).any():
            raise _unknown("its inputs differ in length, or in where their symbols stand")
        if len(places) != _framed_length(task, sample.tokens.shape[1], len(places)):
            raise _unknown("its `frame` adds symbols to the word, so not all of them are free")
        return cls(task, sample.tokens[0], places)

    @property
    def word_lengths(self) -> tuple[int, ...]:
        return (len(self.places),)

    def label_words(self, words: Int[Tensor, "n length"]) -> Data:
        tokens = self.tokens.repeat(len(words), 1)
        tokens[:, self.places] = words
        try:
            return self.task.label(tokens)
        except CircuitsError as error:
            raise _unknown(f"its `label` refuses some words ({error})") from error

    def unframe(self, data: Data) -> Int[Tensor, "n length"]:
        return data.tokens[:, self.places]


def _framed_length(task: Any, width: int, otherwise: int) -> int:
    """The length of the words that a task's own `frame` turns into inputs of this width."""
    if not hasattr(task, "frame") or not hasattr(task, "length"):
        return otherwise
    framed = task.frame(torch.zeros(1, task.length, dtype=torch.long))
    return task.length if framed.shape[1] == width else otherwise


def _unknown(cause: str) -> CircuitsError:
    return CircuitsError(
        f"The inputs of this task cannot be listed: {cause}. Give it a `layout`, and `admits` "
        "if only some words are valid."
    )
