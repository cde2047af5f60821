"""A file of pairs: each row has a `clean` and a `corrupt` input, and may have answers."""

import re
from collections.abc import Collection, Mapping

import torch

from circuits.data import Data
from circuits.data.examples import TokenExample, has_sets, stack
from circuits.errors import CircuitsError, blaming
from circuits.files import PathLike, as_path
from circuits.model import Model
from circuits.pairs import Pairs
from circuits.pairs.checking import BadPair, several_tokens
from models.datafile import fields
from models.datafile.own import Check
from models.datafile.reading import check_options, plain_rows
from models.datafile.records import Record, read_records
from models.datafile.rows import RowReader
from models.datafile.summary import report, shown
from models.datafile.tokens import Input
from models.tasks import Task


def _spellings(*sides: str) -> dict[str, str | None]:
    """The names of a side's field, each with the input field that it is read as."""
    longer = {f"{side}_{field}": field for side in sides for field in fields.INPUTS}
    longer |= {f"{field}_{side}": field for side in sides for field in fields.INPUTS}
    return {**dict.fromkeys(sides), **longer}


def _with_ids(*names: str) -> dict[str, str | None]:
    ids = [f"{name}_{suffix}" for name in names for suffix in ("id", "idx")]
    return {**dict.fromkeys(ids, "answer_id"), **dict.fromkeys(names, "answer")}


# Each part of a row, by our name and then by those of other tools.
_CLEAN, _CORRUPT = _spellings("clean"), _spellings("corrupt", "corrupted", "counterfactual")
_RIGHT = _with_ids("right", "answer", "correct", "right_answer", "correct_answer")
_WRONG = _with_ids("wrong", "incorrect", "wrong_answer", "incorrect_answer")
_PARTS: dict[str, Mapping[str, str | None]] = {
    "clean": {**_CLEAN, **{field: field for field in fields.INPUTS}},
    "corrupt": _CORRUPT,
    "right": _RIGHT,
    "wrong": _WRONG,
    "answers": {field: field for field in fields.BY_POSITION},
}
_LIKE_A_TWIN = re.compile(
    r"corrupt|counterfact|contrast|twin|patch|perturb|noised|flipped|swapped|foil"
    r"|^(\w+_(prompt|text|input)|(prompt|text|input|tokens|ids)_?(2|b|alt|other))$"
)


def read_pairs(
    path: PathLike,
    model: Model,
    task: Task,
    seed: int = 0,
    answers_at: str | None = None,
    sets: str | None = None,
    *,
    check: Check | None = None,
) -> Pairs:
    """A JSON Lines or CSV file's pairs, in the names of the `task` that came with the model.

    In a file of plain inputs, each is paired with a random other one of its length. `answers_at`
    and `sets` are as in `read_task`. `check` may refuse inputs that have no answers, before the
    model is run on them.

    >>> from pathlib import Path
    >>> _ = Path("pairs.csv").write_text("clean,corrupt\\naaaaabbbbb,aaaaaaaaaa\\n")
    >>> read_pairs("pairs.csv", model, task).corrupt.texts()
    ['aaaaaaaaaa']
    """
    check_options(task, answers_at, sets)
    inputs = dict.fromkeys(("clean", "corrupt", *fields.INPUTS, *_CLEAN, *_CORRUPT))
    records = read_records(as_path(path), inputs, (*fields.KNOWN, *_RIGHT, *_WRONG))
    reader = RowReader(records, model, task, check)
    if not any(name in _CLEAN or name in _CORRUPT for name in reader.names):
        if twins := [name for name in reader.names if _LIKE_A_TWIN.search(name)]:
            raise CircuitsError(
                f"{reader.path}: The field {twins[0]!r:.40} may hold each input's twin. If so, "
                "rename it to corrupt; if inputs are to be paired at random, remove it."
            )
        return Pairs.resampled(model, plain_rows(reader, answers_at, sets).rows, seed)

    with blaming(reader.path):
        parts = _parts(reader.names, wants_own=answers_at is not None)
    rows = []
    for record in records:
        with record.blamed():
            rows.append(_PairRow(reader, parts, record))
    if "right" in parts and has_sets(row.clean for row in rows) and reader.task.set_target is None:
        sets = sets or "any"
    clean = reader.task_of([row.clean for row in rows], answers_at, sets)
    rows = [row for row in rows if row.clean.scored or clean.own_answers]
    corrupt = Data(**stack([row.corrupt for row in rows], task.vocab))
    wrong = torch.tensor([row.wrong for row in rows]) if "wrong" in parts else None
    try:
        pairs = Pairs.of(model, clean.rows, corrupt, wrong=wrong)
    except BadPair as error:
        with rows[error.row].record.blamed():
            raise CircuitsError(error.cause) from None
    rival = "" if wrong is None else f", not {task.vocab.outputs[wrong[0]]!r}"
    report(reader, clean, f"{rival}; against {shown(corrupt)}")
    return pairs


