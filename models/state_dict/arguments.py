"""The arguments of `HookedTransformerConfig` for a state dict: checked, or offered to complete."""

import dataclasses
import difflib
import json
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from circuits.errors import CircuitsError
from models.architectures.transformer import config_class, configure
from models.settings import parse, require_range
from models.state_dict.stored import StateDict
from models.weights import Misshapen

_MAX_POSITIONS = 2**16
_REQUIRED = ("n_layers", "d_model", "d_head", "n_ctx")
# TransformerLens takes most misspellings of these for one of the choices.
_CHOICES: dict[str, tuple[str | None, ...]] = {
    "attention_dir": ("causal", "bidirectional"),
    "normalization_type": (None, "LN", "LNPre", "RMS", "RMSPre"),
    "positional_embedding_type": ("standard", "shortformer", "rotary", "alibi"),
}
# They leave the function alone, and would seed everyone's generators, download or need a GPU.
_DROPPED = frozenset(
    """checkpoint_index checkpoint_label_type checkpoint_value device dtype from_checkpoint
    init_mode init_weights initializer_range n_devices n_params seed tokenizer_name
    tokenizer_prepends_bos trust_remote_code""".split()  # noqa: SIM905
)
# What a training checkpoint may record of the function, and no shape would contradict.
_UNSHOWN = (*_CHOICES, "act_fn", "use_attn_scale", "eps", "parallel_attn_mlp", "use_local_attn")


def checked(config: Mapping[str, Any], stored: StateDict, path: Path) -> dict[str, Any]:
    """The options that build the model. Where `config` is silent, they are TransformerLens's."""
    options, sizes = _typed(config, path), shown_sizes(stored)
    needed = [*_REQUIRED, *(["act_fn"] if "d_mlp" in sizes else [])]
    if missing := [name for name in needed if name not in options]:
        raise CircuitsError(
            f"{path} lacks {', '.join(missing)}. For {stored.path.name} it would be, with each "
            f"choice made as the model's code does:\n{template(stored)}"
        )
    require_range(1, _MAX_POSITIONS, n_ctx=options["n_ctx"], d_head=options["d_head"])
    if options.get("d_vocab", -1) == -1:  # TransformerLens would ask a tokenizer.
        options["d_vocab"] = sizes["d_vocab"]
    double = any(weight.dtype == torch.float64 for weight in stored.weights.values())
    options["dtype"] = torch.float64 if double else torch.float32
    try:
        cfg = configure(options)
    except (AssertionError, ValueError) as error:
        raise CircuitsError(f"{path}: TransformerLens refuses these settings: {error}") from None

    # Before anything is built, since a mistyped size could take all memory.
    recorded = {name: stored.recorded[name] for name in _UNSHOWN if name in stored.recorded}
    if cfg.attn_only:
        recorded.pop("act_fn", None)
    for name, value in (sizes | recorded).items():
        if isinstance(value, int | float | str | None) and getattr(cfg, name) != value:
            ours = json.dumps(getattr(cfg, name)) + ("" if name in config else " by default")
            verb = "has" if name in sizes else "records"
            raise Misshapen(
                f"{path}: {name} is {ours}, but {stored.path.name} {verb} {json.dumps(value)}."
            )
    return options


def _typed(config: Mapping[str, Any], path: Path) -> dict[str, Any]:
    hints = typing.get_type_hints(config_class())
    known = [field.name for field in dataclasses.fields(config_class())]
    options = {}
    for name, value in config.items():
        if name not in known:
            alike = difflib.get_close_matches(name, known, 1)
            remedy = f"Did you mean {alike[0]}?" if alike else "Remove it, if it changes nothing."
            raise CircuitsError(
                f"{path}: {name!r} is not an argument of HookedTransformerConfig. {remedy}"
            )
        if name in _CHOICES and value not in _CHOICES[name]:
            choices = ", ".join(map(json.dumps, _CHOICES[name]))
            raise CircuitsError(f"{path}: {name} is one of {choices}, not {json.dumps(value)}.")
        # Earlier releases of TransformerLens wrote null for the activation of no MLP.
        if name not in _DROPPED and not (name == "act_fn" and value is None):
            options[name] = parse(hints[name], value, f"{path}, {name}")
    return options


def shown_sizes(stored: StateDict) -> dict[str, Any]:
    """The arguments that the weights' shapes show."""

    def shape(name: str, axes: int) -> torch.Size:
        if name not in stored.weights or stored.weights[name].ndim != axes:
            raise CircuitsError(f"{stored.path}: {name} is missing, or does not have {axes} axes.")
        return stored.weights[name].shape

    layers = {name.split(".")[1] for name in stored.weights if name.startswith("blocks.")}
    n_heads, d_head, d_model = shape("blocks.0.attn.W_O", 3)
    sizes = {"n_layers": len(layers), "d_model": d_model, "d_head": d_head, "n_heads": n_heads}
    if "pos_embed.W_pos" in stored.weights:
        sizes["n_ctx"] = shape("pos_embed.W_pos", 2)[0]
    sizes |= {"d_vocab": shape("embed.W_E", 2)[0], "d_vocab_out": shape("unembed.W_U", 2)[1]}
    if "blocks.0.attn._W_K" in stored.weights:
        sizes["n_key_value_heads"] = shape("blocks.0.attn._W_K", 3)[0]
    if "blocks.0.mlp.W_gate" in stored.weights:
        sizes["gated_mlp"] = True
    if "blocks.0.mlp.W_out" in stored.weights:
        sizes["d_mlp"] = shape("blocks.0.mlp.W_out", 2)[0]
    elif not any(".mlp." in name for name in stored.weights):
        sizes["attn_only"] = True
    return sizes


def template(stored: StateDict) -> str:
    """A configuration that is refused until its choices are made."""
    config = shown_sizes(stored)
    if "n_ctx" not in config:
        config["n_ctx"] = "CHOOSE the most positions"
        config["positional_embedding_type"] = "CHOOSE rotary or alibi"
    if "blocks.0.ln1.w" in stored.weights:
        config["normalization_type"] = "LN" if "blocks.0.ln1.b" in stored.weights else "RMS"
    else:
        config["normalization_type"] = "CHOOSE null, or LNPre or RMSPre for norms without weights"
    if "d_mlp" in config:
        config["act_fn"] = "CHOOSE relu, gelu, gelu_new, silu or solu"
    config["attention_dir"] = "CHOOSE causal or bidirectional"
    defaults = (
        "Unless you add otherwise, scores are divided by √d_head (attn_scale), a norm's eps is "
        "1e-5, and learned positions are added to the stream (positional_embedding_type)."
    )
    return f"{json.dumps(config, indent=2)}\n{defaults}"
