"""Names for a model's tokens: from its tokenizer, or `vocab.txt`, or else their ids."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuits.data.text import vocab_of
from circuits.errors import CircuitsError
from circuits.files import read_text
from circuits.model import Model
from circuits.progress import notice
from circuits.vocab import Vocab
from models.huggingface.original import cause

NAMES = "vocab.txt"
TOKENIZERS = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "merges.txt")
_SPECIAL = re.compile(r"<\S*[A-Za-z]\S*>|\[[A-Za-z]\w+\]|BOS|EOS|SEP|PAD|ANS|CLS|UNK")


def attach_tokenizer(model: Model, folder: Path) -> Any:
    """Give the model the folder's tokenizer, if it has one that needs none of its code."""
    if not any((folder / name).exists() for name in TOKENIZERS):
        return None
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True, padding_side="right"
        )
    except Exception as error:  # Each kind of tokenizer fails in its own way.
        notice(f"The tokenizer in {folder} is not used, so text cannot be read ({cause(error)}).")
        return None
    if not tokenizer.vocab_size:
        notice(f"The tokenizer in {folder} has no vocabulary, so text cannot be read.")
        return None
    # Not by `set_tokenizer`, which loads it again and may add tokens that the model lacks.
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    model.tokenizer = tokenizer
    model.cfg.default_prepend_bos &= tokenizer.bos_token is not None
    model.cfg.tokenizer_prepends_bos = tokenizer.encode("")[:1] == [tokenizer.bos_token_id]
    return tokenizer


def vocabulary(folder: Path, config: Mapping[str, Any], size: int, tokenizer: Any) -> Vocab:
    """Special tokens are no symbols. Outputs that are named by whole numbers are ordered."""
    special = set()
    for key in ("bos", "eos", "pad", "sep"):
        ids = config.get(f"{key}_token_id")
        special |= set(ids if isinstance(ids, list) else [ids])
    if tokenizer is not None:
        vocab = vocab_of(tokenizer, size)
        special |= set(tokenizer.all_special_ids)
    elif (folder / NAMES).exists():
        vocab = _listed(folder / NAMES, size)
    else:
        vocab = Vocab.numbered(size, size)
        return replace(vocab, symbols=tuple(str(i) for i in range(size) if i not in special))

    names = vocab.tokens
    symbols = [n for i, n in enumerate(names) if i not in special and not _SPECIAL.fullmatch(n)]
    values = [float(name) if re.fullmatch(r"-?[0-9]{1,15}", name) else None for name in names]
    # The few numbers among a language's words do not make its outputs ordered.
    ordered = vocab.joiner != "" and any(value is not None for value in values)
    return replace(vocab, symbols=tuple(symbols), values=tuple(values) if ordered else ())


def _listed(path: Path, size: int) -> Vocab:
    names = [line.strip() or line for line in read_text(path).rstrip("\n").split("\n")]
    if len(names) > size:
        raise CircuitsError(f"{path} names {len(names):,} tokens, but the model has {size:,}.")
    seen = set()
    for line, name in enumerate(names, 1):
        if not name or name in seen:
            problem = f"{name!r} is named twice" if name else "The line is empty"
            raise CircuitsError(f"{path}, line {line}: {problem}. Each line names one token.")
        seen.add(name)
    if len(names) < size:
        notice(f"{path} names only the first {len(names):,} of the model's {size:,} tokens.")
    tokens = (*names, *(f"<id{i}>" for i in range(len(names), size)))
    return Vocab(tokens, tokens)
