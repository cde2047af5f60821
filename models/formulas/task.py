"""The task of a compiled model: its program, read by the interpreter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from circuits.data import NO_ANSWER, Data
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from models.formulas.expression import ordered
from models.formulas.interpreter import evaluate
from models.formulas.parser import parse, parse_expression
from models.formulas.program import Program
from models.formulas.syntax import FALSE, Formula
from models.settings import require_range
from models.tasks.base import Task

MAX_LENGTH, MAX_SYMBOLS = 8192, 1000
_SAMPLED_LENGTH = 12


def split_alphabet(alphabet: str | Sequence[str]) -> tuple[str, ...]:
    """`ab` is two symbols; so are `a,b` and `open close`."""
    if isinstance(alphabet, str) and len(words := re.findall(r"[^,\s]+", alphabet)) > 1:
        return tuple(words)
    return tuple(alphabet)


@dataclass(frozen=True)
class Language(Task):
    """`BOS` and a word of any length up to `max_length`; samples have 12 symbols.

    Every position is answered by whether its prefix is accepted, BOS for the empty word. With
    `next_token`, the answer is the first of EOS and the symbols that may come next.
    """

    kind: ClassVar[str] = "language"

    program: str
    alphabet: tuple[str, ...]
    max_length: int
    next_token: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_range(1, MAX_LENGTH, max_length=self.max_length)
        require_range(1, MAX_SYMBOLS, **{"the alphabet's size": len(self.alphabet)})
        if bad := [s for s in self.alphabet if s in ("", "BOS", "EOS") or not isinstance(s, str)]:
            raise CircuitsError(f"{bad[0]!r} cannot be a symbol.")
        object.__setattr__(self, "length", min(self.max_length, _SAMPLED_LENGTH))
        nodes = ordered([*self.parsed.nodes, *self.formulas])
        used = [node.value for node in nodes if node.op == "symbol"]
        used += [name for name in self.next_token if name != "EOS"]
        if strays := [name for name in used if name not in self.vocab.symbols]:
            raise CircuitsError(
                f"The program uses the symbol {strays[0]!r}, which is not in the alphabet "
                f"({' '.join(self.alphabet)})."
            )

    @cached_property
    def parsed(self) -> Program:
        return parse(self.program)

    @cached_property
    def formulas(self) -> list[Formula]:
        """The deciding formula, or one for each output; an output that is not named is barred."""
        if not self.next_token:
            return [self.parsed.formula]
        names = self.parsed.definitions
        given = {k: Program(parse_expression(v, names)).formula for k, v in self.next_token.items()}
        return [given.get(name, FALSE) for name in self.vocab.outputs]

    @cached_property
    def vocab(self) -> Vocab:
        outputs = ("EOS", *self.alphabet) if self.next_token else ("false", "true")
        return Vocab((*self.alphabet, "BOS"), self.alphabet, outputs, any_case=False)

    @property
    def suffix(self) -> tuple[str, ...]:
        return ()

    def answer(self, words: Int[Tensor, "n length"]) -> Int[Tensor, "n pos"]:
        rows = []
        for word in words.tolist():
            values = evaluate(self.formulas, [self.alphabet[i] for i in word])
            rows.append([values[formula] for formula in self.formulas])
        holds = torch.tensor(rows).long()
        if not self.next_token:
            return holds[:, 0]
        return holds.argmax(1).masked_fill(holds.sum(1) == 0, NO_ANSWER)

    def takes(self, length: int) -> bool:
        return length <= self.max_length

    def parse(self, *texts: str) -> Data:
        """Words of different lengths are padded on the right."""
        words = [torch.tensor([self._symbol_ids(text)], dtype=torch.long) for text in texts]
        if not words:
            raise CircuitsError("Give at least one input.")
        lengths = torch.tensor([word.shape[1] for word in words])
        if not self.takes(longest := int(lengths.max())):
            raise CircuitsError(
                f"A word has {longest:,} symbols; the declared maximum is {self.max_length:,}."
            )
        tokens = pad_sequence([self.frame(word)[0] for word in words], batch_first=True)
        answers = pad_sequence([self.answer(word)[0] for word in words], True, NO_ANSWER)
        return Data(tokens, answers, self.vocab, None if lengths.min() == longest else lengths)

    def decode(self, answer: Tensor) -> Any:
        if self.next_token:
            return self.vocab.outputs[int(answer[-1])] if answer[-1] >= 0 else None
        if answer[-1] < 0:
            raise CircuitsError("This row is padded. Cut it at its last position first.")
        return bool(answer[-1])
