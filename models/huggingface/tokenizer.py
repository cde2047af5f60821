"""The tokenizer in a Hugging Face folder."""

from pathlib import Path
from typing import Any

from circuits.model import Model
from circuits.progress import notice
from models.huggingface.original import cause

TOKENIZERS = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "merges.txt")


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
