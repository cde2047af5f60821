"""Call a task's own functions, which can raise or return anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data import NO_ANSWER
from circuits.errors import CircuitsError
from circuits.verify.words import BLANK
from models.tasks.layout import span


@contextmanager
def _calling(task: Any, function: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CircuitsError(
            f"The {function} function of {task.kind} failed: {type(error).__name__}: {error}"
        ) from error


def admitted(task: Any, words: Int[Tensor, "n length"]) -> Bool[Tensor, " n"]:
    """What `task.admits` says of words of one length."""
    with _calling(task, "admits"):
        valid = torch.as_tensor(task.admits(words.clone()), device=words.device)
    if valid.dtype != torch.bool or valid.shape != (len(words),):
        raise CircuitsError(f"admits of {task.kind} must give one boolean for each word.")
    return valid


def answers(task: Any, words: Tensor) -> Tensor:
    """What `task.answer` says: output ids, or sets as [n, pos or 1, outputs]."""
    with _calling(task, "answer"):
        given = torch.as_tensor(task.answer(words.clone()))
    outputs, sets = len(task.vocab.outputs), task.set_target is not None
    allowed = (given >= 0) & (given < (2 if sets else outputs))
    if given.is_floating_point() or not (allowed | (given.long() == NO_ANSWER)).all():
        wanted = "booleans" if sets else f"output ids, 0 to {outputs - 1}"
        raise CircuitsError(f"The answers of {task.kind} must be {wanted}.")
    shapes = [(len(words), *middle) for middle in _answered_shapes(task, words)]
    if sets:
        shapes = [(*shape, outputs) for shape in shapes]
    if given.shape not in shapes:
        raise CircuitsError(
            f"The answers of {task.kind} have shape {list(given.shape)}, where its layout, "
            f"{task.layout}, needs {' or '.join(str(list(shape)) for shape in shapes[:2])}."
        )
    return given.to(torch.int8).reshape(len(words), -1, outputs) if sets else given.long()


def _answered_shapes(task: Any, words: Tensor) -> list[tuple[int, ...]]:
    layout, width = task.layout, task.frame(words[:1]).shape[1]
    if layout.reply:
        if task.set_target is not None:
            raise CircuitsError(f"A reply is read back token by token, so {task.kind} has no sets.")
        return [(length,) for length in range(layout.reply.longest, 0, -1)]
    start = layout.first_answer(words.shape[1])
    return [(), (width,)] if start is None else [(width - start,)]


def drawn(
    task: Any, n: int, size: int, distribution: str, rng: np.random.Generator
) -> Int[np.ndarray, "n longest"]:
    """What `task.draw` gives, with `BLANK`s after the shorter words."""
    lengths = task.layout.lengths
    with _calling(task, "draw"):
        given = task.draw(n, size, distribution, rng)
        if isinstance(given, np.ndarray | Tensor) and given.ndim == 2:
            symbols, counts = np.asarray(given).ravel(), np.full(len(given), given.shape[1])
        else:
            rows = [np.asarray(word) for word in given]
            symbols = np.concatenate([row for row in rows if row.size] or [np.zeros(0, int)])
            counts = np.array([row.size for row in rows])
    if (
        len(counts) != n
        or not np.isin(counts, lengths).all()
        or symbols.ndim != 1
        or symbols.dtype.kind not in "iu"
        or not ((symbols >= 0) & (symbols < size)).all()
    ):
        raise CircuitsError(
            f"{task.kind} must draw n words of {span(lengths)} integers below its `size`."
        )
    words = np.full((n, lengths[-1]), BLANK)
    words[np.arange(lengths[-1]) < counts[:, None]] = symbols
    return words
