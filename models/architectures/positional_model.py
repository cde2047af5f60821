"""The forward pass of a `Positional` model, with a HookedTransformer's hook names."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

from circuits.errors import CircuitsError
from models.architectures.hooked import MLP, Config, blank, observed, per_head

Stream = Float[Tensor, "batch pos d_model"]
Codes = Float[Tensor, "pos code"]


def position_codes(kind: str, n: int) -> Codes:
    places = torch.arange(n)[:, None]
    if kind == "binary":
        return (places >> torch.arange((n - 1).bit_length()) & 1) * 2.0 - 1
    if kind == "sinusoidal":
        angles = _angles(n, 2 * max(1, (n - 1) // 4))
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
    return torch.eye(n)


def _angles(n: int, width: int) -> Float[Tensor, "pos pair"]:
    return torch.arange(n)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)


class _PositionalAttention(nn.Module):
    def __init__(self, cfg: Config, sees: str, d_code: int, rope: bool) -> None:
        super().__init__()
        self.sees, self.rope = sees, rope
        heads, width = cfg.n_heads, cfg.d_model * ("X" in sees) + d_code * ("P" in sees)
        self.attn_scale = width**0.5
        self.W_Q, self.b_Q = blank(heads, width, width), blank(heads, width)
        self.W_K, self.b_K = blank(heads, width, width), blank(heads, width)
        self.W_V, self.b_V = blank(heads, cfg.d_model, cfg.d_head), blank(heads, cfg.d_head)
        self.W_O, self.b_O = blank(heads, cfg.d_head, cfg.d_model), blank(cfg.d_model)
        self.hook_q, self.hook_k, self.hook_v = HookPoint(), HookPoint(), HookPoint()
        self.hook_pattern, self.hook_z = HookPoint(), HookPoint()

    def forward(self, x: Stream, codes: Codes) -> Stream:
        seen = codes.expand(len(x), -1, -1)
        if self.sees != "P":
            seen = x if self.sees == "X" else torch.cat([x, seen], -1)
        elif not observed(self.hook_q, self.hook_k):
            seen = seen[:1]  # The same for every input, so computed once.
        q = self._rotate(self.hook_q(per_head(seen, self.W_Q, self.b_Q)))
        k = self._rotate(self.hook_k(per_head(seen, self.W_K, self.b_K)))
        pattern = (q.transpose(1, 2) @ k.permute(0, 2, 3, 1) / self.attn_scale).softmax(-1)
        pattern = self.hook_pattern(pattern.expand(len(x), -1, -1, -1))
        values = self.hook_v(per_head(x, self.W_V, self.b_V))
        z = self.hook_z((pattern @ values.transpose(1, 2)).transpose(1, 2))
        return nn.functional.linear(z.flatten(2), self.W_O.flatten(0, 1).T, self.b_O)

    def _rotate(self, x: Float[Tensor, "n pos head d"]) -> Float[Tensor, "n pos head d"]:
        if not self.rope:
            return x
        angles = _angles(x.shape[1], x.shape[3]).to(x)[:, None]
        (a, b), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


class _PositionalBlock(nn.Module):
    def __init__(self, cfg: Config, attention: _PositionalAttention, d_mlp: int) -> None:
        super().__init__()
        self.attn, self.mlp = attention, MLP(2 * cfg.d_model, d_mlp, cfg.d_model)
        self.hook_resid_pre, self.hook_attn_out = HookPoint(), HookPoint()
        self.hook_mlp_out, self.hook_resid_post = HookPoint(), HookPoint()

    def forward(self, x: Stream, codes: Codes) -> Stream:
        x = self.hook_resid_pre(x)
        both = torch.cat([x, self.hook_attn_out(self.attn(x, codes))], -1)
        return self.hook_resid_post(self.hook_mlp_out(self.mlp(both)))


class PositionalModel(HookedRootModule):
    """A shorter input keeps the last position code for its scratchpad."""

    def __init__(self, architecture: Any, encoder: str, sees: str, rope: bool) -> None:
        super().__init__()
        self.architecture, self.encoder, spec = architecture, encoder, architecture
        d, codes = spec.d_model, position_codes(spec.codes, spec.n_ctx)
        sizes = spec.n_layers, spec.n_heads, d, d // spec.n_heads, spec.d_vocab, 1, spec.n_ctx
        self.cfg = cfg = Config(*sizes, real_inputs=True)
        self.register_buffer("codes", codes, persistent=False)
        if spec.n_text:
            self.W_E = blank(spec.d_vocab, d)
        width = {"x": 1, "x+P": 1 + codes.shape[1], "diag": spec.n_ctx}[encoder]
        self.W_in, self.b_in = blank(width, d), blank(d)
        self.blocks = nn.ModuleList(
            _PositionalBlock(cfg, _PositionalAttention(cfg, sees, codes.shape[1], rope), spec.d_mlp)
            for _ in range(spec.n_layers)
        )
        self.W_U, self.b_U = blank(d, 1), blank(1)
        self.setup()

    def forward(self, inputs: Float[Tensor, "batch pos"]) -> Float[Tensor, "batch pos 1"]:
        n_text, n_ctx = self.architecture.n_text, self.cfg.n_ctx
        if not n_text < inputs.shape[1] <= n_ctx:
            raise CircuitsError(
                f"The inputs have {inputs.shape[1]} positions; the model takes {n_ctx}."
            )
        rows = [*range(inputs.shape[1] - 1), n_ctx - 1]
        codes, x = self.codes[rows], inputs.to(self.W_in.dtype)[..., None].clone()
        x[:, :n_text] = 0
        if self.encoder == "x+P":
            x = torch.cat([x, codes.expand(len(x), -1, -1)], -1)
        elif self.encoder == "diag":
            x = x * torch.eye(n_ctx, device=x.device)[rows]
        x = x @ self.W_in + self.b_in
        if n_text:
            text = nn.functional.embedding(inputs[:, :n_text].long(), self.W_E)
            x = x + nn.functional.pad(text, (0, 0, 0, len(rows) - n_text))
        for block in self.blocks:
            x = block(x, codes)
        return x @ self.W_U + self.b_U
