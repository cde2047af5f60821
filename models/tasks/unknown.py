"""What stands in for the task of a model that came without one."""

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

from torch import Tensor

from circuits.data import NO_ANSWER, Data
from circuits.data.convert import Array
from circuits.data.encoder import TextEncoder
from circuits.data.examples import TokenExample, stack
from circuits.data.vocab import Names, Vocab
from circuits.errors import CircuitsError
from models.tasks.base import Task
from models.tasks.layout import Layout


class UnknownTask(Task):
    """It has names, and reads whole inputs. It can neither draw inputs nor answer them.

    `pad_id` is the token that the model's configuration declares as padding.
    """

    kind: ClassVar[str] = "unknown"

    def __init__(
        self,
        vocab: Vocab,
        n_positions: int,
        tokenizer: Any = None,
        prepend_bos: bool = True,
        pad_id: int | None = None,
    ) -> None:
        self._vocab, self._n_positions, self.tokenizer = vocab, n_positions, tokenizer
        self._prepend_bos, self.pad_id = prepend_bos, pad_id

    def __repr__(self) -> str:
        return f"UnknownTask({self.vocab})"

    @property
    def vocab(self) -> Vocab:
        return self._vocab

    @property
    def n_positions(self) -> int:
        return self._n_positions

    @property
    def record(self) -> dict[str, Any]:
        """What a report says of this task."""
        return {"kind": self.kind}

    def refuse(self) -> NoReturn:
        """For whatever needs inputs, or their answers."""
        raise CircuitsError(
            "This model came without a task, so there are no inputs to run it on. Give a file of "
            "them: --data FILE, or models.load(source, data=FILE)."
        )

    @property
    def layout(self) -> Layout:
        self.refuse()

    def answer(self, words: Tensor) -> Tensor:
        self.refuse()

    def label(self, tokens: Array) -> Data:
        self.refuse()

    def sample(
        self, n: int, seed: int = 0, distribution: str | None = None, symbols: Names | None = None
    ) -> Data:
        self.refuse()

    def encode(self, text: str) -> list[int]:
        """The ids of a text. Without a tokenizer, every token is typed, BOS too."""
        return self._example(text).tokens

    def parse(self, *texts: str) -> Data:
        """Whole inputs, with no answers."""
        if not texts or not all(texts):
            raise CircuitsError("Give at least one input, and none that is empty.")
        return Data(**stack([self._example(text) for text in texts], self.vocab))

    def _example(self, text: str) -> TokenExample:
        if self.tokenizer is not None:
            size = len(self.vocab.tokens)
            return TextEncoder(self.tokenizer, size, self._prepend_bos).encode(text)
        if not (ids := self.vocab.ids(text)):
            raise CircuitsError(f"The input {text!r:.40} has no tokens.")
        return TokenExample(ids, len(ids) - 1)

    def is_one_input(self, arguments: Sequence[str]) -> bool:
        return self.tokenizer is None and all(len(self.encode(each)) == 1 for each in arguments)

    def decode(self, answer: Tensor) -> Any:
        """One input's answer as JSON; if there is one for each position, a list of those given."""
        sets = self.set_target is not None
        if answer.ndim > sets:
            return [name for each in answer if (name := self.decode(each)) is not None]
        return None if (answer.long() == NO_ANSWER).all() else super().decode(answer)

    @property
    def _lists_answered(self) -> bool:
        return True
