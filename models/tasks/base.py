"""What every task over an alphabet has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from circuits.data import NO_ANSWER, Data
from circuits.errors import CircuitsError
from circuits.vocab import Names, Vocab
from models.settings import require_range

MAX_SAMPLED_TOKENS = 500_000_000
_CHUNK = 65_536


class Task(ABC):
    """A vocabulary, a sampler and an answer function.

    A *word* is the `length` symbols of an input; its tokens are `prefix + word + suffix`.
    The symbols are the first tokens of the vocabulary.
    """

    kind: ClassVar[str]
    distributions: ClassVar[tuple[str, ...]] = ("uniform",)
    training_distribution: ClassVar[str] = "uniform"
    order_free: ClassVar[bool] = False
    """Whether reordering a word never changes its answer, which lets `verify` use bounds."""
    separator: ClassVar[str | None] = None
    architecture: ClassVar[Mapping[str, Any]] = {}
    """How the task's default model differs from a plain `Transformer`."""
    length: int

    def __init_subclass__(cls) -> None:
        cls.kind = getattr(cls, "kind", cls.__name__)

    @property
    @abstractmethod
    def vocab(self) -> Vocab: ...

    @abstractmethod
    def answer(self, words: Int[Tensor, "n length"]) -> Int[Tensor, " n *pos"]:
        """The output id that is right for each word."""

    def draw(
        self, n: int, size: int, distribution: str, rng: np.random.Generator
    ) -> Int[np.ndarray, "n length"]:
        """Words over the symbols 0..size-1."""
        return rng.integers(size, size=(n, self.length))

    @property
    def prefix(self) -> tuple[str, ...]:
        return ("BOS",)

    @property
    def suffix(self) -> tuple[str, ...]:
        return ("ANS",)

    @property
    def n_positions(self) -> int:
        between = (self.length - 1) * bool(self.separator)
        return len(self.prefix) + self.length + between + len(self.suffix)

    @property
    def sizes(self) -> tuple[int, int]:
        """How many input tokens and outputs a model needs."""
        return len(self.vocab.tokens), len(self.vocab.outputs)

    def takes(self, length: int) -> bool:
        """Whether a word may have this length."""
        return length == self.length

    def frame(self, words: Int[Tensor, "n length"]) -> Int[Tensor, "n pos"]:
        before, after = (
            words.new_tensor(self.vocab.ids(names)).expand(len(words), -1)
            for names in (self.prefix, self.suffix)
        )
        if self.separator:
            marks = torch.full_like(words, self.vocab.tokens.index(self.separator))
            words = torch.stack([words, marks], 2).flatten(1)[:, :-1]
        return torch.cat([before, words, after], 1)

    def _checked_answer(self, words: Tensor) -> Tensor:
        try:
            vocab, answers = self.vocab, torch.as_tensor(self.answer(words.clone()))
        except (RuntimeError, LookupError, ValueError) as error:
            raise CircuitsError(f"The answer function of {self.kind} failed: {error}") from error
        if vocab.tokens[: len(vocab.symbols)] != vocab.symbols:
            raise CircuitsError(f"The symbols of {self.kind} must be the first of its tokens.")
        known = (answers >= 0) & (answers < len(vocab.outputs))
        if answers.is_floating_point() or not (known | (answers == NO_ANSWER)).all():
            raise CircuitsError(
                f"The answers of {self.kind} must be output ids, 0 to {len(vocab.outputs) - 1}."
            )
        return answers.long()

    def label(self, tokens: Tensor) -> Data:
        """Whole inputs (BOS and the like included), with their answers."""
        tokens = Data(tokens).tokens
        words = tokens[:, len(self.prefix) : tokens.shape[1] - len(self.suffix)]
        words = words[:, :: 2 if self.separator else 1]
        if (
            not self.takes(words.shape[1])
            or ((words < 0) | (words >= len(self.vocab.symbols))).any()
            or not torch.equal(self.frame(words), tokens)
        ):
            form = " ".join([*self.prefix, f"<{self.length} symbols>", *self.suffix])
            raise CircuitsError(f"An input of {self.kind} has the form {form}.")
        return Data(tokens, self._checked_answer(words), self.vocab)

    def sample(
        self, n: int, seed: int = 0, distribution: str | None = None, symbols: Names | None = None
    ) -> Data:
        """`n` random inputs, written in `symbols` alone if they are given.

        The default distribution is the first of `distributions`.
        """
        require_range(1, MAX_SAMPLED_TOKENS // self.n_positions, n=n)
        require_range(0, 2**63 - 1, seed=seed)
        distribution = distribution or self.distributions[0]
        if distribution not in self.distributions:
            known = ", ".join(self.distributions)
            raise CircuitsError(f"Unknown distribution {distribution!r}; {self.kind} has {known}.")
        allowed = sorted(set(self._symbol_ids(self.vocab.symbols if symbols is None else symbols)))
        if not allowed:
            raise CircuitsError("There are no symbols to sample from.")
        rng, ids, parts = np.random.default_rng(seed), np.array(allowed), []
        for start in range(0, n, _CHUNK):
            shape = min(_CHUNK, n - start), self.length
            drawn = np.asarray(self.draw(shape[0], len(allowed), distribution, rng))
            if (
                drawn.shape != shape
                or drawn.dtype.kind not in "iu"
                or not 0 <= drawn.min() <= drawn.max() < len(ids)
            ):
                raise CircuitsError(f"{self.kind} must draw [n, length] integers below its `size`.")
            words = torch.from_numpy(ids[drawn])
            parts.append((self.frame(words), self._checked_answer(words)))
        tokens, answers = (torch.cat(column) for column in zip(*parts, strict=True))
        data = Data(tokens, answers, self.vocab, distribution=distribution, seed=int(seed))
        if symbols is None:
            return data
        return replace(data, subset=(" ".join(["only", *(self.vocab.tokens[i] for i in allowed)]),))

    def batches(self, count: int, size: int, seed: int) -> list[Data]:
        """Training batches, drawn together because that is quicker."""
        return self.sample(count * size, seed, self.training_distribution).split(size)

    def baselines(self, data: Data) -> dict[str, float]:
        """Scores of trivial predictors, to report beside a model's."""
        return {}

    def parse(self, *texts: str) -> Data:
        """Inputs typed as `abca…`, `a b c a …` or `A,B,C,A,…`."""
        words = [self._symbol_ids(text) for text in texts]
        if not words:
            raise CircuitsError("Give at least one input.")
        for text, word in zip(texts, words, strict=True):
            if len(word) != self.length:
                raise CircuitsError(
                    f"{text[:60]!r} has {len(word)} symbols; this task takes exactly {self.length}."
                )
        return self.label(self.frame(torch.tensor(words)))

    def decode(self, answer: Int[Tensor, " *pos"]) -> Any:
        """One input's answer as JSON: its name, or a name for each symbol of the word."""
        if answer.ndim == 0:
            return None if answer == NO_ANSWER else self.vocab.outputs[int(answer)]
        return [self.decode(each) for each in answer[len(self.prefix) :][: self.length]]

    def _symbol_ids(self, text: Names) -> list[int]:
        ids = self.vocab.ids(text)
        if special := [self.vocab.tokens[i] for i in ids if i >= len(self.vocab.symbols)]:
            raise CircuitsError(f"{special[0]} is not a symbol: it is added for you, or an answer.")
        return ids


def alphabet(size: int) -> tuple[str, ...]:
    """Letters while they last, else s0, s1, …"""
    return tuple(chr(ord("a") + i) if size <= 26 else f"s{i}" for i in range(size))
