"""Make a task of a file's rows."""

from circuits.errors import CircuitsError, blaming
from circuits.files import PathLike, as_path
from circuits.model import Model
from models.choices import check_reading
from models.datafile import fields
from models.datafile.own import Check
from models.datafile.records import read_records
from models.datafile.rows import RowReader
from models.datafile.summary import report
from models.tasks import Task
from models.tasks.file import FileTask
from models.tasks.numeric import NumericTask


def read_task(
    path: PathLike,
    model: Model,
    task: Task,
    answers_at: str | None = None,
    sets: str | None = None,
    *,
    check: Check | None = None,
) -> FileTask:
    """A file's rows as a task, in the names of the `task` that came with the model.

    Where the file has no answers the model's own stand in, at the `"last"` or at `"every"`
    position. `sets` is how a set is judged: `"positive"`, `"likely"` or `"any"`. One line on
    stderr says how the file was read. `check(inputs)` may refuse before the model answers.

    >>> from pathlib import Path
    >>> _ = Path("rows.csv").write_text("text,answer\\naaaaabbbbb,#2\\n")
    >>> run(model, read_task("rows.csv", model, task).rows).accuracy
    1.0
    """
    check_options(task, answers_at, sets)
    records = read_records(as_path(path), fields.INPUTS, fields.KNOWN)
    return plain_rows(RowReader(records, model, task, check), answers_at, sets)


def check_options(task: Task, answers_at: str | None, sets: str | None) -> None:
    if isinstance(task, NumericTask):
        raise CircuitsError("A file of inputs holds tokens, and this model reads real numbers.")
    check_reading(answers_at, sets)


def plain_rows(reader: RowReader, answers_at: str | None, sets: str | None) -> FileTask:
    """The task of rows that each hold one input."""
    with blaming(reader.path):
        answers = fields.answer_fields(reader.names, wants_own=answers_at is not None)
        unread = [name for name in reader.names if name not in (*answers, fields.MASK)]
        fields.check_unread(unread, None if answers or answers_at else "answer")
    examples = []
    for record in reader.records:
        with record.blamed():
            source = reader.input(record, fields.input_field(record))
            present = [name for name in answers if name in record.fields]
            if present := [name for name in present if record.has(name)] or present:
                example = reader.answered(record, present[0], source)
            else:
                example = reader.unanswered(record, source)
            examples.append(reader.limited(example))
    task = reader.task_of(examples, answers_at, sets)
    report(reader, task)
    return task
