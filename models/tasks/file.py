"""The rows of a file, in place of a task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
from jaxtyping import Int

from circuits.data import Data
from circuits.data.convert import Array
from circuits.errors import CircuitsError
from circuits.targets import SetTarget
from circuits.vocab import Names
from models.settings import require_range
from models.tasks.base import Task
from models.tasks.unknown import UnknownTask


class FileTask(UnknownTask):
    """It draws a file's `rows`, which stand on its `lines`, and knows no other input.

    `source` is the task that came with the model, and `digest` a hash of the inputs and answers.
    """

    kind: ClassVar[str] = "file"
    distributions: ClassVar[tuple[str, ...]] = ("given",)
    training_distribution: ClassVar[str] = "given"

    def __init__(
        self,
        source: Task,
        rows: Data,
        lines: Sequence[int],
        name: str,
        digest: str,
        own_answers: bool,
    ) -> None:
        super().__init__(source.vocab, rows.longest, getattr(source, "tokenizer", None))
        self.source, self.lines, self.name, self.digest = source, lines, name, digest
        self.own_answers = own_answers
        whose = ["answers are the model's own"] if own_answers else []
        self.rows = replace(rows, subset=(f"from {name}", *whose))
        if isinstance(rows.target, SetTarget):
            self.set_target = rows.target  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"FileTask({self.rows.describe()})"

    @property
    def record(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "file": self.name,
            "digest": self.digest,
            "rows": len(self.rows),
            "own_answers": self.own_answers,
        }

    def refuse(self) -> NoReturn:
        raise CircuitsError(
            f"Only the rows of {self.name} are known, and this needs other inputs with their "
            "answers. Add those to the file, or write a models.Task."
        )

    def sample(
        self, n: int, seed: int = 0, distribution: str | None = None, symbols: Names | None = None
    ) -> Data:
        """`n` rows drawn without replacement, or all if there are no more."""
        require_range(1, 2**63 - 1, n=n)
        if distribution not in (None, *self.distributions):
            raise CircuitsError(f"{self.name} has only its rows, and no {distribution!r} inputs.")
        rows = self.rows if symbols is None else self.rows.only(symbols)
        return _take(rows, _generator(seed).permutation(len(rows))[:n], seed)

    def two_samples(self, n: int, seed: int = 0) -> tuple[Data, Data]:
        """Up to `n` distinct inputs, and as many others. Each has a partner of about its length."""
        require_range(1, 2**63 - 1, n=n)
        if self.n_distinct < 2:
            raise CircuitsError(
                f"{self.name} has one distinct input. An explanation is fitted on some inputs and "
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
        """Inputs that are rows of the file, with their answers."""
        found = [self.find(row) for row in Data(tokens).tokens.tolist()]
        if None in found:
            self.refuse()
        return self.take(found)

    def take(self, rows: Array) -> Data:
        """The rows with these numbers, counted from 0."""
        return _take(self.rows, np.asarray(rows), None)

    def encode(self, text: str) -> list[int]:
        source = self.source
        return source.encode(text) if isinstance(source, UnknownTask) else super().encode(text)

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
