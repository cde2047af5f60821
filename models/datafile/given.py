"""Make a task of inputs that are already in memory."""

from dataclasses import replace

import torch

from circuits import targets
from circuits.data import Data
from circuits.data.naming import vocab_of
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from models.datafile.own import Check, own_answers
from models.tasks import Task
from models.tasks.file import FileTask
from models.tasks.unknown import UnknownTask


def as_task(model: Model, source: object, check: Check | None = None) -> Task:
    """A task as it is; `Data` or bare tokens as the task that draws those rows, as a file's does.

    Where there are no answers, the model's own stand in, unless `check` first refuses.

    >>> as_task(model, task.sample(50)).sample(8)
    Data(8 given inputs, seed 0; 12 positions)
    """
    if isinstance(source, Task):
        return source
    adapter = Adapter(model)
    if adapter.real_inputs:
        raise CircuitsError("This model reads real numbers. Give its task, and not inputs.")
    given = adapter.prepare(source).to("cpu")  # type: ignore[arg-type]
    vocab = given.vocab or _names(adapter)
    rows = _padded_on_the_right(replace(given, vocab=vocab))
    names = UnknownTask(vocab, adapter.cfg.n_ctx, adapter.tokenizer)
    if rows.answers is None:
        is_text = given.vocab is not None and vocab.joiner is not None
        sets = rows.target if isinstance(rows.target, targets.SetTarget) else None
        return FileTask(names, own_answers(model, rows, names, None, is_text, sets, check), True)

    rows.target.check(rows.truth, adapter.n_outputs)
    answered = rows.answered.reshape(len(rows), -1).any(1)
    if not answered.any():
        raise CircuitsError("No input has an answer. Leave answers out, for the model's own.")
    return FileTask(names, rows if answered.all() else rows.where(answered, "answered"), False)


def _names(adapter: Adapter) -> Vocab:
    numbered = Vocab.numbered(adapter.cfg.d_vocab, adapter.n_outputs)
    if adapter.tokenizer is None:
        return numbered
    vocab = vocab_of(adapter.tokenizer, adapter.cfg.d_vocab)
    same = adapter.n_outputs == adapter.cfg.d_vocab
    return vocab if same else replace(vocab, outputs=numbered.outputs)


def _padded_on_the_right(data: Data) -> Data:
    """A copy in which each input starts at column 0, and has its length."""
    steps = torch.arange(data.longest)
    real, rows = steps < data.lengths[:, None], torch.arange(len(data))[:, None]
    columns = torch.minimum(data.first[:, None] + steps, data.last[:, None])
    answers = data.answers
    if answers is not None:
        answers = answers[rows, columns] if data.per_position else answers.clone()
    at_end = data.per_position or data.answer_column.equal(data.last)
    return replace(
        data,
        tokens=data.tokens[rows, columns] * real,
        answers=answers,
        answer_at=None if at_end else data.answer_column - data.first,
        mask=real,
    )
