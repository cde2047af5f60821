"""What labels: from words to whole inputs and their answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data import Data
from circuits.data.vocab import Names, Vocab
from circuits.errors import CircuitsError
from circuits.targets import Target
from circuits.verify.words import BLANK
from models.tasks import checks
from models.tasks.layout import Layout, Symbols
from models.tasks.rows import LengthGroup, from_position, join, replies

CHUNK = 65_536  # words that a task's own functions get at a time


class Labeller(ABC):
    """A vocabulary, a layout and an answer function.

    A *word* is the symbols of an input, without its other tokens. The symbols are the first
    tokens of the vocabulary. `answer` and `admits` get words of one length at a time.
    """

    kind: ClassVar[str]
    length: int
    separator: ClassVar[str | None] = None
    set_target: ClassVar[Target | None] = None
    """For answers that are sets, the member of `circuits.targets` that scores them."""

    @property
    @abstractmethod
    def vocab(self) -> Vocab: ...

    @abstractmethod
    def answer(self, words: Int[Tensor, "n length"]) -> Int[Tensor, " n *pos"]:
        """The output id that is right: one for each word, or for each answered position.

        With a `set_target`, a last axis says of each output whether it is in the set.
        """

    def admits(self, words: Int[Tensor, "n length"]) -> Bool[Tensor, " n"]:
        """Which words are valid inputs. The others are never drawn, answered or counted."""
        return torch.ones(len(words), dtype=torch.bool)

    @property
    def prefix(self) -> tuple[str, ...]:
        return ("BOS",)

    @property
    def suffix(self) -> tuple[str, ...]:
        return ("ANS",)

    @property
    def layout(self) -> Layout:
        """By default `prefix`, then `length` symbols with any `separator`, then `suffix`."""
        return Layout(*self.prefix, Symbols(self.length, self.separator), *self.suffix)

    @property
    def n_positions(self) -> int:
        """Of the longest input that is sampled."""
        return self.layout.n_positions

    def takes(self, length: int) -> bool:
        """Whether a word may have this length."""
        return length in self.layout.lengths

    def frame(self, words: Int[Tensor, "n length"]) -> Int[Tensor, "n pos"]:
        """The words' tokens, before any reply."""
        return self.layout.frame(words, self.vocab)

    def label(self, tokens: Tensor) -> Data:
        """Whole inputs (BOS and the like included), with their answers.

        A reply that is left out is added. A word that is not valid gets `NO_ANSWER`.
        """
        return self.label_words(self.unframe(Data(tokens)))

    def label_words(self, words: Int[Tensor, "n longest"]) -> Data:
        """Whole inputs for words, of which the shorter ones end in `BLANK`s."""
        vocab, lengths = self.vocab, (words != BLANK).sum(1)
        if vocab.tokens[: len(vocab.symbols)] != vocab.symbols:
            raise CircuitsError(f"The symbols of {self.kind} must be the first of its tokens.")
        groups = [
            group
            for length in lengths.unique().tolist()
            for index in (lengths == length).nonzero()[:, 0].split(CHUNK)
            for group in self._label_alike(index, words[index, :length])
        ]
        tokens, answers, ends = join(groups, self._padding)
        if self.set_target and answers.ndim == 1:  # No word is valid, so there are no sets.
            answers = answers[:, None, None].repeat(1, 1, len(vocab.outputs)).to(torch.int8)
        return Data(tokens, answers, vocab, lengths=ends, target=self.set_target)

    def unframe(self, data: Data) -> Int[Tensor, "n longest"]:
        """The words of whole inputs, the shorter ones ending in `BLANK`s."""
        layout, tokens = self.layout, data.tokens.masked_fill(~data.unpadded, self._padding)
        # `takes` may allow lengths that are never sampled.
        lengths = [n for n in range(tokens.shape[1], -1, -1) if self.takes(n)]
        words = tokens.new_full((len(tokens), max(lengths, default=0)), BLANK)
        left = torch.arange(len(tokens), device=tokens.device)
        for length in lengths:
            end = len(layout.template(length))
            if end > tokens.shape[1]:
                continue
            rows = tokens.index_select(0, left)
            found = rows[:, layout.places(length)]
            fits = self._fits(found, rows, data.last[left] + 1)
            words[left[fits], :length], left = found[fits], left[~fits]
            if not len(left):
                return words[:, : int((words != BLANK).sum(1).max())]
        raise CircuitsError(f"An input of {self.kind} has the form {layout}.")

    @property
    def _padding(self) -> int:
        """A token that is no symbol, if there is one."""
        return len(self.vocab.symbols) % len(self.vocab.tokens)

    def _fits(
        self, words: Int[Tensor, "n length"], tokens: Int[Tensor, "n pos"], ends: Int[Tensor, " n"]
    ) -> Bool[Tensor, " n"]:
        """Which rows hold their word in its frame, perhaps its reply, and then only padding."""
        size, framed = len(self.vocab.symbols), self.frame(words)
        if framed.shape[1] > tokens.shape[1] or words.is_floating_point():
            return torch.zeros_like(ends, dtype=torch.bool)
        head, tail = tokens[:, : framed.shape[1]], tokens[:, framed.shape[1] :]
        fits = ((words >= 0) & (words < size)).all(1) & (head == framed).all(1)
        fits &= ends >= framed.shape[1]
        bare = ends == framed.shape[1]
        if self._padding == size and len(self.layout.lengths) > 1:
            bare |= (tail == self._padding).all(1)
        replying = (fits & ~bare).nonzero()[:, 0]
        fits &= bare
        if self.layout.reply and len(replying):
            for group in self._label_alike(replying, words[replying]):
                if (width := group.tokens.shape[1]) <= tokens.shape[1]:
                    same = (tokens[group.index, :width] == group.tokens).all(1)
                    fits[group.index] = same & (tokens[group.index, width:] == self._padding).all(1)
        return fits

    def _label_alike(
        self, index: Int[Tensor, " n"], words: Int[Tensor, "n length"]
    ) -> Iterator[LengthGroup]:
        valid = checks.admitted(self, words)
        if not valid.all():
            yield LengthGroup(index[~valid], self.frame(words[~valid]), None)
            index, words = index[valid], words[valid]
            if not len(words):
                return
        layout, tokens, answers = self.layout, self.frame(words), self._checked_answer(words)
        if layout.reply:
            yield from replies(LengthGroup(index, tokens, answers), self.vocab)
        elif (start := layout.first_answer(words.shape[1])) is not None:
            yield LengthGroup(index, tokens, from_position(answers, start))
        else:
            yield LengthGroup(index, tokens, answers)

    def _checked_answer(self, words: Tensor) -> Tensor:
        return checks.answers(self, words)

    def _symbol_ids(self, text: Names) -> list[int]:
        ids = self.vocab.ids(text)
        if special := [self.vocab.tokens[i] for i in ids if i >= len(self.vocab.symbols)]:
            raise CircuitsError(f"{special[0]} is not a symbol: it is added for you, or an answer.")
        return ids
