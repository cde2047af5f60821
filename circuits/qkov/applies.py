"""Decide whether token tables compute exactly what a model computes."""

import dataclasses

import torch
from torch.nn.modules import module as torch_hooks

from circuits.model import Model
from circuits.model.backend import lens_class

_MAX_VOCAB = 256

# Any other setting must be at its default, so one added to TransformerLens later is refused.
_HARMLESS = frozenset(
    """act_fn attn_only attn_scale d_mlp d_vocab d_vocab_out default_prepend_bos device dtype eps
    init_mode init_weights initializer_range model_name n_heads n_params normalization_type seed
    tokenizer_name tokenizer_prepends_bos use_attn_scale""".split()  # noqa: SIM905
)


def obstacle(model: Model) -> str | None:
    """Why token tables do not apply to `model` as it is now, or None if they do.

    >>> obstacle(model), obstacle(models.Transformer(5, 4, d_mlp=8).create())
    (None, 'it has MLPs')
    """
    if type(model) is not lens_class("HookedTransformer", "HookedTransformer"):
        return "it is not a plain HookedTransformer"
    if getattr(model.tokenizer, "pad_token_id", None) is not None:
        return "it has a tokenizer, whose padding would have to be masked"
    cfg = model.cfg
    if not cfg.attn_only:
        return "it has MLPs"
    if cfg.normalization_type is not None:
        return "it has normalisation"
    if cfg.n_layers not in (1, 2):
        return f"it has {cfg.n_layers} layers"
    if cfg.d_vocab > _MAX_VOCAB:
        return f"it has more than {_MAX_VOCAB} tokens"
    if model.embed.W_E.dtype not in (torch.float32, torch.float64):
        return f"its weights are {model.embed.W_E.dtype}"
    for field in dataclasses.fields(cfg):
        value = getattr(cfg, field.name)
        if field.name not in _HARMLESS and field.default not in (dataclasses.MISSING, value):
            return f"it has {field.name}={value}"
    if model.pos_embed.W_pos.any():
        return "it has positional embeddings"
    if any(".b_" in name and weight.any() for name, weight in model.named_parameters()):
        return "it has biases"
    if torch.is_autocast_enabled(model.embed.W_E.device.type):
        return "autocast is on"
    if torch_hooks._global_forward_hooks or torch_hooks._global_forward_pre_hooks:
        return "torch has global hooks"
    for part in model.modules():
        if part._forward_hooks or part._forward_pre_hooks:
            return "it has hooks attached"
        if "forward" in vars(part) or not type(part).__module__.startswith(
            ("transformer_lens.", "torch.nn.")
        ):
            return "one of its modules has been replaced"
    return None
