"""Import a causal language model from a folder in Hugging Face's layout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from circuits.model import Model
from models.checkpoint import check_fit
from models.huggingface import convert, names, original
from models.tasks import Task
from models.tasks.unknown import UnknownTask


def recognises(config: Mapping[str, Any]) -> bool:
    return "format_version" not in config and "model_type" in config


def read(folder: Path, config: Mapping[str, Any], given: Task | None = None) -> tuple[Model, Task]:
    with original.quiet():
        model = convert.hooked(original.read(folder, config), folder)
        tokenizer = names.attach_tokenizer(model, folder)
    if given is not None:
        check_fit(model, given, str(folder))
        return model, given
    vocab = names.vocabulary(folder, config, model.cfg.d_vocab, tokenizer)
    return model, UnknownTask(vocab, model.cfg.n_ctx, tokenizer, model.cfg.default_prepend_bos)
