"""Turn what users have (tensors, arrays and lists of any integer type) into checked tensors."""

import operator
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.targets import NO_ANSWER

Array = Any
"""A tensor, a NumPy array, or nested lists."""


def as_tensor(values: Array, what: str) -> Shaped[Tensor, "..."]:
    """Integers of every width become int64; booleans and floats keep their kind."""
    if not isinstance(values, Tensor):
        try:
            array = np.array(_plain(values))
            if array.dtype.kind not in "biuf":
                raise TypeError
        except (ValueError, TypeError):
            raise CircuitsError(
                f"{what} must be numbers in rows of one length, not {str(values)[:60]}."
            ) from None
        values = torch.from_numpy(array.astype(np.int64) if array.dtype.kind in "iu" else array)
    return values if values.is_floating_point() or values.dtype == torch.bool else values.long()


def as_integers(values: Array, what: str) -> Int[Tensor, "..."]:
    tensor = as_tensor(values, what)
    if tensor.dtype != torch.long and tensor.numel():
        raise CircuitsError(f"{what} must be integers, not {tensor.dtype}.")
    return tensor.long()


def as_integer(value: object) -> int | None:
    """The value of an integer of any type, or None for anything else, booleans included."""
    if isinstance(value, Tensor | np.ndarray):
        value = value.item() if value.ndim == 0 else None
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        return None
    return operator.index(value)


def as_tokens(values: Array) -> tuple[Shaped[Tensor, "n pos"], Int[Tensor, " n"] | None]:
    """The tokens, and the lengths of rows that had to be padded."""
    lengths = None
    if isinstance(values, str) or (_is_list(values) and any(isinstance(v, str) for v in values)):
        raise CircuitsError(
            "Tokens must be ids, not text. Use Data.from_text(model, prompts), or task.parse(...)."
        )
    if _is_list(values) and all(map(_is_row, values)) and len({*map(len, values)}) > 1:
        lengths = torch.tensor([len(row) for row in values])
        if not lengths.all():
            raise CircuitsError(f"Input {int(lengths.argmin())} is empty.")
        values = pad_sequence([as_tensor(row, "Tokens") for row in values], batch_first=True)
    tokens = as_tensor(values, "Tokens")
    if tokens.ndim != 2 or tokens.dtype == torch.bool:
        raise CircuitsError(
            f"Tokens must be ids or numbers of shape [n, pos], not {tokens.dtype} "
            f"of shape {list(tokens.shape)}. For one input, use tokens[None]."
        )
    if 0 in tokens.shape:
        raise CircuitsError(f"There are no inputs: the tokens have shape {list(tokens.shape)}.")
    if tokens.is_floating_point() and not tokens.isfinite().all():
        row = int((~tokens.isfinite()).any(1).nonzero()[0])
        raise CircuitsError(f"Input {row} holds NaN or infinite values.")
    return tokens, lengths


def as_mask(values: Array, shape: Sequence[int]) -> Bool[Tensor, "n pos"]:
    mask = as_tensor(values, "A mask")
    if mask.shape != tuple(shape) or ((mask != 0) & (mask != 1)).any():
        raise CircuitsError(f"A mask has a 1 or a 0 for each token, so the shape {list(shape)}.")
    mask = mask.bool()
    runs = mask[:, 0] + (mask[:, 1:] & ~mask[:, :-1]).sum(1)
    if (runs != 1).any():
        raise CircuitsError(
            f"Input {int((runs != 1).nonzero()[0])} is empty, or has padding between its tokens."
        )
    return mask


