"""From Hugging Face's model to a HookedTransformer that is shown to give the same logits."""

import copy
import tempfile
from pathlib import Path
from typing import Any

import torch

from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures.transformer import construct
from models.huggingface.original import cause

MAX_POSITIONS = 4096  # where positions are not learned, since each layer keeps tables of them
_TOLERANCE = 1e-4  # of the logits' size
# TransformerLens configures these only by the names of released models. They are Llama's kin.
_LIKE_LLAMA = ("gemma", "gemma2", "gemma3_text", "olmo", "olmo2")
_SYNONYMS = {"swish": "silu", "gelu_python": "gelu", "gelu_accurate": "gelu_new"}


def hooked(original: Any, folder: Path) -> Model:
    """The weights are rearranged by TransformerLens's converters, and not otherwise processed."""
    family = type(original).__name__
    try:
        model = _convert(original)
        gap, size = _difference(model, original)
    except CircuitsError:
        raise
    except Exception as error:  # The converters assume the settings of released models.
        raise CircuitsError(
            f"{folder} holds a {family} that TransformerLens cannot convert ({cause(error)}). "
            "`circuits` may still work on it as a TransformerBridge."
        ) from None
    if not gap <= _TOLERANCE * size:
        raise CircuitsError(
            f"{folder} holds a {family} with a setting that TransformerLens does not reproduce: "
            f"the logits differ from Hugging Face's by {gap:.2g}. "
            "`circuits` may still work on it as a TransformerBridge."
        )
    return model


def _convert(original: Any) -> Model:
    from transformer_lens import loading_from_pretrained as lens

    theirs, family = copy.deepcopy(original.config), type(original).__name__
    theirs.architectures = ["LlamaForCausalLM" if theirs.model_type in _LIKE_LLAMA else family]
    if theirs.model_type == "phi":  # Its own branch reads a setting that transformers 5 moved.
        theirs.architectures = ["GPTNeoXForCausalLM"]
    # Settings that TransformerLens reads under other names.
    if theirs.model_type == "gpt2":
        theirs.n_ctx = theirs.n_positions
    if hasattr(theirs, "hidden_activation"):
        theirs.hidden_act = theirs.hidden_activation
    if theirs.model_type == "olmo":
        theirs.rms_norm_eps = 1e-5
    # It also goes by words in a model's path, so it is shown a folder whose name says nothing.
    with tempfile.TemporaryDirectory() as neutral:
        theirs.save_pretrained(neutral)
        options = lens.convert_hf_model_config(neutral, trust_remote_code=False)
        options |= _corrections(theirs) | {"original_architecture": family}
        options["act_fn"] = _SYNONYMS.get(options["act_fn"], options["act_fn"])
        if options.get("positional_embedding_type", "standard") != "standard":
            options["n_ctx"] = min(options["n_ctx"], MAX_POSITIONS)
        options |= {"dtype": torch.float32, "tokenizer_name": None, "trust_remote_code": False}
        model = construct(**options)
        weights = lens.get_pretrained_state_dict(neutral, model.cfg, original)
    model.load_state_dict(lens.fill_missing_keys(model, weights), strict=False)
    return model


def _corrections(theirs: Any) -> dict[str, Any]:
    """Settings that TransformerLens takes to be those of the released models."""
    kind, found = theirs.model_type, {}
    if kind in ("gpt2", "gptj") and theirs.n_inner:
        found["d_mlp"] = theirs.n_inner
    if kind == "gpt_neo" and theirs.intermediate_size:
        found["d_mlp"] = theirs.intermediate_size
    if kind in ("gpt_neox", "phi"):
        found["rotary_base"] = theirs.rope_parameters["rope_theta"]
    if kind in ("llama", *_LIKE_LLAMA) and getattr(theirs, "head_dim", None):
        found |= {"d_head": theirs.head_dim, "rotary_dim": theirs.head_dim}
    if kind == "olmo":
        found |= {"normalization_type": "LN", "final_rms": False, "clip_qkv": theirs.clip_qkv}
    if kind in ("gemma2", "gemma3_text"):
        found |= {
            "use_normalization_before_and_after": True,
            "attn_scale": theirs.query_pre_attn_scalar**0.5,
            "attn_scores_soft_cap": theirs.attn_logit_softcapping or -1.0,
            "output_logits_soft_cap": theirs.final_logit_softcapping or -1.0,
            "use_local_attn": True,
            "window_size": theirs.sliding_window,
            "attn_types": ["local" if "sliding" in t else "global" for t in theirs.layer_types],
        }
    if kind == "gemma3_text":
        found |= {
            "use_qk_norm": True,
            "rotary_base": theirs.rope_parameters["full_attention"]["rope_theta"],
            "rotary_base_local": theirs.rope_parameters["sliding_attention"]["rope_theta"],
        }
    return found


def _difference(model: Model, original: Any) -> tuple[float, float]:
    """The largest gap between the two models' logits on random inputs, and the largest logit."""
    cfg, generator = model.cfg, torch.Generator().manual_seed(0)
    # Long enough to pass the edge of a window, where a small model makes that cheap.
    length = min(cfg.n_ctx, max(32, min(512, 2 * 10**9 // original.num_parameters())))
    tokens = torch.randint(cfg.d_vocab, (2, length), generator=generator)
    with torch.no_grad():
        ours = model(tokens, attention_mask=torch.ones_like(tokens))
        theirs = original(tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits
    return float((ours - theirs).abs().max()), float(theirs.abs().max())