def _parts(names: Collection[str], wants_own: bool) -> dict[str, dict[str, str | None]]:
    """For each part that the file has: its fields, and the field that each is read as."""
    parts = {
        part: {name: meaning for name, meaning in spellings.items() if name in names}
        for part, spellings in _PARTS.items()
    }
    if any(name in _CLEAN for name in names):
        parts["clean"] = {name: how for name, how in parts["clean"].items() if name in _CLEAN}
    if not parts["right"] and not parts["answers"]:
        parts["right"] = {name: name for name in fields.answer_fields(names, wants_own)}
    given = [part for part in ("right", "wrong", "answers") if parts[part]]
    if given not in ([], ["right"], ["right", "wrong"], ["answers"]):
        raise CircuitsError(
            f"The file has {' and '.join(given)}. Give right, right and wrong, or answers for "
            "each position."
        )
    read = {fields.MASK, *(name for part in parts.values() for name in part)}
    unread = [name for name in names if name not in read]
    fields.check_unread(unread, None if given or wants_own else "right")
    return {part: parts[part] for part in ("clean", "corrupt", *given)}


class _PairRow:
    """One row, each part of which is read as in a file of plain inputs."""

    def __init__(
        self, reader: RowReader, parts: Mapping[str, Mapping[str, str | None]], record: Record
    ) -> None:
        self.reader, self.parts, self.record = reader, parts, record
        source = self._input("clean")
        self.corrupt = reader.limited(reader.unanswered(record, self._input("corrupt")))
        if "answers" in parts:
            self.clean = self._answered("answers", source)
        elif "right" in parts:
            self.clean = self._one_token("right", source)
        else:
            self.clean = reader.unanswered(record, source)
        reader.limited(self.clean)
        self.wrong = self._one_token("wrong", source).scored[0] if "wrong" in parts else None
        if "wrong" in parts and (has_sets([self.clean]) or isinstance(self.wrong, frozenset)):
            raise CircuitsError(
                "A logit difference needs one right and one wrong token. For a set of right "
                "answers, leave the wrong one out."
            )

    def _field(self, part: str) -> tuple[str, str | None]:
        for field, meaning in self.parts[part].items():
            if self.record.has(field):
                return field, meaning
        raise CircuitsError(f"There is no {part}. Each row needs the same fields.")

    def _input(self, part: str) -> Input:
        field, meaning = self._field(part)
        usual = "text" if self.reader.has_tokenizer else "tokens"
        return self.reader.input(self.record, field, meaning or usual)

    def _answered(self, part: str, source: Input) -> TokenExample:
        field, meaning = self._field(part)
        role = None if part == "answers" else f"as the {part} answer"
        return self.reader.answered(self.record, field, source, meaning, role)

    def _one_token(self, part: str, source: Input) -> TokenExample:
        example = self._answered(part, source)
        if not example.scored:
            raise CircuitsError(f"There is no {part}. Each row needs the same fields.")
        if len(example.scored) > 1:
            given = self.record.fields[self._field(part)[0]]
            raise CircuitsError(several_tokens(given, len(example.scored)))
        return example
