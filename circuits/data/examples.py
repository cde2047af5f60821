"""Single inputs with their answers, and the tensors that many of them make."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Int8
from torch import Tensor

from circuits import targets
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.targets import NO_ANSWER

MAX_CELLS = 2**26  # rows × the longest row
MAX_SET_ENTRIES = 2**29  # rows × positions × outputs

Answer = int | frozenset[int] | None
"""An output's id, a set of them, or nothing."""


@dataclass(frozen=True, slots=True)
class TokenExample:
    """One input. Its `answers` have an entry for each position, or are None if none were given.

    `at` is the position at which a single answer is read.
    """

    tokens: list[int]
    at: int
    answers: list[Answer] | None = None

    @property
    def scored(self) -> list[int | frozenset[int]]:
        """The answers that are not blank."""
        return [answer for answer in self.answers or () if answer is not None]

    def answered(self, reply: Sequence[Answer], echo: Sequence[int] = ()) -> "TokenExample":
        """The input with an answer. A `reply` of several outputs is scored one by one, so the
        input goes on with its `echo`: the tokens of all but the last.
        """
        after = len(self.tokens) - 1 - self.at
        if echo and after:
            raise CircuitsError(
                f"The answer is {len(reply)} tokens, but it is read at position {self.at}, before "
                "the input ends, so it must be one."
            )
        return TokenExample(
            [*self.tokens, *echo], self.at, [*[None] * self.at, *reply, *[None] * after]
        )


def within_limit(examples: Iterable[TokenExample], rows: int) -> Iterator[TokenExample]:
    """The examples, as long as `rows` of them can be padded to the longest."""
    for example in examples:
        if rows * len(example.tokens) > MAX_CELLS:
            raise CircuitsError(
                f"There are {rows:,} rows, and one has {len(example.tokens):,} tokens; the limit "
                f"is {MAX_CELLS:,} rows × tokens. Give fewer rows, or leave out the longest."
            )
        yield example


def stack(
    examples: Sequence[TokenExample], vocab: Vocab, sets: targets.Target | None = None
) -> dict[str, Any]:
    """The arguments of `Data` for the examples, padded on the right.

    With `sets`, every answer is a set that it judges.
    """
    lengths, places = [len(e.tokens) for e in examples], [e.at for e in examples]
    tokens = np.zeros((len(examples), max(lengths, default=0)), dtype=np.int64)
    for row, example in zip(tokens, examples, strict=True):
        row[: len(example.tokens)] = example.tokens
    # Lengths are always given, so that a real final EOS is never taken for padding.
    inputs = {"tokens": torch.from_numpy(tokens), "vocab": vocab, "lengths": lengths}

    rows = [example.answers or [None] * len(example.tokens) for example in examples]
    singles = [row[at] for row, at in zip(rows, places, strict=True)]
    once = all(len(e.scored) == (a is not None) for e, a in zip(examples, singles, strict=True))
    if once and places != [length - 1 for length in lengths]:
        inputs["answer_at"] = torch.tensor(places)
    if all(example.answers is None for example in examples):
        return inputs

    rows, width = ([[answer] for answer in singles], 1) if once else (rows, tokens.shape[1])
    shape = len(rows), width
    answers = no_sets(*shape, len(vocab.outputs)) if sets else torch.full(shape, NO_ANSWER)
    for cells, entries in zip(answers.numpy(), rows, strict=True):
        for position, answer in enumerate(entries):
            if answer is not None and sets:
                cells[position] = 0
                cells[position, [answer] if isinstance(answer, int) else list(answer)] = 1
            elif answer is not None:
                cells[position] = answer
    answers = answers[:, 0] if once and not sets else answers
    return inputs | {"answers": answers, "target": sets or targets.CLASS}


def has_sets(examples: Iterable[TokenExample]) -> bool:
    """Whether any answer is a set."""
    return any(isinstance(answer, frozenset) for e in examples for answer in e.answers or ())


def no_sets(n: int, width: int, outputs: int) -> Int8[Tensor, "n pos output"]:
    """Room for a set at each position, if that is within the limit."""
    if n * width * outputs > MAX_SET_ENTRIES:
        raise CircuitsError(
            f"Sets over {outputs:,} outputs, at {width:,} positions of {n:,} rows, exceed the "
            f"limit of {MAX_SET_ENTRIES:,} entries. Give fewer rows."
        )
    return torch.full((n, width, outputs), NO_ANSWER, dtype=torch.int8)
