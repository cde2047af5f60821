"""A file of pairs: each row has a `clean` and a `corrupt` input, and may have two answers."""

from dataclasses import replace
from pathlib import Path

import torch

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.files import PathLike
from circuits.model import Model
from circuits.pairs import BadPair, Pairs, several_tokens
from models.datafile.examples import INPUT_FIELDS, Decoder, Example
from models.datafile.reading import cells_are_ids, padded_inputs, read_task
from models.datafile.records import Record, read_records
from models.tasks import Task
from models.tasks.numeric import NumericTask

_INPUTS, _ANSWERS = ("clean", "corrupt"), ("right", "wrong")
# As other tools call them.
_SYNONYMS = {"corrupted": "corrupt", "correct": "right", "answer": "right", "incorrect": "wrong"}


def read_pairs(path: PathLike, model: Model, task: Task, seed: int = 0) -> Pairs:
    """A JSON Lines or CSV file's pairs, in the names of the `task` that came with the model.

    In a file of plain inputs, each is paired with a random other one of its length.

    >>> _ = Path("pairs.csv").write_text("clean,corrupt\\naaaaabbbbb,aaaaaaaaaa\\n")
    >>> read_pairs("pairs.csv", model, task).corrupt.texts()
    ['aaaaaaaaaa']
    """
    if isinstance(task, NumericTask):
        raise CircuitsError("Pairs hold tokens, and this model reads real numbers.")
    path = Path(path).expanduser()
    records = [_renamed(each) for each in read_records(path, (*_INPUTS, *INPUT_FIELDS))]
    if not any(name in record.fields for record in records for name in _INPUTS):
        return Pairs.resampled(model, read_task(path, model, task).rows, seed)

    field = "text" if getattr(task, "tokenizer", None) else "tokens"
    sides = [_as_input(record, name, field) for record in records for name in _INPUTS]
    decoder = Decoder(task, model.cfg.n_ctx, field == "tokens" and cells_are_ids(sides, task))
    given = [name for name in _ANSWERS if any(_has(record, name) for record in records)]
    if given == ["wrong"]:
        raise CircuitsError(f"{path} has wrong answers, but no right ones.")

    inputs: dict[str, list[Example]] = {name: [] for name in _INPUTS}
    answers: dict[str, list[int]] = {name: [] for name in given}
    for record in records:
        with record.blamed():
            if missing := [name for name in (*_INPUTS, *given) if not _has(record, name)]:
                raise CircuitsError(f"There is no {missing[0]}. Each row needs the same fields.")
            for name in _INPUTS:
                inputs[name].append(decoder.example(_as_input(record, name, field)))
            for name in given:
                answers[name].append(_answer(decoder, record, name, field))

    def data(name: str) -> Data:
        return replace(padded_inputs(inputs[name], task, path), subset=(f"from {path.name}",))

    right, wrong = (torch.tensor(answers[name]) if name in given else None for name in _ANSWERS)
    try:
        return Pairs.of(model, data("clean"), data("corrupt"), right, wrong)
    except BadPair as error:
        with records[error.row].blamed():
            raise CircuitsError(error.cause) from None


def _renamed(record: Record) -> Record:
    synonyms = {_SYNONYMS[key]: value for key, value in record.fields.items() if key in _SYNONYMS}
    return replace(record, fields=synonyms | dict(record.fields))


def _has(record: Record, name: str) -> bool:
    return record.fields.get(name) not in (None, "")


def _as_input(record: Record, name: str, field: str) -> Record:
    return replace(record, fields={field: record.fields.get(name, "")})


def _answer(decoder: Decoder, record: Record, name: str, field: str) -> int:
    given, clean = record.fields[name], _as_input(record, "clean", field)
    example = decoder.example(replace(clean, fields={**clean.fields, "answer": given}))
    reply = [each for each in example.answers or () if each is not None]
    if len(reply) > 1:
        raise CircuitsError(several_tokens(given, len(reply)))
    if not reply or not isinstance(reply[0], int):
        raise CircuitsError(f"The {name} answer must be one token, not {given!r:.40}.")
    return reply[0]