def as_answers(
    values: Array, unpadded: Bool[Tensor, "n pos"], vocab: Vocab | None
) -> Shaped[Tensor, "n ..."]:
    """Ids [n] or [n, pos], numbers [n, pos], or sets [n, 1 or pos, output]."""
    n, width = unpadded.shape
    if isinstance(values, np.ndarray) and values.dtype.kind in "OU":
        values = values.tolist()
    if _is_list(values):
        values = _from_lists(_plain(values), unpadded, vocab)
    if isinstance(values, Tensor) and values.ndim == 3 and values.dtype == torch.int8:
        answers = values
    else:
        answers = as_tensor(values, "Answers")

    if answers.shape == (n, 1) and width > 1 and not answers.is_floating_point():
        answers = answers[:, 0]  # A column of labels.
    fitting = ((n, 1), (n, width)) if answers.ndim == 3 else ((n,), (n, width))
    if answers.ndim > 3 or answers.shape[:2] not in fitting:
        raise CircuitsError(
            f"Answers of shape {list(answers.shape)} do not fit tokens of {[n, width]}."
        )
    if answers.ndim == 3:
        if not ((answers == 0) | (answers == 1) | (answers == NO_ANSWER)).all():
            raise CircuitsError("A set of answers has a 1 or a 0 for each output.")
        return answers.to(torch.int8)
    if answers.is_floating_point():
        if answers.ndim == 1:
            raise CircuitsError(
                "Answers of shape [n] are output ids, so must be integers. Real-valued answers "
                "have shape [n, pos], with NaN where there is none."
            )
        return answers
    answers = answers.long()
    if answers.min() < 0 and (stray := answers[(answers < 0) & (answers != NO_ANSWER)]).numel():
        raise CircuitsError(
            f"The answer {int(stray[0])} is not an output id. "
            f"Where there is no answer, write {NO_ANSWER}."
        )
    return answers


def _from_lists(values: list[Any], unpadded: Bool[Tensor, "n pos"], vocab: Vocab | None) -> Array:
    """Lists may hold names, sets and None, and a row may leave out its padding."""
    per_position = bool(values) and all(isinstance(row, list) for row in values)
    rows = values if per_position else [[each] for each in values]
    if per_position and len(rows) == len(unpadded):
        rows = [_placed(row, real) for row, real in zip(rows, unpadded.tolist(), strict=True)]
    cells = [cell for row in rows for cell in row]
    if len({len(row) for row in rows}) != 1 or any(isinstance(cell, list) for cell in cells):
        return values

    def output(answer: object) -> Any:
        if not isinstance(answer, str):
            return _plain(answer)
        if vocab is None:
            raise CircuitsError(
                f"The answer {answer!r} is a name, which needs a vocab or Data.from_text."
            )
        return vocab.output_id(answer)

    if not any(isinstance(cell, Set) for cell in cells):
        blank = np.nan if any(isinstance(cell, float) for cell in cells) else NO_ANSWER
        filled = [[blank if cell is None else output(cell) for cell in row] for row in rows]
        return filled if per_position else [row[0] for row in filled]

    members = [
        (index, output(member))
        for index, cell in enumerate(cells)
        if cell is not None
        for member in (cell if isinstance(cell, Set) else [cell])
    ]
    places, ids = as_integers(members, "The members of a set").reshape(-1, 2).T
    if (ids < 0).any():
        raise CircuitsError(f"The answer {int(ids.min())} is not an output id.")
    size = max([len(vocab.outputs) if vocab else 1, *(ids + 1).tolist()])
    sets = torch.zeros(len(cells), size, dtype=torch.int8)
    sets[torch.tensor([cell is None for cell in cells])] = NO_ANSWER
    sets[places, ids] = 1
    return sets.view(len(rows), -1, size)


def _placed(row: list[Any], real: list[bool]) -> list[Any]:
    if len(row) != sum(real):
        return row
    start = real.index(True)
    return [None] * start + row + [None] * (len(real) - start - len(row))


def _plain(values: Any) -> Any:
    """Lists may hold tensors, which NumPy cannot read from other devices."""
    if _is_list(values):
        return [each if type(each) is int else _plain(each) for each in values]
    return values.tolist() if hasattr(values, "tolist") else values


def _is_list(values: object) -> bool:
    return isinstance(values, list | tuple)


def _is_row(values: object) -> bool:
    return _is_list(values) or getattr(values, "ndim", 0) == 1
