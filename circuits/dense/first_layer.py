"""The first layer's queries, keys and values depend on the token and the position alone, so for
many inputs it is quicker to look them up than to compute them.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import embedding

from circuits.model.network import Network

_LEAST_REUSE, _MOST_NUMBERS = 8, 2**22


class FirstLayer:
    def __init__(self, network: Network, length: int) -> None:
        block, device, self.length = network.blocks[0], network.tokens.device, length
        tokens = torch.arange(len(network.tokens), device=device)[:, None].expand(-1, length)
        normed = block.norm(network.embed(tokens, torch.arange(length, device=device)[None]))
        self.tables = {part: block.inputs[part].together(normed).flatten(0, 1) for part in "qkv"}

    @staticmethod
    def pays(network: Network, length: int, n_inputs: int) -> bool:
        return (
            len(network.blocks) > 1  # A last layer has quicker ways of its own.
            and n_inputs >= _LEAST_REUSE * len(network.tokens)
            and network.tokens.numel() * length <= _MOST_NUMBERS
        )

    def look_up(
        self, tokens: Int[Tensor, "n pos"], positions: Int[Tensor, "#n pos"]
    ) -> dict[str, Float[Tensor, "n pos head d_head"]]:
        """By `q`, `k` and `v`. Each head's rows lie together, as attention wants them."""
        n_heads = self.tables["q"].shape[1]
        heads = torch.arange(n_heads, device=tokens.device)[:, None]
        rows = (tokens * self.length + positions)[:, None] * n_heads + heads
        return {
            part: embedding(rows, table.flatten(0, 1)).transpose(1, 2)
            for part, table in self.tables.items()
        }
