"""Parts shared by the architectures that a HookedTransformer cannot express."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint


@dataclass(frozen=True)
class Config:
    """The settings that `circuits` reads, under TransformerLens's names."""

    n_layers: int
    n_heads: int
    d_model: int
    d_head: int
    d_vocab: int
    d_vocab_out: int
    n_ctx: int
    softmax: bool = True
    attention_dir: str = "bidirectional"
    real_inputs: bool = False
    attn_only: bool = False
    normalization_type: None = None
    d_mlp: int | None = None


def blank(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def observed(*points: nn.Module) -> bool:
    """Whether a hook would see these points. If none would, a forward pass may skip them."""
    return any(point._forward_hooks or point._forward_pre_hooks for point in points)


def per_head(x: Tensor, weight: Tensor, bias: Tensor) -> Float[Tensor, "n pos head d"]:
    """Queries, keys or values, from weights of shape [head, d_in, d]."""
    flat = nn.functional.linear(x, weight.transpose(0, 1).flatten(1).T, bias.flatten())
    return flat.unflatten(2, bias.shape)


class MLP(nn.Module):
    plain_forward = True

    def __init__(
        self, d_in: int, d_hidden: int, d_out: int, act_fn: Callable[[Tensor], Tensor] = torch.relu
    ) -> None:
        super().__init__()
        self.act_fn = act_fn
        self.W_in, self.b_in = blank(d_in, d_hidden), blank(d_hidden)
        self.W_out, self.b_out = blank(d_hidden, d_out), blank(d_out)
        self.hook_post = HookPoint()

    def forward(self, x: Float[Tensor, "*any d_in"]) -> Float[Tensor, "*any d_out"]:
        hidden = self.hook_post(self.act_fn(nn.functional.linear(x, self.W_in.mT, self.b_in)))
        return nn.functional.linear(hidden, self.W_out.mT, self.b_out)
