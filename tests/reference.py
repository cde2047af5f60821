"""An independent float64 forward pass, and models to try things on. Uses nothing of `circuits`."""

import copy

import numpy as np
import torch

from models import Transformer


def forward(model, tokens, edits=None):
    """Logits [n, pos, vocab] and every activation. `edits` maps a site's name to a function."""
    w = {name: p.detach().double().numpy() for name, p in model.named_parameters()}
    tokens, seen = np.asarray(tokens), {}
    length = tokens.shape[1]

    def site(name, value):
        seen[name] = (edits or {}).get(name, lambda x: x)(value.copy())
        return seen[name]

    def norm(x, name):
        if f"{name}.w" not in w:
            return x
        x = x - x.mean(-1, keepdims=True)
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * w[f"{name}.w"] + w[f"{name}.b"]

    x = w["embed.W_E"][tokens] + w["pos_embed.W_pos"][:length]
    for layer in range(model.cfg.n_layers):
        block = f"blocks.{layer}"
        x = site(f"L{layer}.resid_pre", x)
        read, out = norm(x, f"{block}.ln1"), w[f"{block}.attn.b_O"]
        for h in range(model.cfg.n_heads):
            head = f"L{layer}H{h}"
            q, k, v = (
                site(
                    f"{head}.{m.lower()}",
                    read @ w[f"{block}.attn.W_{m}"][h] + w[f"{block}.attn.b_{m}"][h],
                )
                for m in "QKV"
            )
            scores = q @ k.transpose(0, 2, 1) / np.sqrt(model.cfg.d_head)
            scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
            pattern = np.exp(scores - scores.max(-1, keepdims=True))
            pattern = site(f"{head}.pattern", pattern / pattern.sum(-1, keepdims=True))
            out = out + site(head, pattern @ v) @ w[f"{block}.attn.W_O"][h]
        x = x + site(f"L{layer}.attn", out)
        if not model.cfg.attn_only:
            x = site(f"L{layer}.resid_mid", x)
            hidden = norm(x, f"{block}.ln2") @ w[f"{block}.mlp.W_in"] + w[f"{block}.mlp.b_in"]
            hidden = hidden.clip(0) @ w[f"{block}.mlp.W_out"] + w[f"{block}.mlp.b_out"]
            x = x + site(f"L{layer}.mlp", hidden)
        x = site(f"L{layer}.resid_post", x)
    return norm(x, "ln_final") @ w["unembed.W_U"] + w["unembed.b_U"], seen


def random_model(task, seed=0, scale=0.5, **options):
    """Large enough weights for attention to be far from uniform."""
    shape = {"n_heads": 3, "d_model": 10, "d_head": 4} | options
    model = Transformer(len(task.vocab.tokens), task.n_positions, **shape).build()
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.normal_(0, scale, generator=generator)
    return model


def relabelled(model, task, seed):
    """The same circuit with symbols and heads shuffled, and a function that renames them."""
    rng, new = np.random.default_rng(seed), copy.deepcopy(model)
    symbols, names = task.vocab.symbols, {}
    order = rng.permutation(len(symbols))
    new.embed.W_E.data[: len(order)] = model.embed.W_E.data[order]
    names |= {symbols[old]: symbols[now] for now, old in enumerate(order)}
    for layer, block in enumerate(new.blocks):
        order = rng.permutation(model.cfg.n_heads)
        for matrix in (block.attn.W_Q, block.attn.W_K, block.attn.W_V, block.attn.W_O):
            matrix.data = matrix.data[order]
        names |= {f"L{layer}H{old}": f"L{layer}H{now}" for now, old in enumerate(order)}
    return new, lambda name: names.get(name, name)


def close(ours, theirs, tolerance=2e-4):
    theirs = np.asarray(theirs)
    assert tuple(ours.shape) == theirs.shape
    np.testing.assert_allclose(ours, theirs, atol=tolerance * max(1, np.abs(theirs).max()), rtol=0)
