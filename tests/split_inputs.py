"""A circuit's logits by hooks on TransformerLens's split inputs, with no code of ours."""

import torch

SPLIT = {"use_split_qkv_input": True, "use_attn_result": True, "use_hook_mlp_in": True}


def sender_outputs(model, tokens):
    """Each sender's output, and the stream that each kind of receiver reads."""
    _, cache = model.run_with_cache(tokens)
    outputs = {"embed": cache["resid_pre", 0]}
    for layer in range(model.cfg.n_layers):
        for head in range(model.cfg.n_heads):
            outputs[f"L{layer}H{head}"] = cache["result", layer][:, :, head]
        outputs[f"L{layer}.pre"] = cache["resid_pre", layer]
        if not model.cfg.attn_only:
            outputs[f"L{layer}.mlp"] = cache["mlp_out", layer]
            outputs[f"L{layer}.mid"] = cache[f"blocks.{layer}.hook_mlp_in"]
    return outputs | {"last": cache["resid_post", -1]}


def logits(model, clean, reference, edges):
    """`reference` is `sender_outputs` on the corrupt input, or their mean. `edges` has weights."""
    now, n_heads, last = {}, model.cfg.n_heads, model.cfg.n_layers - 1

    def read(receiver, stream):
        changes = [w * (now[s] - reference[s]) for (s, r), w in edges.items() if r == receiver]
        return sum(changes, reference[stream].expand_as(now["embed"]))

    def keep(x, hook):
        if hook.name.endswith("result"):
            now.update({f"L{hook.layer()}H{h}": x[:, :, h] for h in range(n_heads)})
        else:
            now["embed" if "resid" in hook.name else f"L{hook.layer()}.mlp"] = x.clone()

    def into_heads(x, hook):
        layer, part = hook.layer(), hook.name[-7]
        return torch.stack(
            [read(f"L{layer}H{h}.{part}", f"L{layer}.pre") for h in range(n_heads)], 2
        )

    def into_mlp(x, hook):
        return read(f"L{hook.layer()}.mlp", f"L{hook.layer()}.mid")

    hooks = [
        ("blocks.0.hook_resid_pre", keep),
        (lambda name: name.endswith(("hook_result", "hook_mlp_out")), keep),
        (lambda name: name.endswith(("q_input", "k_input", "v_input")), into_heads),
        (lambda name: name.endswith("hook_mlp_in") and not model.cfg.attn_only, into_mlp),
        (f"blocks.{last}.hook_resid_post", lambda x, hook: read("logits", "last")),
    ]
    return model.run_with_hooks(clean, fwd_hooks=hooks)
