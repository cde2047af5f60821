"""The forward pass of a `Mixer`, with a HookedTransformer's hook names."""

from typing import Any

from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

from circuits.errors import CircuitsError
from models.architectures.hooked import MLP, Config, blank, observed

Stream = Float[Tensor, "batch pos d_model"]


class _Mixing(nn.Module):
    def __init__(self, cfg: Config, learned: bool) -> None:
        super().__init__()
        self.cfg, self.learned = cfg, learned
        if learned:
            self.A = blank(cfg.n_heads, cfg.n_ctx, cfg.n_ctx)
        else:
            self.W_Q, self.W_K = (blank(cfg.n_heads, cfg.d_model, cfg.d_head) for _ in "QK")
            self.hook_q, self.hook_k = HookPoint(), HookPoint()
        self.hook_v, self.hook_pattern, self.hook_z = HookPoint(), HookPoint(), HookPoint()

    def forward(self, x: Stream) -> Stream:
        by_head = (self.cfg.n_heads, self.cfg.d_head)
        if not self.learned and not observed(self.hook_q, self.hook_k):
            # One product with each head's QK matrix, in place of one for queries and one for keys.
            QK = (self.W_Q @ self.W_K.mT / self.cfg.d_head**0.5).transpose(0, 1).flatten(1)
            mixing = (x @ QK).view(len(x), -1, x.shape[2]) @ x.mT
            mixing = mixing.unflatten(1, (-1, self.cfg.n_heads)).transpose(1, 2)
        elif not self.learned:
            q = self.hook_q((x @ self.W_Q.transpose(0, 1).flatten(1)).unflatten(2, by_head))
            k = self.hook_k((x @ self.W_K.transpose(0, 1).flatten(1)).unflatten(2, by_head))
            mixing = q.transpose(1, 2) @ k.permute(0, 2, 3, 1) / self.cfg.d_head**0.5
        elif x.shape[1] == self.cfg.n_ctx:
            mixing = self.A[None]
        else:
            raise CircuitsError(f"A lin mixer takes exactly {self.cfg.n_ctx} positions.")
        mixing = mixing.softmax(-1) if self.cfg.softmax else mixing
        pattern = self.hook_pattern(mixing.expand(len(x), -1, -1, -1))
        values = self.hook_v(x.unflatten(2, by_head))
        return self.hook_z((pattern @ values.transpose(1, 2)).transpose(1, 2)).flatten(2)


class _MixerBlock(nn.Module):
    def __init__(self, cfg: Config, learned: bool, d_mlp: int, d_out: int) -> None:
        super().__init__()
        self.attn, self.mlp = _Mixing(cfg, learned), MLP(cfg.d_model, d_mlp, d_out)
        self.hook_resid_pre, self.hook_attn_out = HookPoint(), HookPoint()
        self.hook_resid_mid, self.hook_mlp_out = HookPoint(), HookPoint()

    def forward(self, x: Stream) -> Float[Tensor, "batch pos d_out"]:
        x = self.hook_resid_pre(x)
        return self.hook_mlp_out(
            self.mlp(self.hook_resid_mid(x + self.hook_attn_out(self.attn(x))))
        )


class MixerModel(HookedRootModule):
    """The last block's MLP gives the logits."""

    def __init__(self, architecture: Any) -> None:
        super().__init__()
        self.architecture = spec = architecture
        vocab = spec.task.vocab
        self.cfg = cfg = Config(
            *(spec.n_layers, spec.n_heads, spec.d_model, spec.d_model // spec.n_heads),
            *(len(vocab.tokens), len(vocab.outputs), spec.task.n_positions),
            softmax=spec.mixer.endswith("+sftm"),
        )
        self.W_E = blank(cfg.d_vocab, cfg.d_model)
        widths = [cfg.d_model] * (cfg.n_layers - 1) + [cfg.d_vocab_out]
        learned = spec.mixer.startswith("lin")
        self.blocks = nn.ModuleList(
            _MixerBlock(cfg, learned, spec.d_mlp, width) for width in widths
        )
        self.setup()

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos count"]:
        x = nn.functional.embedding(tokens, self.W_E)
        for block in self.blocks:
            x = block(x)
        return x

    def readout(self, mixed: Float[Tensor, "n d_model"]) -> Float[Tensor, "n count"]:
        """The logits for the last block's `resid_mid`, which lets a probe bypass the mixer."""
        last: Any = self.blocks[-1]
        return last.mlp(mixed)
