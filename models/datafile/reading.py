"""Make a task of a file's rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from circuits import targets
from circuits.data import NO_ANSWER, Data
from circuits.errors import CircuitsError
from circuits.files import PathLike
from circuits.model import Model
from circuits.progress import notice
from models.datafile.examples import INPUT_FIELDS, Answer, Decoder, Example
from models.datafile.own import no_sets, own_answers
from models.datafile.records import Record, read_records
from models.tasks import Task
from models.tasks.file import FileTask
from models.tasks.numeric import NumericTask

MAX_CELLS = 2**26  # rows × the longest row; eight times as many for sets, times the outputs
_SETS = {"positive": targets.POSITIVE_SET, "likely": targets.LIKELY_SET, "any": targets.ANY_OF}


def read_task(
    path: PathLike, model: Model, task: Task, answers_at: str | None = None, sets: str | None = None
) -> FileTask:
    """A file's rows as a task, in the names of the `task` that came with the model.

    Where the file has no answers the model's own stand in, at the `"last"` or at `"every"`
    position. `sets` is how a set is judged: `"positive"`, `"likely"` or `"any"`.

    >>> _ = Path("rows.csv").write_text("text,answer\\naaaaabbbbb,#2\\n")
    >>> run(model, read_task("rows.csv", model, task).rows).accuracy
    1.0
    """
    check_options(task, answers_at, sets)
    path = Path(path).expanduser()
    records = read_records(path, INPUT_FIELDS)
    decoder, examples = Decoder(task, model.cfg.n_ctx, cells_are_ids(records, task)), []
    for record in records:
        with record.blamed():
            examples.append(decoder.example(record))
    return task_of(records, examples, model, task, answers_at, sets)


def check_options(task: Task, answers_at: str | None, sets: str | None) -> None:
    if isinstance(task, NumericTask):
        raise CircuitsError("A file of inputs holds tokens, and this model reads real numbers.")
    if answers_at not in (None, "last", "every") or sets not in (None, *_SETS):
        raise CircuitsError("answers_at is last or every, and sets is positive, likely or any.")


def task_of(
    records: list[Record],
    examples: list[Example],
    model: Model,
    task: Task,
    answers_at: str | None,
    sets: str | None,
) -> FileTask:
    path = records[0].path
    lines, is_text = [record.line for record in records], all(e.is_text for e in examples)
    target = _SETS[sets] if sets else task.set_target

    own = not any(_is_answered(each) for each in examples)
    if own:
        inputs = padded_inputs(examples, task, path)
        rows = own_answers(model, inputs, task, answers_at, is_text, target)
    else:
        if answers_at:
            raise CircuitsError(f"{path} has answers, so there is no choice of where they are.")
        examples, lines = _answered(examples, records)
        target = target or (targets.ANY_OF if is_text else targets.POSITIVE_SET)
        rows = _given_answers(padded_inputs(examples, task, path), examples, target, bool(sets))
    return FileTask(task, rows, own, path.name, lines)


def cells_are_ids(records: Sequence[Record], task: Task) -> bool:
    """Whether a CSV's tokens are all whole numbers, of which some are no token's name."""
    if records[0].typed:
        return False
    pieces = {piece for record in records for piece in record.fields.get("tokens", "").split()}
    return all(piece.isdecimal() for piece in pieces) and not pieces <= set(task.vocab.tokens)


def _is_answered(example: Example) -> bool:
    return any(answer is not None for answer in example.answers or ())


def _answered(examples: list[Example], records: list[Record]) -> tuple[list[Example], list[int]]:
    """The rows in which something is scored, and their lines."""
    kept, lines, skipped = [], [], []
    for example, record in zip(examples, records, strict=True):
        if example.answers is None:
            with record.blamed():
                raise CircuitsError("There is no answer, though other rows have one.")
        if _is_answered(example):
            kept.append(example)
            lines.append(record.line)
        else:
            skipped.append(record.line)
    if skipped:
        notice(
            f"{records[0].path}: rows whose answers are all empty are left out "
            f"({len(skipped):,}, the first on line {skipped[0]})."
        )
    return kept, lines


def padded_inputs(examples: Sequence[Example], task: Task, path: Path) -> Data:
    lengths = [len(each.tokens) for each in examples]
    width = max(lengths)
    if len(lengths) * width > MAX_CELLS:
        raise CircuitsError(
            f"{path} has {len(lengths):,} rows of up to {width:,} tokens; the limit is "
            f"{MAX_CELLS:,} rows × tokens. Give fewer rows, or leave out the longest."
        )
    tokens = torch.tensor([each.tokens + [0] * (width - len(each.tokens)) for each in examples])
    # Lengths are always given, so that a real final EOS is never taken for padding.
    return Data(tokens, vocab=task.vocab, lengths=lengths)


def _given_answers(
    inputs: Data, examples: Sequence[Example], target: targets.Target, as_sets: bool
) -> Data:
    rows: list[list[Answer]] = [each.answers or [] for each in examples]
    once = all(answer is None for row in rows for answer in row[:-1])
    rows = [row[-1:] for row in rows] if once else rows
    shape = len(rows), max(map(len, rows))
    if not as_sets and not any(isinstance(answer, frozenset) for row in rows for answer in row):
        ids = [[NO_ANSWER if a is None else a for a in row] for row in rows]
        answers = torch.tensor([row + [NO_ANSWER] * (shape[1] - len(row)) for row in ids])
        return replace(inputs, answers=answers[:, 0] if once else answers, target=targets.CLASS)

    sets = no_sets(*shape, len(inputs.require_vocab().outputs))
    cells = sets.numpy()
    for i, row in enumerate(rows):
        for position, answer in enumerate(row):
            if answer is not None:
                cells[i, position] = 0
                cells[i, position, [answer] if isinstance(answer, int) else list(answer)] = 1
    return replace(inputs, answers=sets, target=target)
