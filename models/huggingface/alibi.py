"""ALiBi for any number of heads. TransformerLens's slopes are right only for a power of two."""

import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens.components import Attention
from transformers.models.bloom.modeling_bloom import build_alibi_tensor

from circuits.model import Model


class _SlopedAttention(Attention):
    """Attention whose bias has `slopes`, one for each head."""

    slopes: Float[Tensor, " head"]

    def calculate_attention_scores(self, q: Tensor, k: Tensor) -> Tensor:
        # `forward` adds this bias next, and makes its own only if there is none.
        self.alibi = self.slopes[:, None, None] * self.create_alibi_slope(k.shape[1], k.device)
        return super().calculate_attention_scores(q, k)


def use_blooms_slopes(model: Model) -> None:
    slopes = build_alibi_tensor(torch.ones(1, 2), model.cfg.n_heads, torch.float32)[:, 0, 1]
    for block in model.blocks:
        block.attn.__class__ = _SlopedAttention
        block.attn.register_buffer("slopes", slopes.clone(), persistent=False)
