"""Import a causal language model from a folder in Hugging Face's layout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from circuits.model import Model
from models import names
from models.checkpoint import check_fit
from models.huggingface import convert, original, tokenizer
from models.huggingface.isolation import isolated
from models.tasks import Task
from models.tasks.unknown import UnknownTask


def recognises(config: Mapping[str, Any]) -> bool:
    return "format_version" not in config and "model_type" in config


def read(folder: Path, config: Mapping[str, Any], given: Task | None = None) -> tuple[Model, Task]:
    with isolated():
        model = convert.hooked(original.read(folder, config), folder)
        own_tokenizer = tokenizer.attach(model, folder)
        special = _special_ids(config)
    if given is not None:
        check_fit(model, given, str(folder))
        return model, given
    size = model.cfg.d_vocab
    vocab = names.vocabulary(folder, size, size, special, own_tokenizer)
    bos, pad = model.cfg.default_prepend_bos, config.get("pad_token_id")
    return model, UnknownTask(vocab, model.cfg.n_ctx, own_tokenizer, bos, pad)


def _special_ids(config: Mapping[str, Any]) -> set[int]:
    """The ids that the author declared special. A family's class also writes its own, unasked."""
    from transformers import AutoConfig

    defaults, special = AutoConfig.for_model(config["model_type"]), set()
    for key in ("bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id"):
        if (ids := config.get(key)) not in (None, getattr(defaults, key, None)):
            special |= set(ids if isinstance(ids, list) else [ids])
    return special
