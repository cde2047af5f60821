"""From a file's row to an input's ids and its answers."""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from circuits.data.text import reply_ids
from circuits.errors import CircuitsError
from models.datafile.records import Record
from models.tasks import Task
from models.tasks.unknown import UnknownTask

INPUT_FIELDS = ("tokens", "ids", "input_ids", "text", "prompt", "input")
ANSWER_FIELDS = ("answers", "answer")
_ID_FIELDS, _TEXT_FIELDS = ("ids", "input_ids"), ("text", "prompt", "input")
_NOTHING = ("-", "_", "null", "None")  # in a cell of answers

Answer = int | frozenset[int] | None


@dataclass(frozen=True)
class Example:
    """An input with an entry for each position, or None if the row has no field for answers."""

    tokens: list[int]
    answers: list[Answer] | None
    is_text: bool


@dataclass(frozen=True)
class Decoder:
    """Reads rows in the names of a model's task. `cells_are_ids` overrules a CSV's `tokens`."""

    task: Task
    n_ctx: int
    cells_are_ids: bool = False

    def example(self, record: Record) -> Example:
        """The input and the answers of one row."""
        field = next((f for f in INPUT_FIELDS if record.fields.get(f) not in (None, "")), None)
        if field is None:
            raise CircuitsError(f"There is no input. Give one of: {', '.join(INPUT_FIELDS)}.")
        value = record.fields[field]
        if not record.typed and field not in _TEXT_FIELDS:
            value = _listed(value)
        by_id = field in _ID_FIELDS or (field == "tokens" and self.cells_are_ids)
        if isinstance(value, str) and (by_id or (field == "tokens" and self._tokenizer)):
            value = (value.replace(",", " ") if by_id else value).split()
        if by_id and isinstance(value, list):
            value = [_integer(each) for each in value]
        tokens = self._tokens(value)
        by_id = isinstance(value, list) and all(type(each) is int for each in value)
        text = value if isinstance(value, str) and self._tokenizer else None

        answers = None
        if key := next((f for f in ANSWER_FIELDS if f in record.fields), None):
            given = record.fields[key]
            if not record.typed:
                given = self._cell(given, key == "answers" and text is None, by_id)
            if key == "answers" and isinstance(given, list):
                answers = self._by_position(given, tokens, by_id)
            else:
                reply = self._reply(given, text, by_id)
                answers = [None] * (len(tokens) - 1) + reply
                tokens = tokens + [self._read_back(each) for each in reply[:-1]]
        if len(tokens) > self.n_ctx:
            raise CircuitsError(
                f"The input has {len(tokens):,} tokens; the model takes {self.n_ctx:,}."
            )
        return Example(tokens, answers, text is not None)

    @cached_property
    def _tokenizer(self) -> Any:
        return getattr(self.task, "tokenizer", None)

    @cached_property
    def _token_ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.task.vocab.tokens)}

    @cached_property
    def _output_ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.task.vocab.outputs)}

    @cached_property
    def _by_value(self) -> dict[float | None, int]:
        return {value: i for i, value in enumerate(self.task.vocab.values)}

    def _tokens(self, value: object) -> list[int]:
        task = self.task
        if isinstance(value, list):
            ids = [self._token(each) for each in value]
        elif isinstance(value, str):
            ids = task.encode(value) if isinstance(task, UnknownTask) else task.vocab.ids(value)
        else:
            raise CircuitsError(
                f"An input is a list of names or ids, or a text, not {value!r:.40}."
            )
        if not ids:
            raise CircuitsError("The input is empty.")
        if isinstance(task, UnknownTask) or max(ids) >= len(task.vocab.symbols):
            return ids
        if not task.takes(len(ids)):
            raise CircuitsError(f"{len(ids)} symbols do not fit the model's inputs, {task.layout}.")
        return task.frame(torch.tensor([ids]))[0].tolist()

    def _token(self, token: object) -> int:
        size = len(self._token_ids)
        if type(token) is int and 0 <= token < size:
            return token
        if not isinstance(token, str):
            raise CircuitsError(
                f"A token is a name, or an id from 0 to {size - 1}, not {token!r:.40}."
            )
        if token in self._token_ids:
            return self._token_ids[token]
        if len(ids := self.task.vocab.ids(token)) != 1:
            raise CircuitsError(f"{token!r:.40} is not the name of one token.")
        return ids[0]

    def _cell(self, cell: str, by_position: bool, by_id: bool) -> Any:
        """A CSV cell of answers, as JSON would have it."""
        if not cell.strip():
            return None
        if cell in self._output_ids and not by_id:
            return cell
        if isinstance(listed := _listed(cell), list):
            return listed
        if self._tokenizer and not by_position and not by_id:
            return cell
        entries = [self._entry(each, by_id) for each in cell.split()]
        if len(entries) == 1:
            return entries[0]
        return entries if by_position else cell

    def _entry(self, entry: str, by_id: bool) -> Any:
        if entry in self._output_ids and not by_id:
            return entry
        if entry in _NOTHING:
            return None
        return int(entry) if entry.isdecimal() else entry

    def _by_position(self, given: list[Any], tokens: list[int], by_id: bool) -> list[Answer]:
        if len(given) != len(tokens):
            raise CircuitsError(
                f"There are {len(given)} answers for {len(tokens)} tokens. Give one for each "
                "position, with null where none is scored, or one for the input as `answer`."
            )
        return [self._answer(each, by_id) for each in given]

    def _reply(self, given: object, text: str | None, by_id: bool) -> list[Answer]:
        """An input's one answer, which may be a text of several tokens."""
        if text is not None and isinstance(given, str):
            return list(reply_ids(self._tokenizer, text, given))
        if isinstance(given, str) and given not in self._output_ids and given.split():
            return [self._answer(each, by_id) for each in given.split()]
        return [self._answer(given, by_id)]

    def _read_back(self, answer: Answer) -> int:
        assert isinstance(answer, int)
        return self._token(self.task.vocab.outputs[answer])

    def _answer(self, given: object, by_id: bool) -> Answer:
        if isinstance(given, list):
            return frozenset(self._output(each, by_id) for each in given)
        return None if given is None else self._output(given, by_id)

    def _output(self, given: object, by_id: bool) -> int:
        vocab = self.task.vocab
        if isinstance(given, str):
            return vocab.output_id(given)
        if type(given) is int:
            is_id, valued = 0 <= given < len(vocab.outputs), self._by_value.get(given, given)
            if valued != given and not (by_id and is_id):
                if is_id and vocab.values[given] is not None:
                    raise CircuitsError(
                        f"The answer {given} may be the output {vocab.outputs[valued]!r}, or the "
                        f"id of {vocab.outputs[given]!r}. Write the name, in quotes."
                    )
                return valued
            if is_id:
                return given
        raise CircuitsError(
            f"An answer is a name, an id from 0 to {len(vocab.outputs) - 1}, a list of those, or "
            f"null, not {given!r:.40}."
        )


def _listed(cell: str) -> Any:
    """The list in a cell, as JSON or as Python prints it; or else the cell."""
    if not cell.lstrip().startswith("["):
        return cell
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return read(cell.strip())
    return cell


def _integer(token: object) -> object:
    if isinstance(token, str) and not token.isdecimal():
        raise CircuitsError(f"{token!r:.40} is not an id. Give names as `tokens`.")
    return int(token) if isinstance(token, str) else token
