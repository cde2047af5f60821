"""Padding in a file's rows: what a mask marks is cut off, and any other is refused."""

import re
from collections.abc import Mapping

from circuits.data.encoder import check_size
from circuits.errors import CircuitsError
from models.datafile import fields
from models.datafile.cells import Bare, numbers_in, whole_number
from models.datafile.records import Record
from models.tasks import Task
from models.tasks.unknown import UnknownTask

_PADDING = re.compile(r"[<\[|_]*pad(ding)?[>\]|_]*", re.IGNORECASE)
_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1}


def real_tokens(record: Record, length: int) -> slice:
    """The part of a list of this length that the row's mask keeps."""
    if not record.has(fields.MASK):
        return slice(None)
    mask = record.fields[fields.MASK]
    if isinstance(mask, str):
        check_size(mask)
        mask = numbers_in(mask)
    given = mask if isinstance(mask, list) and len(mask) == length else [None]
    flags = [_FLAGS.get(str(flag).lower().removesuffix(".0")) for flag in given]
    if None in flags:
        raise CircuitsError(f"{fields.MASK} needs a 1 or a 0 for each of the {length:,} tokens.")
    kept = slice(start := flags.index(1) if 1 in flags else 0, start + flags.count(1))
    if 0 in flags[kept]:
        raise CircuitsError(f"{fields.MASK} has a 0 between real tokens.")
    return kept


def padding_runs(task: Task) -> dict[str, list[int]]:
    """For each token that pads, the run that shows it: two, if it may have another job, as EOS."""
    if not isinstance(task, UnknownTask):
        return {}
    names, symbols = task.vocab.tokens, set(task.vocab.symbols)
    declared = (task.pad_id, getattr(task.tokenizer, "pad_token_id", None))
    runs = {name: [i, i] for i, name in enumerate(names) if i in declared}
    runs |= {name: [i] for i, name in enumerate(names) if _PADDING.fullmatch(name)}
    return {name: run for name, run in runs.items() if name not in symbols}


def check_unpadded(record: Record, tokens: list[int], runs: Mapping[str, list[int]]) -> None:
    """Refuse padding that no mask marks: a model may have been trained to read it, or not."""
    if record.has(fields.MASK):
        return
    remedy = (
        f"Leave the padding out, or add an {fields.MASK} with 1 for each token that the model is "
        "to read."
    )
    for name, run in runs.items():
        if run in (tokens[: len(run)], tokens[-len(run) :]):
            raise CircuitsError(f"The input is padded with {name}. {remedy}")
    for field in filter(record.has, fields.LENGTHS):
        length = whole_number(Bare(str(record.fields[field]).strip())) or len(tokens)
        if len(rest := tokens[length:]) > 1 and len(set(rest)) == 1:
            raise CircuitsError(f"The input seems padded beyond its {field} of {length}. {remedy}")
