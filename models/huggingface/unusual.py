"""Name the settings that may keep a model from being converted."""

import copy
import re
from typing import Any

from models.huggingface.options import lens_options

_SIZES = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "ffn_dim",
    "max_position_embeddings",
)
# What bears on training, generating or storing, and not on the function.
_INCIDENTAL = re.compile(
    r"^_|token_id|drop|^init|use_cache|^summary_|^tie_|dtype|architectures|version|label|^output_"
    r"|checkpointing|loss|pretraining_tp"
)


def _unusual(config: Any) -> dict[str, Any]:
    """The defaults of the settings that differ from those of the family at the same size."""
    family, ours = type(config), config.to_dict()
    plain = family()
    sizes = {name: getattr(config, name) for name in _SIZES if hasattr(plain, name)}
    try:
        defaults = family(**sizes).to_dict()
    except Exception:  # These sizes need other settings than the defaults.
        defaults = plain.to_dict() | {family.attribute_map.get(k, k): v for k, v in sizes.items()}
    return {
        name: defaults.get(name)
        for name, value in ours.items()
        # Of the keys that a family does not declare, only switches are read, such as is_causal.
        if (name in defaults or isinstance(value, bool))
        and value != defaults.get(name)
        and not _INCIDENTAL.search(name)
    }


def suspects(config: Any, family: str, converted: bool = True) -> str:
    """A sentence with the unusual settings; only those that a conversion ignored, if any were."""
    unusual = _unusual(config)
    ignored = [n for n in unusual if converted and _is_ignored(config, family, n, unusual[n])]
    listed = ", ".join(f"{name}={getattr(config, name)!r:.200}" for name in ignored or unusual)
    if ignored:
        return f"These settings are not the family's defaults, and have no counterpart: {listed}."
    if unusual:
        return f"Its settings that are not the family's defaults are {listed}."
    return "Apart from its sizes, it has the family's default settings."


def _is_ignored(config: Any, family: str, name: str, default: Any) -> bool:
    try:
        usual = copy.deepcopy(config)
        setattr(usual, name, default)
        return lens_options(usual, family) == lens_options(config, family)
    except Exception:  # Then something has read it.
        return False
