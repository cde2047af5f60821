"""What parses: from typed text to inputs, and from answers back to names."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Shaped
from torch import Tensor

from circuits.data import NO_ANSWER, Data
from circuits.engine.result import Result
from circuits.errors import CircuitsError
from circuits.verify.words import padded
from models.tasks import checks
from models.tasks.labelling import Labeller
from models.tasks.layout import span


class Parser(Labeller):
    """Reads words as people type them, and names answers."""

    def parse(self, *texts: str) -> Data:
        """Inputs typed as `abca…`, `a b c a …` or `A,B,C,A,…`. Separators may be left out."""
        words = [self._word(text) for text in texts]
        if not words:
            raise CircuitsError("Give at least one input.")
        if len({len(word) for word in words}) > 1:
            return self.label_words(padded(words))
        return self.label(self.frame(padded(words)))

    def is_one_input(self, arguments: Sequence[str]) -> bool:
        """Whether a command's arguments are one input, typed with spaces and no quotes."""
        return not self.takes(1) and all(len(self.vocab.split(each)) == 1 for each in arguments)

    def decode(self, answer: Tensor) -> Any:
        """One input's answer as JSON: a name or a set's list of names, or a list of those.

        That list has the answered positions or, in a layout of one plain length, the word's.
        """
        sets = self.set_target is not None
        if sets and answer.shape[:-1] == (1,):  # `Data.answers` keeps one set as [1, output].
            answer = answer[0]
        if answer.ndim > sets:
            return [self.decode(each) for each in answer[self._decoded_positions(answer)]]
        if (answer.long() == NO_ANSWER).all():
            return None
        if sets:
            return [self.vocab.outputs[i] for i in answer.nonzero()[:, 0].tolist()]
        return self.vocab.outputs[int(answer)]

    def decode_result(self, result: Result, row: int = 0) -> tuple[Any, Any]:
        """What the model says on one input, and what is true."""
        said, true = result.predicted[row], result.data.truth[row]
        if said.ndim < true.ndim:  # Any one output of a set will do.
            said = result.data.target.as_answers(result.logits[row])
        if self._lists_answered:
            said = said.to(true).masked_fill(true == NO_ANSWER, NO_ANSWER)
        return self.decode(said), self.decode(true)

    @property
    def _lists_answered(self) -> bool:
        layout = self.layout
        return bool(layout.reply or layout.answers_from or len(layout.lengths) > 1)

    def _decoded_positions(self, answer: Shaped[Tensor, "pos ..."]) -> list[int]:
        layout, width = self.layout, len(answer)
        answered = (answer.long() != NO_ANSWER).reshape(width, -1).any(1)
        if self._lists_answered and not answered.all():
            return answered.nonzero()[:, 0].tolist()
        fitting = [n for n in layout.lengths if len(layout.template(n)) <= width]
        if layout.reply and len(fitting) > 1:
            raise CircuitsError("Predictions do not show where a reply starts. Use decode_result.")
        length = max(fitting, default=layout.lengths[0])
        if (start := layout.first_answer(length)) is not None:
            return list(range(start, width))
        return [place for place in layout.places(length) if place < width]

    def _word(self, text: str) -> list[int]:
        names = self.vocab.split(text)
        symbols = [name for name in names if name in self.vocab.symbols]
        # Tokens between the symbols may be typed, where they belong.
        word = self._symbol_ids(symbols if self._separated(names, len(symbols)) else names)
        if not self.takes(len(word)):
            lengths = self.layout.lengths
            allowed = span(lengths) if len(lengths) > 1 else f"exactly {lengths[0]}"
            raise CircuitsError(
                f"{text[:60]!r} has {len(word)} symbols; this task takes {allowed}."
            )
        if not checks.admitted(self, torch.tensor([word], dtype=torch.long)).all():
            raise CircuitsError(f"{text[:60]!r} is not valid: {self.kind} does not admit it.")
        return word

    def _separated(self, names: list[str], length: int) -> bool:
        if length == 0 or not self.takes(length):
            return False
        places = self.layout.places(length)
        typed = [None if name in self.vocab.symbols else name for name in names]
        return typed == self.layout.template(length)[places[0] : places[-1] + 1]
