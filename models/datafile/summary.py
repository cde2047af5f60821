"""The one line that says how a file was read."""

from circuits.data import Data
from circuits.runtime.progress import notice
from models.datafile.rows import RowReader
from models.tasks.file import FileTask


def report(reader: RowReader, task: FileTask, more: str = "") -> None:
    """Say in one line how the file was read, and show its first row, with `more` of it."""
    parts = [", ".join(f"{field} {how}" for field, how in reader.how.items())]
    if task.own_answers:
        parts.append(f"the model's own answers stand in, at {task.answered_where}")
    if task.set_target is not None:
        parts.append(f"a set is {task.set_target!r}")
    if unread := [name for name in reader.names if name not in reader.how]:
        parts.append(f"not read: {', '.join(unread):.200}")
    if blank := sorted({record.line for record in reader.records} - set(task.lines)):
        parts.append(f"left out for no answer: {len(blank):,}, from line {blank[0]}")
    count = f"{len(task.rows):,} row{'s' * (len(task.rows) > 1)}"
    row = f"{shown(task.rows)} → {_answers(task.rows)}{more}"
    notice(f"Read {count} of {reader.path}: {'; '.join(parts)}. Line {task.lines[0]}: {row}")


def shown(data: Data) -> str:
    """The tokens of the first input, by name."""
    ids = data.tokens[0][data.unpadded[0]].tolist()
    return _abridged([_quoted(data.require_vocab().tokens[i]) for i in ids])


def _answers(data: Data) -> str:
    first, outputs = data[:1], data.require_vocab().outputs
    names = [first.target.name(answer, outputs) for answer in first.truth[first.answered]]
    said = [
        _quoted(name) if isinstance(name, str) else f"{{{_abridged([*map(_quoted, name)])}}}"
        for name in names
    ]
    start = int(first.answer_positions[0].byte().argmax())
    return f"{_abridged(said)} ({'from' if len(said) > 1 else 'at'} position {start})"


def _quoted(name: str) -> str:
    return name if name.split() == [name] else repr(name)


def _abridged(names: list[str]) -> str:
    return " ".join(names if len(names) <= 24 else [*names[:12], "…", *names[-10:]])
