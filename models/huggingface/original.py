"""Hugging Face's own model, from local files and with none of their code."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from circuits.errors import CircuitsError, cause
from models import foreign
from models.huggingface import weight_files

MAX_PARAMETERS = 1_000_000_000
# Buffers that older releases stored with the weights.
_HARMLESS = ("attn.bias", "attention.bias", "masked_bias", "inv_freq", "causal_mask")


def settings(folder: Path, config: Mapping[str, Any]) -> Any:
    """The model's configuration, if it is of a family and a size that can be loaded."""
    foreign.require_causal(folder, config)
    from transformers import AutoConfig, AutoModelForCausalLM

    try:
        parsed = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        with torch.device("meta"):
            empty = AutoModelForCausalLM.from_config(parsed, trust_remote_code=False)
    except Exception as error:  # Each family checks its settings in its own way.
        raise CircuitsError(f"{folder / 'config.json'} is not valid: {cause(error)}") from None
    if (size := empty.num_parameters()) > MAX_PARAMETERS:
        raise CircuitsError(
            f"{folder} has {size:,} parameters; the limit is {MAX_PARAMETERS:,}. "
            "Load it with TransformerLens, and use `circuits` on it directly."
        )
    return parsed


def read(folder: Path, config: Mapping[str, Any]) -> Any:
    """The model in float32. Every weight is from the files, and every one of theirs is used."""
    parsed = settings(folder, config)
    weight_files.check(folder, config)
    from transformers import AutoModelForCausalLM

    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder,
            config=parsed,
            dtype=torch.float32,
            attn_implementation="eager",
            trust_remote_code=False,
            weights_only=True,
            local_files_only=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except Exception as error:  # A damaged file can raise nearly anything.
        detail = "" if isinstance(error, pickle.UnpicklingError) else f" {cause(error)}"
        raise CircuitsError(
            f"The weights in {folder} are incomplete, truncated or damaged, or hold something "
            f"other than plain tensors. Copy or save them again.{detail}"
        ) from None
    model, report = loaded
    unused = [name for name in report["unexpected_keys"] if not name.endswith(_HARMLESS)]
    problems = [
        *(f"{name} is missing" for name in sorted(report["missing_keys"])),
        *(f"{name} has another shape" for name, *_ in sorted(report["mismatched_keys"])),
        *(f"{name} is not part of this architecture" for name in sorted(unused)),
        *(
            f"{name} holds NaN or infinite values"
            for name, weight in model.named_parameters()
            if not weight.isfinite().all()
        ),
    ]
    if problems:
        more = f"; and {len(problems) - 4} more" if len(problems) > 4 else ""
        raise CircuitsError(
            f"The weights in {folder} are not those of the {type(model).__name__} that its "
            f"config.json describes: {'; '.join(problems[:4])}{more}."
        )
    return model.eval()


def layers_of(original: Any) -> torch.nn.ModuleList:
    """The model's layers, which each family keeps under a name of its own."""
    return next(part for part in original.modules() if isinstance(part, torch.nn.ModuleList))
