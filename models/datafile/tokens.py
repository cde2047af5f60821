"""From a row's input field to ids. Its name and the vocabulary say what a number in it is."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import torch

from circuits.data.encoder import TextEncoder, check_size
from circuits.data.examples import TokenExample
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from models.datafile import fields
from models.datafile.cells import Bare, is_bracketed, listed, numbers_in, whole_number, words
from models.datafile.padding import real_tokens
from models.datafile.records import Record
from models.tasks import Task
from models.tasks.unknown import UnknownTask

Form = Literal["ids", "names", "text"]
"""How an input was written. Text is what a tokenizer reads."""

_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Input:
    """A row's input, and how it was written."""

    example: TokenExample
    form: Form
    text: str | None = None


@dataclass(frozen=True)
class InputReader:
    """Reads inputs in the names of a model's task."""

    task: Task
    n_ctx: int
    encoder: TextEncoder | None

    @cached_property
    def vocab(self) -> Vocab:
        return self.task.vocab

    def read(self, record: Record, field: str, meaning: str | None = None) -> Input:
        """The input in a field, which `meaning` may say to read as one of another name."""
        value, meaning = record.fields[field], meaning or field
        if isinstance(value, str):
            check_size(value)
        if isinstance(value, str) and self.encoder and meaning in fields.TEXTS:
            # A mask beside a text is that of the row's ids, whose padding the text does not have.
            return Input(self.encoder.encode(value), "text", value)

        form: Form = "ids" if meaning in fields.IDS else "names"
        if isinstance(value, str):
            value = self._entries(value, meaning)
        if not isinstance(value, list):
            raise CircuitsError(
                f"An input is a list of names or ids, or a text, not {value!r:.40}."
            )
        value = value[real_tokens(record, len(value))]
        self.check_length(len(value))
        if not value:
            raise CircuitsError("The input is empty.")
        if form == "names" and self._are_ids(value, field):
            form = "ids"
        ids = self._framed([self._id(t) if form == "ids" else self._named(t) for t in value])
        return Input(TokenExample(ids, len(ids) - 1), form)

    def check_length(self, length: int) -> None:
        if length > self.n_ctx:
            raise CircuitsError(f"The input has {length:,} tokens; the model takes {self.n_ctx:,}.")

    @cached_property
    def _numbers(self) -> dict[int, int]:
        """The id of each token that is named by a whole number."""
        named = enumerate(self.vocab.tokens)
        return {int(name): i for i, name in named if _NUMBER.fullmatch(name)}

    @cached_property
    def _numbers_are_names(self) -> bool:
        """Whether a bare number would be another token as an id. A language's few do not count."""
        return self.vocab.joiner != "" and any(n != i for n, i in self._numbers.items())

    def _entries(self, text: str, meaning: str) -> list[Any]:
        """The tokens in a cell: a list, words parted by spaces, or symbols run together."""
        names, pieces = self.vocab.token_ids, words(text)
        if meaning in fields.IDS:
            return numbers_in(text)
        are_names = all(piece in names for piece in pieces)
        may_be_spelled = "[" in names and not self.encoder and not re.search("[,'\"]", text)
        if is_bracketed(text) and not (are_names or may_be_spelled):
            return listed(text)
        if meaning not in fields.TEXTS:
            # One run of digits spells several tokens, but numbers that stand apart are one each.
            are_numbers = " " not in names and all(piece.isdecimal() for piece in pieces)
            if self.encoder or (are_numbers and (len(pieces) > 1 or not self._numbers)):
                return pieces
        return self.vocab.split(text)

    def _are_ids(self, entries: list[Any], field: str) -> bool:
        if any(isinstance(entry, float) for entry in entries):
            raise CircuitsError(f"{field} holds decimal numbers. Write each name in quotes.")
        numbers = [number for entry in entries if (number := whole_number(entry)) is not None]
        if not numbers or (self._numbers_are_names and isinstance(entries[0], Bare)):
            return False
        if any(isinstance(entry, Bare) for entry in entries) and len(numbers) < len(entries):
            return False
        if all(n in self._numbers for n in numbers):
            if (n := next((n for n in numbers if self._numbers[n] != n), None)) is None:
                return False
            raise CircuitsError(
                f"The number {n} in {field} may be the token {str(n)!r}, or an id. Write names in "
                f"quotes, or rename the field to {_for_ids(field)}."
            )
        if len(numbers) < len(entries) and self._numbers_are_names:
            raise CircuitsError(f"{field} mixes names and numbers. Write each name in quotes.")
        return len(numbers) == len(entries)

    def _id(self, token: object) -> int:
        number, size = whole_number(token), len(self.vocab.tokens)
        if type(token) is str and token.isdecimal():
            number = whole_number(Bare(token))
        if number is None and isinstance(token, str):
            raise CircuitsError(f"{token!r:.40} is not an id. Give names as `tokens`.")
        if number is None or not 0 <= number < size:
            given = token if number is None else number
            raise CircuitsError(
                f"A token is a name, or an id from 0 to {size - 1}, not {given!r:.40}."
            )
        return number

    def _named(self, token: object) -> int:
        if not isinstance(token, str):
            return self._id(token)
        if token in self.vocab.token_ids:
            return self.vocab.token_ids[token]
        if (number := whole_number(token)) is not None and number in self._numbers:
            return self._numbers[number]
        if token.isdecimal():
            raise CircuitsError(
                f"{token!r:.40} is not the name of one token. If the numbers are ids, name the "
                "field ids (for pairs, clean_ids and corrupt_ids)."
            )
        if len(ids := self.vocab.ids(str(token))) != 1:
            raise CircuitsError(f"{token!r:.40} is not the name of one token.")
        return ids[0]

    def _framed(self, ids: list[int]) -> list[int]:
        """A row of symbols alone gets the special tokens of the model's task."""
        task = self.task
        if isinstance(task, UnknownTask) or max(ids) >= len(self.vocab.symbols):
            return ids
        if not task.takes(len(ids)):
            raise CircuitsError(f"{len(ids)} symbols do not fit the model's inputs, {task.layout}.")
        return task.frame(torch.tensor([ids]))[0].tolist()


def _for_ids(field: str) -> str:
    return "ids" if field in fields.INPUTS else f"{field}_ids"
