"""Tiny random models of other people's kinds."""

import copy
import warnings

import torch

SIZES = {"n_layers": 2, "d_model": 16, "d_head": 4, "n_heads": 4, "n_ctx": 12, "d_vocab": 20}
TOKENS, OTHER = torch.randint(3, 20, (2, 6, 7), generator=torch.Generator().manual_seed(1))
LENGTHS = torch.tensor([7, 4, 5, 7, 3, 6])
REAL = torch.arange(7) < LENGTHS[:, None]
ROWS = [row[:n].tolist() for row, n in zip(TOKENS, LENGTHS, strict=True)]


def scrambled(model):
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        is_gain = weight.ndim == 1 and name.endswith((".w", "weight"))
        weight.data.copy_(0.3 * torch.randn(weight.shape, generator=generator) + is_gain)
    return model.eval().requires_grad_(False)


def tiny(kind="HookedTransformer", **options):
    with warnings.catch_warnings(), torch.random.fork_rng():
        warnings.simplefilter("ignore")
        import transformer_lens as lens

        config = lens.HookedTransformerConfig(**SIZES | {"act_fn": "gelu"} | options, device="cpu")
        return scrambled(getattr(lens, kind)(config))


def bridge(family, **options):
    """A bridge over a Hugging Face model, and an untouched copy of that model."""
    with warnings.catch_warnings(), torch.random.fork_rng():
        warnings.simplefilter("ignore")
        import transformers
        from transformer_lens.model_bridge.sources import build_bridge_from_module

        sizes = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 2, "pad_token_id": 0}
        sizes |= {"num_attention_heads": 4, "max_position_embeddings": 12, "bos_token_id": 1}
        if family != "GPT2":
            sizes |= {"intermediate_size": 32}
        if not family.startswith("GPT"):
            sizes |= {"num_key_value_heads": 2}
        config = getattr(transformers, f"{family}Config")(
            **sizes | options, eos_token_id=2, attn_implementation="eager"
        )
        name = "GPT2LMHeadModel" if family == "GPT2" else f"{family}ForCausalLM"
        inner = scrambled(getattr(transformers, name)(config))
        plain = copy.deepcopy(inner)
        bridged = build_bridge_from_module(inner, name, hf_config=config)
        return bridged.requires_grad_(False), plain


def with_tokenizer(model, side="right", pad="<pad>"):
    """Words `w3` to `w19`. With `pad="<s>"`, padding, BOS and EOS are one token, as in GPT-2."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    names = ["<pad>", "<s>", "<unk>", *(f"w{i}" for i in range(3, 20))]
    words = Tokenizer(models.WordLevel({n: i for i, n in enumerate(names)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    model.tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token=pad, bos_token="<s>", eos_token="<s>", padding_side=side
    )
    model.cfg.tokenizer_prepends_bos = False
    return model


def alone(model, rows=ROWS):
    """Each row's logits at its last token, run with no padding."""
    return torch.cat([model(torch.tensor([row]))[:, -1] for row in rows])


def seen(model, tokens, name):
    return model.run_with_cache(tokens, names_filter=name)[1][name]
