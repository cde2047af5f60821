"""What a field means, by its name."""

import re
from collections.abc import Collection, Iterable, Sequence

from circuits.errors import CircuitsError
from models.datafile.records import Record

IDS, TEXTS = ("ids", "input_ids", "token_ids"), ("text", "prompt", "input")
INPUTS = ("tokens", *IDS, *TEXTS)  # The first of these that a row has is its input.
BY_POSITION, ANSWER_IDS = ("answers", "answer_ids"), ("answer_id", "answer_ids")
ANSWERS = ("answers", "answer", *ANSWER_IDS)
LABELS = ("label", "labels", "target", "targets", "completion")  # as other tools call an answer
MASK = "attention_mask"
LENGTHS = ("length", "lengths", "len", "seq_len", "n_tokens", "num_tokens")
KNOWN = (*INPUTS, *ANSWERS, *LABELS, MASK)

_LIKE_AN_ANSWER = re.compile(
    r"answer|label|target|truth|correct|expected|solution|completion|continuation|response|output"
    r"|(^|_)(ans|y|gold|right|class|result|reply|next)($|_)"
)
_LIKE_A_PLACE = re.compile(r"masks?$|^mask_|^(answer|label|target)s?_(at|pos|position)s?$")
_HARMLESS = ("special_tokens_mask",)


def names_in(records: Sequence[Record]) -> list[str]:
    """The names of the fields that hold something in any row, in order."""
    names: dict[str, None] = {}
    for record in records:
        if not record.fields.keys() <= names.keys():
            names |= {name: None for name in record.fields if name and record.has(name)}
    return list(names)


def input_field(record: Record) -> str:
    """The field that holds a row's input."""
    filled = [name for name in INPUTS if record.has(name)]
    if not filled:
        raise CircuitsError(f"There is no input. Give one of: {', '.join(INPUTS)}.")
    first, last = filled[0], filled[-1]
    if first not in TEXTS and last in TEXTS and _is_number(record.fields[first]):
        raise CircuitsError(
            f"Both {first} and {last} may be the input, and {first} holds only the number "
            f"{record.fields[first]}. Rename the one that is not."
        )
    return first


def answer_fields(names: Collection[str], wants_own: bool) -> list[str]:
    """The fields that hold a file's answers. Other tools' names count only if ours are absent."""
    ours = [name for name in ANSWERS if name in names]
    theirs = [] if wants_own else [name for name in LABELS if name in names]
    if not ours and len(theirs) > 1:
        raise CircuitsError(
            f"Both {theirs[0]} and {theirs[1]} may hold the answers. Rename one to answer."
        )
    return ours or theirs


def check_unread(unread: Iterable[str], answer: str | None) -> None:
    """Refuse a field that would change the result if it means what its name suggests.

    `answer` is the field that is lacking, if the model's own answers would stand in unasked.
    """
    for name in unread:
        if _LIKE_A_PLACE.search(name) and name not in _HARMLESS:
            raise CircuitsError(
                f"The field {name!r:.40} may say which tokens count, and is not read. Padding is "
                f"marked by {MASK}, with 1 for each real token, and a position that is not scored "
                "by null in answers. Write it so, or remove the field."
            )
        if answer and _LIKE_AN_ANSWER.search(name):
            raise CircuitsError(
                f"The field {name!r:.40} may hold the answers. If so, rename it to {answer}; if "
                "the model's own are to stand in, give --answers-at."
            )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and value.strip().isdecimal())
