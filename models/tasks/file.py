"""Given rows, from a file or from memory, in place of a task."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
from jaxtyping import Int

from circuits.data import Data
from circuits.data.convert import Array
from circuits.data.examples import TokenExample
from circuits.data.vocab import Names
from circuits.errors import CircuitsError
from circuits.targets import SetTarget
from models.settings import require_range
from models.tasks.base import Task
from models.tasks.unknown import UnknownTask


class FileTask(UnknownTask):
    """It draws the given `rows`, and knows no other input.

    `source` is the task that came with the model. Rows from a `file` stand on its `lines`.
    """

    kind: ClassVar[str] = "file"
    distributions: ClassVar[tuple[str, ...]] = ("given",)
    training_distribution: ClassVar[str] = "given"

    def __init__(
        self,
        source: Task,
        rows: Data,
        own_answers: bool,
        file: str | None = None,
        lines: Sequence[int] = (),
    ) -> None:
        super().__init__(source.vocab, rows.longest, getattr(source, "tokenizer", None))
        self.source, self.own_answers, self.file, self.lines = source, own_answers, file, lines
        self.name = file or "the data"
        origin = [f"from {file}"] if file else rows.subset
        whose = ["answers are the model's own"] if own_answers else []
        self.rows = replace(rows, distribution="given", seed=None, subset=(*origin, *whose))
        if isinstance(rows.target, SetTarget):
            self.set_target = rows.target  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"FileTask({self.rows.describe()})"

    @property
    def record(self) -> dict[str, Any]:
        return {
            **({"kind": self.kind, "file": self.file} if self.file else {"kind": "data"}),
            "digest": self.digest,
            "rows": len(self.rows),
            "own_answers": self.own_answers,
        }

    @property
    def title(self) -> str:
        """The `name`, at the start of a sentence."""
        return self.file or self.name.capitalize()

    @cached_property
    def digest(self) -> str:
        """A hash of the inputs and their answers."""
        rows = self.rows
        digest = hashlib.sha256(repr((rows.target, self.own_answers)).encode())
        for tensor in (rows.tokens, rows.lengths, rows.truth, rows.answer_at):
            digest.update(b"" if tensor is None else tensor.numpy().tobytes())
        return digest.hexdigest()[:16]

    @property
    def answered_where(self) -> str:
        """The positions of an input that are answered, for a sentence."""
        places = self.rows.answer_positions
        if (places.sum(1) > 1).any():
            return "several positions"
        columns = places.byte().argmax(1)
        if columns.equal(self.rows.last):
            return "the last position"
        return f"position {int(columns[0])}" if len(columns.unique()) == 1 else "one position"

    def origin(self, row: int) -> dict[str, int]:
        """Where the user finds a row: its line in the file, or its number in the data."""
        return {"line": self.lines[row]} if self.file else {"row": row}

    def refuse(self) -> NoReturn:
        raise CircuitsError(
            f"Only the rows of {self.name} are known, and this needs other inputs with their "
            "answers. Add those rows, or write a models.Task."
        )

    def sample(
        self, n: int, seed: int = 0, distribution: str | None = None, symbols: Names | None = None
    ) -> Data:
        """`n` rows drawn without replacement, or all if there are no more."""
        require_range(1, 2**63 - 1, n=n)
        if distribution not in (None, *self.distributions):
            raise CircuitsError(f"{self.title} has only its rows, and no {distribution!r} inputs.")
        rows = self.rows if symbols is None else self.rows.only(symbols)
        return _take(rows, _generator(seed).permutation(len(rows))[:n], seed)

    def two_samples(self, n: int, seed: int = 0) -> tuple[Data, Data]:
        """Up to `n` distinct inputs, and as many others. Each has a partner of about its length."""
        require_range(1, 2**63 - 1, n=n)
        if self.n_distinct < 2:
            raise CircuitsError(
                f"{self.title} has one distinct input. An explanation is fitted on some inputs and "
                "tested on others, so give more."
            )
        rng = _generator(seed)
        distinct = rng.permutation(list(self._index.values()))
        distinct = distinct[: 2 * min(n, len(distinct) // 2)]
        by_length = distinct[self.rows.lengths.numpy()[distinct].argsort(kind="stable")]
        pairs = rng.permuted(rng.permutation(by_length.reshape(-1, 2)), axis=1)
        first, second = _take(self.rows, pairs.T.ravel(), seed).split(len(pairs))
        return (
            replace(first, subset=(*first.subset, "the half for fitting")),
            replace(second, subset=(*second.subset, "the half for testing")),
        )

    def label(self, tokens: Array) -> Data:
        """Inputs that are among the rows, with their answers."""
        found = [self.find(row) for row in Data(tokens).tokens.tolist()]
        if None in found:
            self.refuse()
        return self.take(found)

    def take(self, rows: Array) -> Data:
        """The rows with these numbers, counted from 0."""
        return _take(self.rows, np.asarray(rows), None)

    def _example(self, text: str) -> TokenExample:
        source = self.source
        return source._example(text) if isinstance(source, UnknownTask) else super()._example(text)

    def find(self, tokens: Sequence[int]) -> int | None:
        """The first row that is this input, if any is."""
        return self._index.get(tuple(tokens))

    def typed(self, row: int) -> str:
        """A row's input, with its special tokens."""
        ids = self.rows.tokens[row][self.rows.unpadded[row]].tolist()
        joiner = " " if self.vocab.joiner is None else self.vocab.joiner
        return joiner.join(self.vocab.tokens[i] for i in ids)

    @property
    def n_distinct(self) -> int:
        """How many different inputs the rows hold."""
        return len(self._index)

    @cached_property
    def _index(self) -> dict[tuple[int, ...], int]:
        index: dict[tuple[int, ...], int] = {}
        inputs = zip(self.rows.tokens.tolist(), self.rows.lengths.tolist(), strict=True)
        for row, (tokens, length) in enumerate(inputs):
            index.setdefault(tuple(tokens[:length]), row)
        return index


def _generator(seed: int) -> np.random.Generator:
    require_range(0, 2**63 - 1, seed=seed)
    return np.random.default_rng(seed)


def _take(rows: Data, index: Int[np.ndarray, " n"], seed: int | None) -> Data:
    """Some rows, no wider than the longest of them."""
    chosen = rows[torch.from_numpy(index)]
    width = chosen.longest
    return replace(
        chosen,
        tokens=chosen.tokens[:, :width],
        mask=chosen.unpadded[:, :width],
        answers=chosen.truth[:, :width] if chosen.per_position else chosen.answers,
        seed=seed,
        subset=rows.subset,
    )
