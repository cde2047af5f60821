"""A file of pairs: each row has a `clean` and a `corrupt` input, and may have answers."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from circuits.errors import CircuitsError
from circuits.files import PathLike
from circuits.model import Model
from circuits.pairs import Pairs
from circuits.pairs.checking import BadPair, several_tokens
from circuits.progress import notice
from models.datafile.examples import INPUT_FIELDS, Answer, Decoder, Example
from models.datafile.reading import cells_are_ids, check_options, padded_inputs, read_task, task_of
from models.datafile.records import Record, read_records
from models.tasks import Task

_INPUTS = ("clean", "corrupt")
_FIELDS = (*_INPUTS, "right", "wrong", "right_id", "wrong_id", "answers")
_SYNONYMS = {  # as other tools call them
    "corrupted": "corrupt",
    **dict.fromkeys(("answer", "correct", "right_answer", "correct_answer"), "right"),
    **dict.fromkeys(("incorrect", "wrong_answer", "incorrect_answer"), "wrong"),
    "correct_idx": "right_id",
    "incorrect_idx": "wrong_id",
}


def read_pairs(
    path: PathLike,
    model: Model,
    task: Task,
    seed: int = 0,
    answers_at: str | None = None,
    sets: str | None = None,
) -> Pairs:
    """A JSON Lines or CSV file's pairs, in the names of the `task` that came with the model.

    In a file of plain inputs, each is paired with a random other one of its length. `answers_at`
    and `sets` are as in `read_task`.

    >>> _ = Path("pairs.csv").write_text("clean,corrupt\\naaaaabbbbb,aaaaaaaaaa\\n")
    >>> read_pairs("pairs.csv", model, task).corrupt.texts()
    ['aaaaaaaaaa']
    """
    check_options(task, answers_at, sets)
    path = Path(path).expanduser()
    records = [_renamed(each) for each in read_records(path, (*_INPUTS, *INPUT_FIELDS))]
    if not any(name in record.fields for record in records for name in _INPUTS):
        return Pairs.resampled(model, read_task(path, model, task, answers_at, sets).rows, seed)
    named = {name for record in records for name in record.fields}
    if unread := sorted(named - {*_FIELDS, *_SYNONYMS, ""}):
        notice(f"{path}: {', '.join(unread):.200} is not read. Pairs have {', '.join(_FIELDS)}.")

    rows = _Rows(records, model, task)
    clean, corrupt, wrong = [], [], []
    for record in records:
        with record.blamed():
            rows.check_complete(record)
            clean.append(rows.clean(record))
            corrupt.append(rows.input(record, "corrupt"))
            wrong += [rows.wrong(record)] if "wrong" in rows.given else []

    if "right" in rows.given and not sets and task.set_target is None:
        sets = (
            "any" if any(isinstance(a, frozenset) for e in clean for a in e.answers or ()) else None
        )
    ours = task_of(records, clean, model, task, answers_at, sets)
    places = {record.line: place for place, record in enumerate(records)}
    kept = [places[line] for line in ours.lines]  # Rows whose answers are all empty are left out.
    theirs = padded_inputs([corrupt[place] for place in kept], task, path)
    try:
        return Pairs.of(model, ours.rows, theirs, wrong=torch.tensor(wrong) if wrong else None)
    except BadPair as error:
        with records[kept[error.row]].blamed():
            raise CircuitsError(error.cause) from None


def _renamed(record: Record) -> Record:
    synonyms = {_SYNONYMS[key]: value for key, value in record.fields.items() if key in _SYNONYMS}
    return replace(record, fields=synonyms | dict(record.fields))


def _has(record: Record, name: str) -> bool:
    return any(record.fields.get(key) not in (None, "") for key in (name, f"{name}_id"))


class _Rows:
    """Reads each part of a row as a file of plain inputs would have it."""

    def __init__(self, records: list[Record], model: Model, task: Task) -> None:
        self.field = "text" if getattr(task, "tokenizer", None) else "tokens"
        sides = [self._side(record, name) for record in records for name in _INPUTS]
        are_ids = self.field == "tokens" and cells_are_ids(sides, task)
        self.decoder, self.outputs = Decoder(task, model.cfg.n_ctx, are_ids), task.vocab.outputs
        answers = ("right", "wrong", "answers")
        self.given = [name for name in answers if any(_has(record, name) for record in records)]
        if self.given not in ([], ["right"], ["right", "wrong"], ["answers"]):
            raise CircuitsError(
                f"{records[0].path} has {' and '.join(self.given)}. Give right, right and wrong, "
                "or answers for each position."
            )

    def check_complete(self, record: Record) -> None:
        if missing := [name for name in (*_INPUTS, *self.given) if not _has(record, name)]:
            raise CircuitsError(f"There is no {missing[0]}. Each row needs the same fields.")

    def input(self, record: Record, name: str, **answers: Any) -> Example:
        return self.decoder.example(self._side(record, name, answers))

    def clean(self, record: Record) -> Example:
        if "answers" in self.given:
            return self.input(record, "clean", answers=record.fields["answers"])
        example = self.input(record, "clean")
        if not self.given:
            return example
        before: list[Answer] = [None] * (len(example.tokens) - 1)
        return replace(example, answers=[*before, self._answer(record, "right")])

    def wrong(self, record: Record) -> int:
        answers = self._answer(record, "right"), self._answer(record, "wrong")
        if not isinstance(answers[1], int) or not isinstance(answers[0], int):
            raise CircuitsError(
                "A logit difference needs one right and one wrong token. For a set of right "
                "answers, leave the wrong one out."
            )
        return answers[1]

    def _side(self, record: Record, name: str, more: Mapping[str, Any] | None = None) -> Record:
        return replace(record, fields={self.field: record.fields.get(name, ""), **(more or {})})

    def _answer(self, record: Record, name: str) -> Answer:
        if (given := record.fields.get(f"{name}_id")) not in (None, ""):
            if not (text := str(given).strip()).isdecimal() or int(text) >= len(self.outputs):
                raise CircuitsError(
                    f"{given!r:.40} is not an id from 0 to {len(self.outputs) - 1}."
                )
            return int(text)
        given = record.fields[name]
        is_text = self.field == "text" and isinstance(record.fields["clean"], str)
        if is_text and any(
            type(each) is int for each in (given if type(given) is list else [given])
        ):
            raise CircuitsError(
                f"The answer {given!r:.40} may be a text or an id. Put a text in quotes, and give "
                f"an id as {name}_id."
            )
        answers = self.input(record, "clean", answer=given).answers or ()
        if len(reply := [each for each in answers if each is not None]) != 1:
            raise CircuitsError(several_tokens(given, len(reply)))
        return reply[0]
