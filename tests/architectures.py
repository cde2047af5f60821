"""Random HookedTransformers, drawn from every option of their configuration."""

import torch
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.utilities.activation_functions import SUPPORTED_ACTIVATIONS

VOCAB, CONTEXT = 9, 8
POST_NORM = ["Olmo2ForCausalLM", "Olmo3ForCausalLM"]
JOINT_QK_NORM = ["OlmoeForCausalLM", *POST_NORM]

# Fields that leave the function of a HookedTransformer with given weights as it is.
INCIDENTAL = {
    "records": "model_name n_params from_checkpoint checkpoint_index checkpoint_label_type "
    "checkpoint_value",
    "initial weights": "seed init_mode init_weights initializer_range",
    "text": "tokenizer_name tokenizer_prepends_bos default_prepend_bos trust_remote_code",
    "hardware": "device n_devices load_in_4bit quantization_method",
    "read by other classes only": "relative_attention_max_distance relative_attention_num_buckets "
    "decoder_start_token_id tie_word_embeddings layer_norm_folding uses_rms_norm",
}


def draw_ordinary(rng):
    """Options of the models that people study every day. No analysis may refuse these."""
    layers, heads = rng.choice([1, 2, 2, 3]), rng.choice([2, 4])
    options = {
        "n_layers": layers,
        "n_heads": heads,
        "d_head": rng.choice([4, 8]),
        "d_model": rng.choice([12, 16]),
        "d_mlp": rng.choice([8, 12]),
        "n_ctx": rng.choice([CONTEXT, 2 * CONTEXT]),
        "d_vocab": rng.choice([VOCAB, VOCAB + 2]),
        "d_vocab_out": rng.choice([-1, VOCAB + 1]),
        "dtype": rng.choice([torch.float32] * 4 + [torch.float64, torch.float16, torch.bfloat16]),
        "normalization_type": rng.choice(["LN", "LNPre", "RMS", "RMSPre", None]),
        "positional_embedding_type": rng.choice(["standard", "rotary"]),
        "act_fn": rng.choice(sorted(SUPPORTED_ACTIVATIONS)),
        "eps": rng.choice([1e-5, 1e-2]),
    }
    windows = ["local", *rng.choices(["local", "global"], k=layers - 1)]
    gemma = {
        "normalization_type": "RMS",
        "use_normalization_before_and_after": True,
        "attn_scores_soft_cap": 3.0,
        "output_logits_soft_cap": 4.0,
    }
    features = [
        {"attn_only": True},
        {"gated_mlp": True},
        {"n_key_value_heads": rng.choice([1, heads // 2])},
        {"parallel_attn_mlp": True},
        {"use_local_attn": True, "window_size": rng.choice([2, 3]), "attn_types": windows},
        {"attention_dir": "bidirectional"},
        gemma,
        {"final_rms": True},
        {"rotary_dim": 2, "rotary_base": 50},
        {"rotary_adjacent_pairs": True},
        {"use_attn_scale": False},
        {"attn_scale": 3.0},
        {"scale_attn_by_inverse_layer_idx": True},
        {"use_attn_result": True},
        {"use_hook_tokens": True, "use_hook_mlp_in": True},
        rng.choice([{"use_split_qkv_input": True}, {"use_attn_in": True}]),
    ]
    for feature in features:
        if rng.random() < 0.25:
            options |= feature
    return _buildable(options)


def draw_unusual(rng):
    """An ordinary model with one to three rarer features."""
    options = draw_ordinary(rng)
    rotary = {"positional_embedding_type": "rotary"}
    experts = {"num_experts": 3, "experts_per_token": 2, "norm_topk_prob": rng.random() < 0.5}
    # A rounding error can change the choice of an expert.
    experts |= {"attn_only": False, "gated_mlp": True, "act_fn": "silu", "dtype": torch.float32}
    olmo = {"normalization_type": "RMS", "d_model": options["n_heads"] * options["d_head"]}
    by_parts = {
        "use_NTK_by_parts_rope": True,
        "NTK_by_parts_low_freq_factor": 0.5,
        "NTK_by_parts_high_freq_factor": 2.0,
        "NTK_by_parts_factor": 4.0,
        "NTK_original_ctx_len": 8,
    }
    yarn = {
        "use_yarn_rope": True,
        "yarn_factor": 4.0,
        "yarn_attention_factor": 1.3,
        "yarn_beta_fast": 2.0,
        "yarn_beta_slow": 0.5,
        "yarn_original_max_position_embeddings": 16,
        "yarn_truncate": rng.random() < 0.5,
        "yarn_global_attn_only": rng.random() < 0.5,
    }
    features = [
        {"positional_embedding_type": "shortformer"},
        {"positional_embedding_type": "alibi"},
        {"post_embedding_ln": True},
        {"use_qk_norm": True},
        {"clip_qkv": 1.0},
        {"use_attention_sinks": True},
        {"use_logn_attn": True, "train_seq_length": 3},
        {"n_key_value_heads": 1, "ungroup_grouped_query_attention": True},
        {"attn_scores_soft_cap": 1.0},
        {"output_logits_soft_cap": 1.0},
        {"original_architecture": "OlmoForCausalLM", "normalization_type": "LNPre"},
        {"original_architecture": rng.choice(JOINT_QK_NORM), **olmo},
        {"original_architecture": "Olmo2ForCausalLM", **olmo},
        experts | {"original_architecture": rng.choice([None, "GptOssForCausalLM"])},
        rotary | {"use_dynamic_ntk_rope": True, "train_seq_length": 3, "rotary_dim": 4},
        rotary | {"rotary_base_local": 5, "rotary_scaling_factor": 2.0},
        rotary | by_parts,
        rotary | yarn,
    ]
    for feature in rng.sample(features, rng.randint(1, 3)):
        options |= feature
    return _buildable(options)


def _buildable(options):
    """Leave out the combinations that TransformerLens itself cannot build or run."""
    drop = []
    if options.get("attn_only"):
        drop.append("parallel_attn_mlp")
    if (options["normalization_type"] or "").startswith("LN"):
        drop.append("use_normalization_before_and_after")
    if options.get("original_architecture") in JOINT_QK_NORM:
        drop += ["use_qk_norm", "ungroup_grouped_query_attention"]
    if "n_key_value_heads" in options:
        drop.append("use_attn_in")
        if options["positional_embedding_type"] == "shortformer":
            drop.append("use_split_qkv_input")
    return {name: value for name, value in options.items() if name not in drop}


def build(options, rng):
    """Every weight is random, gains and biases too, and attention is far from uniform."""
    model = HookedTransformer(HookedTransformerConfig(**options, device="cpu", init_weights=False))
    generator = torch.Generator().manual_seed(rng.randrange(2**32))
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        if name.endswith(".w"):
            weight.data.copy_(1 + 0.2 * noise)
        else:
            weight.data.copy_(noise * (0.7 if "embed.W_" in name else 0.22))
    if hasattr(model, "pos_embed") and rng.random() < 0.3:
        model.pos_embed.W_pos.data.zero_()
    return model
