"""TransformerLens's options for a Hugging Face configuration."""

import copy
import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

MAX_POSITIONS = 4096  # where positions are not learned: the whole context is checked on loading
# TransformerLens configures these only by the names of released models, or by a setting that
# transformers 5 moved. It is told of a relative.
_RELATIVES = {
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text", "olmo", "olmo2"), "LlamaForCausalLM"),
    "phi": "GPTNeoXForCausalLM",
}
_SYNONYMS = {"swish": "silu", "gelu_python": "gelu", "gelu_accurate": "gelu_new"}


class _Wordless(str):
    """A path in which TransformerLens finds no word. It takes any with `gemma` for a Gemma."""

    def __contains__(self, word: object) -> bool:
        return False

    def lower(self) -> str:
        return self


@contextmanager
def wordless_folder() -> Iterator[str]:
    """A temporary folder whose path tells TransformerLens nothing."""
    with tempfile.TemporaryDirectory() as folder:
        yield _Wordless(folder)


def lens_options(config: Any, family: str) -> dict[str, Any]:
    """The arguments of a HookedTransformerConfig. `family` names Hugging Face's class."""
    from transformer_lens.loading_from_pretrained import convert_hf_model_config

    config, defaults = copy.deepcopy(config), type(config)()
    config.architectures = [_RELATIVES.get(config.model_type, family)]
    # Settings that TransformerLens reads under other names.
    if config.model_type == "gpt2":
        config.n_ctx = config.n_positions
    if hasattr(defaults, "hidden_activation"):
        config.hidden_act = config.hidden_activation
    if config.model_type == "olmo":
        config.rms_norm_eps = 1e-5
    with wordless_folder() as folder:
        config.save_pretrained(folder)
        options = convert_hf_model_config(folder, trust_remote_code=False)

    options |= _corrections(config)
    options["act_fn"] = _SYNONYMS.get(options["act_fn"], options["act_fn"])
    # A configuration may hold keys that its family never reads, hence the look at the defaults.
    if getattr(defaults, "layer_types", None):
        options |= _windows(config)
    if options.get("positional_embedding_type", "standard") != "standard":
        bounded = hasattr(defaults, "max_position_embeddings")
        options["n_ctx"] = min(
            config.max_position_embeddings if bounded else math.inf, MAX_POSITIONS
        )
    if getattr(defaults, "rope_parameters", None):
        options |= _rotary(config, options)
    return options | {
        "original_architecture": family,
        "dtype": torch.float32,
        "tokenizer_name": None,
        "trust_remote_code": False,
    }


def _corrections(config: Any) -> dict[str, Any]:
    """Settings that TransformerLens takes to be those of the released models."""
    kind, options = config.model_type, dict[str, Any]()
    if kind in ("gpt2", "gptj"):
        options |= {"d_mlp": config.n_inner or 4 * config.n_embd, "eps": config.layer_norm_epsilon}
    if kind == "gpt_neo" and config.intermediate_size:
        options["d_mlp"] = config.intermediate_size
    if kind == "olmo":
        options |= {"normalization_type": "LN", "final_rms": False, "clip_qkv": config.clip_qkv}
    if kind == "gpt_oss" and getattr(config, "swiglu_limit", 7) != 7:
        # It acts only on large activations, which no sample of inputs need reach.
        raise NotImplementedError("its swiglu_limit is always 7")
    if kind.startswith("gemma"):
        options["n_key_value_heads"] = config.num_key_value_heads
    if kind in ("gemma2", "gemma3_text"):
        options |= {
            "use_normalization_before_and_after": True,
            "attn_scale": config.query_pre_attn_scalar**0.5,
            "output_logits_soft_cap": config.final_logit_softcapping or -1.0,
            "use_qk_norm": kind == "gemma3_text",
        }
    if kind == "gemma2":
        options["attn_scores_soft_cap"] = config.attn_logit_softcapping or -1.0
    return options


def _windows(config: Any) -> dict[str, Any]:
    kinds = ["local" if kind == "sliding_attention" else "global" for kind in config.layer_types]
    window = config.sliding_window
    return {"use_local_attn": "local" in kinds, "attn_types": kinds, "window_size": window}


def _rotary(config: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    local = config.rope_parameters.get("sliding_attention")
    d_head, share = options["d_head"], 1.0
    if config.model_type != "gpt_neox":
        d_head = getattr(config, "head_dim", None) or d_head
    if config.model_type in ("gpt_neox", "phi", "phi3"):
        share = rope.get("partial_rotary_factor", 1.0)
    rotary = {
        "d_head": d_head,
        "rotary_dim": int(share * d_head),
        "rotary_base": rope["rope_theta"],
        "rotary_base_local": local["rope_theta"] if local else None,
    }
    kind, factor = rope.get("rope_type"), rope.get("factor")
    trained = rope.get("original_max_position_embeddings", config.max_position_embeddings)
    if kind == "linear":
        rotary["rotary_scaling_factor"] = factor
    elif kind == "llama3":
        rotary |= {
            "use_NTK_by_parts_rope": True,
            "NTK_original_ctx_len": trained,
            "NTK_by_parts_factor": factor,
            "NTK_by_parts_low_freq_factor": rope["low_freq_factor"],
            "NTK_by_parts_high_freq_factor": rope["high_freq_factor"],
        }
    elif kind == "yarn":
        factor = factor or config.max_position_embeddings / trained
        gain = rope.get("attention_factor") or 1 + 0.1 * math.log(max(factor, 1))
        rotary |= {
            "use_yarn_rope": True,
            "yarn_global_attn_only": bool(local) and local.get("rope_type") != "yarn",
            "yarn_factor": factor,
            "yarn_attention_factor": gain,
            "yarn_beta_fast": rope.get("beta_fast") or 32.0,
            "yarn_beta_slow": rope.get("beta_slow") or 1.0,
            "yarn_original_max_position_embeddings": trained,
            "yarn_truncate": rope.get("truncate", True),
        }
    return rotary
