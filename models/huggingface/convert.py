"""From Hugging Face's model to a HookedTransformer that is shown to compute the same."""

import copy
from pathlib import Path
from typing import Any, NoReturn

import torch

from circuits.errors import CircuitsError, cause
from circuits.model import Model
from models.architectures.transformer import construct
from models.huggingface import agreement, context
from models.huggingface.options import lens_options, wordless_folder
from models.huggingface.unusual import suspects

# OLMo 3's weights are laid out as OLMo 2's, and its converter knows of shared keys and values.
_CONVERTERS = {"Olmo2ForCausalLM": "Olmo3ForCausalLM"}


def hooked(original: Any, folder: Path) -> Model:
    """The weights are rearranged by TransformerLens's converters, and not otherwise processed."""
    config, family = original.config, type(original).__name__

    def refuse(problem: str, settings: str) -> NoReturn:
        raise CircuitsError(
            f"{folder} holds a {family} that TransformerLens {problem}. {settings} "
            "`circuits` may still work on it as a TransformerBridge."
        ) from None

    try:
        model = _convert(original)
        with torch.no_grad():
            positions = context.align(model, original)
            logits = None if positions else agreement.difference(model, original)
    except CircuitsError:
        raise
    except Exception as error:  # The converters assume the settings of released models.
        refuse(f"cannot convert ({cause(error)})", suspects(config, family, converted=False))
    if positions:
        what, settings = "attention mask", suspects(config, family)
        if positions.in_angles:
            what, settings = "rotary angles", f"They come from rope_parameters={_rope(config)}."
        refuse(
            f"does not reproduce: on inputs of {positions.length:,} positions, layer "
            f"{positions.layer} differs from Hugging Face's in its {what}",
            settings,
        )
    if logits:
        refuse(f"does not reproduce: {logits}", suspects(config, family))
    return model


def _rope(config: Any) -> str:
    """The rotary settings, without their long lists."""
    rope = getattr(config, "rope_parameters", None) or {}
    return str({name: value for name, value in rope.items() if not isinstance(value, list)})


def _convert(original: Any) -> Model:
    family = type(original).__name__
    model = construct(**lens_options(original.config, family))
    from transformer_lens import loading_from_pretrained as lens

    cfg = copy.copy(model.cfg)
    cfg.original_architecture = _CONVERTERS.get(family, family)
    with wordless_folder() as folder:
        weights = lens.get_pretrained_state_dict(folder, cfg, original)
    model.load_state_dict(lens.fill_missing_keys(model, weights), strict=False)
    if cfg.positional_embedding_type == "alibi" and cfg.n_heads.bit_count() > 1:
        from models.huggingface.alibi import use_blooms_slopes

        use_blooms_slopes(model)
    return model
