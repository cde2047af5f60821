"""Where a model answers: a classifier was trained at one position of each input, and no other."""

from dataclasses import replace

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.model.backend import Model


def only_position(model: Model) -> int | None:
    """The model's `answer_at`, negative from each input's end; None if it answers anywhere."""
    return getattr(getattr(model, "_orig_mod", model), "answer_at", None)


def in_words(position: int) -> str:
    """Such a position, for a sentence."""
    if position >= 0:
        return f"position {position}"
    return "the last position" if position == -1 else f"position {-position} from the end"


def check_reaches(position: int, length: int, name: str = "The input") -> None:
    """Refuse an input that is too short to have this position."""
    if not -length <= position < length:
        raise CircuitsError(
            f"{name} has {length} tokens, and this model answers at {in_words(position)}."
        )


def read_at(position: int, data: Data) -> Data:
    """The same inputs, answered at this position of each. Answers elsewhere are refused."""
    shortest = int(data.lengths.argmin())
    check_reaches(position, int(data.lengths[shortest]), f"Input {shortest}")
    columns = data.first + position if position >= 0 else data.last + 1 + position
    if not data.per_position and data.answer_at is None:
        at_end = columns.equal(data.last)
        return data if at_end else replace(data, answer_at=columns, mask=data.unpadded)
    if (elsewhere := data.answer_positions.scatter(1, columns[:, None], False)).any():
        row, column = elsewhere.nonzero()[0].tolist()
        raise CircuitsError(
            f"Input {row} is answered at position {column - int(data.first[row])}, but this model "
            f"answers only at {in_words(position)}. Give one answer for each input, and mark "
            "padding with lengths= or mask=."
        )
    return data
