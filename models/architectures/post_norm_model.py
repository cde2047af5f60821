"""The forward pass of a `PostNorm` model, with a HookedTransformer's hook names."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

from circuits.errors import CircuitsError
from models.architectures.hooked import MLP, Config, blank, per_head
from models.architectures.variations import ACTIVATIONS

Stream = Float[Tensor, "batch pos d_model"]


def _norm(spec: Any) -> nn.Module:
    return (nn.LayerNorm if spec.normalization == "LN" else nn.RMSNorm)(spec.d_model, spec.eps)


class _PostNormAttention(nn.Module):
    plain_forward = True

    def __init__(self, cfg: Config, scale: float | None) -> None:
        super().__init__()
        heads, d_model, d_head = cfg.n_heads, cfg.d_model, cfg.d_head
        self.attn_scale, self.causal = scale or d_head**0.5, cfg.attention_dir == "causal"
        self.W_Q, self.W_K, self.W_V = (blank(heads, d_model, d_head) for _ in "QKV")
        self.b_Q, self.b_K, self.b_V = (blank(heads, d_head) for _ in "QKV")
        self.W_O, self.b_O = blank(heads, d_head, d_model), blank(d_model)
        self.hook_q, self.hook_k, self.hook_v = HookPoint(), HookPoint(), HookPoint()
        self.hook_pattern, self.hook_z = HookPoint(), HookPoint()

    def forward(self, x: Stream) -> Stream:
        q = self.hook_q(per_head(x, self.W_Q, self.b_Q)).transpose(1, 2)
        k = self.hook_k(per_head(x, self.W_K, self.b_K)).transpose(1, 2)
        v = self.hook_v(per_head(x, self.W_V, self.b_V)).transpose(1, 2)
        scores = q / self.attn_scale @ k.mT
        if self.causal:
            future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
            scores.masked_fill_(future, -torch.inf)
        z = self.hook_z((self.hook_pattern(scores.softmax(-1)) @ v).transpose(1, 2))
        return z.flatten(2) @ self.W_O.flatten(0, 1) + self.b_O


class _PostNormBlock(nn.Module):
    plain_forward = True

    def __init__(self, cfg: Config, spec: Any) -> None:
        super().__init__()
        self.attn_only = cfg.attn_only
        self.attn = _PostNormAttention(cfg, spec.attn_scale)
        if not cfg.attn_only:
            self.mlp = MLP(cfg.d_model, spec.d_mlp, cfg.d_model, ACTIVATIONS[spec.activation])
        self.ln1 = _norm(spec)
        self.hook_resid_pre, self.hook_attn_out = HookPoint(), HookPoint()
        if not cfg.attn_only:
            self.ln2 = _norm(spec)
            self.hook_resid_mid, self.hook_mlp_out = HookPoint(), HookPoint()
        self.hook_resid_post = HookPoint()

    def forward(self, x: Stream) -> Stream:
        x = self.hook_resid_pre(x)
        x = self.ln1(x + self.hook_attn_out(self.attn(x)))
        if not self.attn_only:
            x = self.hook_resid_mid(x)
            x = self.ln2(x + self.hook_mlp_out(self.mlp(x)))
        return self.hook_resid_post(x)


class PostNormModel(HookedRootModule):
    plain_forward = True  # So the dense evaluator may stand in for it, once it has checked that.

    def __init__(self, architecture: Any) -> None:
        super().__init__()
        self.architecture = spec = architecture
        self.cfg = cfg = Config(
            n_layers=spec.n_layers,
            n_heads=spec.n_heads,
            d_model=spec.d_model,
            d_head=spec.d_head,
            d_vocab=spec.d_vocab,
            d_vocab_out=spec.n_outputs,
            n_ctx=spec.n_ctx,
            attention_dir="causal" if spec.causal else "bidirectional",
            attn_only=spec.d_mlp is None,
            d_mlp=spec.d_mlp,
        )
        self.answer_at = spec.answer_at
        self.W_E = blank(cfg.d_vocab, cfg.d_model)
        table = blank(cfg.n_ctx, cfg.d_model).requires_grad_(spec.positions)
        self.pos_embed = nn.ParameterDict({"W_pos": table})
        self.blocks = nn.ModuleList(_PostNormBlock(cfg, spec) for _ in range(cfg.n_layers))
        self.ln_final = _norm(spec) if spec.final_norm else nn.Identity()
        self.W_U, self.b_U = blank(cfg.d_model, cfg.d_vocab_out), blank(cfg.d_vocab_out)
        self.setup()

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos output"]:
        if (length := tokens.shape[1]) > self.cfg.n_ctx:
            raise CircuitsError(
                f"The inputs have {length} positions; the model takes {self.cfg.n_ctx}."
            )
        x = nn.functional.embedding(tokens, self.W_E) + self.pos_embed["W_pos"][:length]
        for block in self.blocks:
            x = block(x)
        return self.ln_final(x) @ self.W_U + self.b_U
