"""The tokenizer that a Hugging Face folder holds, as its author saved it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from circuits.errors import cause
from circuits.files import read_json
from circuits.model import Model
from circuits.runtime.progress import notice

_WHOLE, _SETTINGS = "tokenizer.json", "tokenizer_config.json"
_PIECES, _MERGES = "tokenizer.model", "merges.txt"
FILES = (_WHOLE, _SETTINGS, _PIECES, _MERGES, "special_tokens_map.json", "added_tokens.json")
_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
_OPTIONS: dict[str, Any] = {
    "trust_remote_code": False,
    "local_files_only": True,
    "padding_side": "right",
}
_SPACE_AS_A_BYTE = "Ġ"
_SAMPLE = "The cat's 12 + 345 = 357.\n  naïve"


def attach(model: Model, folder: Path) -> Any:
    """Give the model the folder's tokenizer, if it has one that needs none of its code."""
    if not any((folder / name).exists() for name in (_WHOLE, _SETTINGS, _PIECES, _MERGES)):
        return None
    try:
        tokenizer = _read(folder)
        opening = tokenizer.encode("")[:1]
    except Exception as error:  # Each kind of tokenizer fails in its own way.
        notice(f"The tokenizer in {folder} is not used, so text cannot be read ({cause(error)}).")
        return None
    # Not by `set_tokenizer`, which loads it again and may add tokens that the model lacks.
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    model.tokenizer = tokenizer
    cfg = model.cfg
    cfg.tokenizer_prepends_bos = opening == [tokenizer.bos_token_id]
    # The family's habit holds only where the tokenizer has a BOS, and does not itself add it.
    cfg.default_prepend_bos &= tokenizer.bos_token is not None
    cfg.default_prepend_bos |= cfg.tokenizer_prepends_bos
    return tokenizer


def _read(folder: Path) -> Any:
    """AutoTokenizer goes by the model's family, whose class keeps little but the vocabulary."""
    import transformers

    settings = read_json(folder / _SETTINGS) if (folder / _SETTINGS).exists() else {}
    declared = None
    if name := settings.get("tokenizer_class"):
        declared = getattr(transformers, name, None)
        if not (declared and issubclass(declared, transformers.PreTrainedTokenizerBase)):
            raise ValueError(f"transformers has no {name}, and the folder's code is never run")
    if (folder / _WHOLE).exists():
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder, **_OPTIONS)
        _complete_roles(tokenizer, declared or transformers.AutoTokenizer, folder)
    elif declared:
        tokenizer = declared.from_pretrained(folder, **_OPTIONS)
    elif (folder / _PIECES).exists():
        tokenizer = transformers.SentencePieceBackend.from_pretrained(folder, **_OPTIONS)
        tokenizer.unk_token = tokenizer.sp_model.id_to_piece(tokenizer.sp_model.unk_id())
    else:
        tokenizer = _byte_pairs(folder, settings)
    if set(tokenizer.get_vocab()) <= set(tokenizer.all_special_tokens):
        raise ValueError("it has no vocabulary")
    return tokenizer


def _byte_pairs(folder: Path, settings: Mapping[str, Any]) -> Any:
    """A vocabulary and its merges do not say how a text is split. The family may, as GPT-2 does."""
    from transformers import AutoTokenizer

    fits = False
    with suppress(Exception):  # The family's class reads other files.
        tokenizer = AutoTokenizer.from_pretrained(folder, **_OPTIONS)
        vocab = read_json(folder / "vocab.json")
        fits = _MERGES in tokenizer.vocab_files_names.values() and _SPACE_AS_A_BYTE in vocab
    if not (fits and (folder / _MERGES).exists()):
        raise ValueError(f"no file says how to split a text; save it as {_WHOLE}")
    for role in _ROLES:  # The family's class adds its own, which the model has never seen.
        if role not in settings and getattr(tokenizer, role) not in vocab:
            setattr(tokenizer, role, None)
    return tokenizer


def _complete_roles(tokenizer: Any, usual: Any, folder: Path) -> None:
    """Find BOS and the like where the folder leaves them unsaid, as GPT-2's does."""
    vocab = tokenizer.get_vocab()
    unknown = getattr(tokenizer.backend_tokenizer.model, "unk_token", None)
    if tokenizer.unk_token is None and unknown in vocab:
        tokenizer.unk_token = unknown
    if tokenizer.bos_token and tokenizer.eos_token:
        return
    with suppress(Exception):  # A class that cannot read these files has nothing to say of them.
        known = usual.from_pretrained(folder, **_OPTIONS)
        if known.get_vocab() == vocab and known.tokenize(_SAMPLE) == tokenizer.tokenize(_SAMPLE):
            for role in _ROLES:
                setattr(tokenizer, role, getattr(tokenizer, role) or getattr(known, role))
