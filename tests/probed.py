"""A hand-built model whose head holds two variables along known directions."""

import torch

import models
from circuits import Data, Vocab

VOCAB = Vocab((*"abcdXYZ0123456789", "="), (*"abcdXYZ0123456789",), outputs=(*"abcd",))
LETTER, CAPITAL = slice(0, 4), slice(4, 7)


def holder():
    """On `letter capital digit digit =`, L0H0 at `=` holds the letter in its dimensions 0 to 3, and
    the capital in 4 to 6. The answer is the letter. L0H1 holds both too, and nothing reads it.
    """
    model = models.Transformer(18, 8, 1, 2, 32, 8, 4).build().requires_grad_(False)
    attn = model.blocks[0].attn
    model.W_E[:, :18] = torch.eye(18)
    attn.W_Q[:, :18, 0] = attn.W_K[:, :18, 0] = 1  # Attention is even, over five tokens.
    attn.W_V[:, :7, :7] = 5 * torch.eye(7)
    attn.W_O[0, :7, 20:27] = torch.eye(7)
    model.W_U[20:24] = 10 * torch.eye(4)
    return model


def inputs(n=600, seed=0, together=0.0):
    """With the chance `together`, the capital goes with the letter."""
    generator = torch.Generator().manual_seed(seed)
    letter, capital, first, second = (
        torch.randint(size, (n,), generator=generator) for size in (4, 3, 10, 10)
    )
    capital = capital.where(torch.rand(n, generator=generator) >= together, letter % 3)
    tokens = torch.stack([letter, capital + 4, first + 7, second + 7, letter * 0 + 17], 1)
    return Data(tokens, letter, VOCAB)


def by_hook(model, tokens, change):
    """The last logits, after `change` has edited L0H0's output at the last position in place."""

    def hook(z, hook):
        change(z[:, -1, 0])

    return model.run_with_hooks(tokens, fwd_hooks=[("blocks.0.attn.hook_z", hook)])[:, -1]
