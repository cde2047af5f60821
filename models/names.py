"""Names for a model's tokens and outputs: from its tokenizer, or its files, or else their ids."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuits.data.naming import vocab_of
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.files import read_json, read_text
from circuits.runtime.progress import notice
from models.series import PREFIX

TOKENS, TOKEN_IDS, OUTPUTS = FILES = ("vocab.txt", "vocab.json", "outputs.txt")
_SPECIAL = re.compile(
    r"<\S*[A-Za-z]\S*>|\[[A-Za-z]\w+\]|BOS|SOS|EOS|START|END|SEP|PAD|ANS|CLS|UNK|MASK"
)
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,15}")


def vocabulary(
    folder: Path,
    n_tokens: int,
    n_outputs: int,
    special: Collection[int] = (),
    tokenizer: Any = None,
) -> Vocab:
    """The names that a model's folder gives, with ids for what it leaves unnamed.

    The `special` ids are no symbols, nor are names such as `<sep>` and `START`. Outputs that are
    named by whole numbers are ordered.
    """
    folder = _holding_names(folder)
    if tokenizer is not None:
        vocab, named = vocab_of(tokenizer, n_tokens), True
        special = {*special, *tokenizer.all_special_ids}
    elif names := _token_names(folder, n_tokens):
        vocab, named = Vocab(names, names), True
    else:
        vocab, named = Vocab.numbered(n_tokens, n_tokens), False
    symbols = tuple(
        name
        for i, name in enumerate(vocab.tokens)
        if not (i in special or _SPECIAL.fullmatch(name))
    )

    if (folder / OUTPUTS).exists():
        outputs, ordered = _listed(folder / OUTPUTS, n_outputs, "output"), True
    elif n_outputs == n_tokens:
        # Ids are no quantities, and the few numbers among a language's words do not order it.
        outputs, ordered = vocab.tokens, named and vocab.joiner != ""
    else:
        outputs, ordered = tuple(map(str, range(n_outputs))), False
        if named:
            notice(
                f"The model has {n_tokens:,} tokens but {n_outputs:,} outputs, so the outputs go "
                f"by their ids. To name them, write one on each line of {folder / OUTPUTS}."
            )
    values = tuple(float(name) if _WHOLE_NUMBER.fullmatch(name) else None for name in outputs)
    ordered = ordered and any(value is not None for value in values)
    return replace(vocab, symbols=symbols, outputs=outputs, values=values if ordered else ())


def _holding_names(folder: Path) -> Path:
    """A trainer does not copy the names into its checkpoints, so they may lie beside those."""
    place = folder.absolute()
    places = (folder, place.parent) if re.fullmatch(f"{PREFIX}[0-9]+", place.name) else ()
    return next((one for one in places if any((one / name).exists() for name in FILES)), folder)


def _token_names(folder: Path, size: int) -> tuple[str, ...]:
    if (folder / TOKENS).exists():
        return _listed(folder / TOKENS, size, "token")
    return _mapped(folder / TOKEN_IDS, size) if (folder / TOKEN_IDS).exists() else ()


def _listed(path: Path, size: int, noun: str) -> tuple[str, ...]:
    """The names in a file that has one on each line, in order of id."""
    names = [line.strip() or line for line in read_text(path).split("\n")]
    # Blank lines end many files, but one space is also a token of a model that reads characters.
    while names and not names[-1].strip() and (len(names) > size or len(names[-1]) != 1):
        names.pop()
    if len(names) > size:
        raise CircuitsError(f"{path} names {len(names):,} {noun}s, but the model has {size:,}.")
    if len(names) > 1 and all(re.fullmatch(r"\S+[ \t]+[0-9]+", name) for name in names):
        raise CircuitsError(
            f"{path} seems to have a second column, as in {names[0][:40]!r}. Keep only the names, "
            "one on each line, in order of id."
        )
    seen = set()
    for line, name in enumerate(names or [""], 1):
        if not name or name in seen:
            problem = f"{name!r} is named twice" if name else "The line is empty"
            raise CircuitsError(f"{path}, line {line}: {problem}. Each line names one {noun}.")
        seen.add(name)
    return _completed(dict(enumerate(names)), path, size, noun)


def _mapped(path: Path, size: int) -> tuple[str, ...]:
    """The names in a JSON object that gives each its id."""
    names: dict[int, str] = {}
    for name, i in read_json(path).items():
        if type(i) is not int or not name:
            problem = "is not a token's name with its id"
        elif not 0 <= i < size:
            problem = f"has the id {i}, but the model's are 0 to {size - 1:,}"
        elif names.setdefault(i, name) != name:
            problem = f"has the id {i}, as {names[i]!r} does"
        else:
            continue
        raise CircuitsError(
            f'{path}: {name[:60]!r} {problem}. Write it as {{"a": 0, "b": 1}}, or give {TOKENS}, '
            "with a name on each line."
        )
    return _completed(names, path, size, "token")


def _completed(names: dict[int, str], path: Path, size: int, noun: str) -> tuple[str, ...]:
    if len(names) < size:
        notice(f"{path} names only {len(names):,} of the model's {size:,} {noun}s.")
    return tuple(names.get(i, f"<id{i}>") for i in range(size))
