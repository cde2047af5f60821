"""A float64 forward pass in which each receiver builds its own stream, and models to hold it to.

It uses nothing of `circuits`, and of a model only its weights and its description.
"""

import torch
from torch.nn import functional

from models import PostNorm, Transformer

VOCAB, CONTEXT = 7, 6
ACTIVATIONS = {"relu": torch.relu, "gelu": functional.gelu, "tanh": torch.tanh}


def draw(rng, kind):
    """A `PostNorm`, or a `Transformer` that lacks some of its norms."""
    settings = {
        "n_layers": rng.choice([2, 2, 3]),
        "n_heads": 2,
        "d_model": rng.choice([8, 9]),
        "d_head": 4,
        "d_mlp": rng.choice([6, 6, None]),
        "positions": True,
        "dtype": rng.choice(["float32", "float64"]),
        "eps": rng.choice([1e-5, 0.1]),
        "normalization": rng.choice(["LN", "RMS"]),
        "final_norm": rng.random() < 0.5,
        "causal": rng.random() < 0.5,
        "attn_scale": rng.choice([None, 1.0]),
        "answer_at": rng.choice([None, None, 0, -2]),
    }
    if settings["d_mlp"]:
        settings["activation"] = rng.choice(sorted(ACTIVATIONS))
    if settings["causal"] and settings["answer_at"] == 0:
        settings["answer_at"] = 3
    if kind is Transformer:
        settings |= {"block_norms": not settings["final_norm"], "biases": True}
    return kind(VOCAB, CONTEXT, **settings)


def build(spec, seed):
    """Every weight is random, gains and biases too."""
    model, generator = spec.build(), torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        is_gain = name.endswith((".w", ".weight"))
        weight.data.copy_(0.4 * torch.randn(weight.shape, generator=generator) + is_gain)
    return model


class Forward:
    """`sent(sender, receiver, output)` gives what an edge carries, by default the output.

    With `scales` from another pass, each norm keeps that scale. `outputs` has each sender's,
    `inputs` each head's `.q`, `.k` and `.v`, and `logits` is at the answer.
    """

    def __init__(self, spec, model, tokens, sent=lambda s, r, output: output, scales=None):
        self.w = {name: weight.detach().double() for name, weight in model.named_parameters()}
        self.spec, self.sent, self.scales = spec, sent, dict(scales or {})
        self.post = isinstance(spec, PostNorm)
        self.at = -1 if spec.answer_at is None else spec.answer_at
        embedded = self.weight("W_E", "embed.W_E")[tokens]
        self.outputs = {"embed": embedded + self.w["pos_embed.W_pos"][: tokens.shape[1]]}
        self.inputs, self.scores, self.sublayers, self.streams = {}, {}, [], {}
        for layer in range(spec.n_layers):
            block, heads = f"blocks.{layer}", [f"L{layer}H{h}" for h in range(spec.n_heads)]
            for index, head in enumerate(heads):
                self.outputs[head] = self.attend(block, index, head)
            self.sublayers.append((heads, self.w[f"{block}.attn.b_O"], f"{block}.ln1"))
            if spec.d_mlp:
                x = self.read(name := f"L{layer}.mlp", f"{block}.ln2")
                w_in, b_in, w_out, b_out = (
                    self.w[f"{block}.mlp.{part}"] for part in ("W_in", "b_in", "W_out", "b_out")
                )
                self.outputs[name] = ACTIVATIONS[spec.activation](x @ w_in + b_in) @ w_out + b_out
                self.sublayers.append(([name], 0, f"{block}.ln2"))
            self.streams[f"L{layer}.resid_post"] = self.stream(f"L{layer}.resid_post")
        self.logits = self.unembed(self.stream("logits"))

    def weight(self, *names):
        return next((self.w[name] for name in names if name in self.w), None)

    def norm(self, x, path, reader):
        if (gain := self.weight(f"{path}.weight", f"{path}.w")) is None:
            return x
        if self.spec.normalization == "LN":
            x = x - x.mean(-1, keepdim=True)
        own = (x.square().mean(-1, keepdim=True) + self.spec.eps).sqrt()
        bias = self.weight(f"{path}.bias", f"{path}.b")
        return x / self.scales.setdefault((path, reader), own) * gain + (
            0 if bias is None else bias
        )

    def stream(self, receiver):
        x = self.sent("embed", receiver, self.outputs["embed"])
        for senders, bias, norm in self.sublayers:
            x = x + bias + sum(self.sent(name, receiver, self.outputs[name]) for name in senders)
            x = self.norm(x, norm, receiver) if self.post else x
        return x

    def read(self, receiver, norm):
        stream = self.stream(receiver)
        return stream if self.post else self.norm(stream, norm, receiver)

    def unembed(self, stream):
        logits = self.norm(stream, "ln_final", "logits") @ self.weight("W_U", "unembed.W_U")
        return (logits + self.weight("b_U", "unembed.b_U"))[:, self.at]

    def attend(self, block, index, head):
        for part in "qkv":
            weight, bias = (self.w[f"{block}.attn.{kind}_{part.upper()}"][index] for kind in "Wb")
            name = f"{head}.{part}"
            self.inputs[name] = self.read(name, f"{block}.ln1") @ weight + bias
        q, k, v = (self.inputs[f"{head}.{part}"] for part in "qkv")
        scores = q @ k.mT / (self.spec.attn_scale or self.spec.d_head**0.5)
        if self.spec.causal:
            scores = scores.masked_fill(torch.ones_like(scores[0]).triu(1).bool(), -torch.inf)
        self.scores[head] = scores
        return scores.softmax(-1) @ v @ self.w[f"{block}.attn.W_O"][index]
