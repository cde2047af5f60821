"""How a few labelled vectors lie: their main directions and, if they are in order, their waves.

The vectors are a row each, and their mean has been taken away.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.table import Table, percent

Centred = Float[Tensor, "row d"]
_STANDS_OUT = 3.0


def principal(vectors: Centred) -> tuple[Float[Tensor, "rank d"], Float[Tensor, " rank"]]:
    """The principal directions, largest first, and each one's share of the variance."""
    left, sizes, axes = torch.linalg.svd(vectors, full_matrices=False)
    signs = left.gather(0, left.abs().argmax(0, keepdim=True)).sign()  # So that it is repeatable.
    return axes * signs.T, sizes.square() / sizes.square().sum()


def directions(
    title: str, vectors: Centred, n: int, rows: tuple[str, Sequence[str]], method: Mapping[str, Any]
) -> Table:
    """Each row's place along the first `n` principal directions."""
    axes, shares = principal(vectors)
    numbered = enumerate(shares[:n].tolist(), 1)
    columns = [
        f"direction {i} ({percent(round(share, 4), 0)} of variance)" for i, share in numbered
    ]
    return Table.of(title, vectors @ axes[:n].T, rows, ("", columns), method)


def power(vectors: Centred) -> Float[Tensor, " frequency"]:
    """The share of the variance at each frequency from 1, in cycles over the rows."""
    squares = torch.fft.rfft(vectors, dim=0).abs().square().sum(1)[1:]
    if len(vectors) % 2 == 0:
        squares[-1] /= 2  # The highest frequency then has a cosine but no sine.
    return squares / squares.sum()


def spectrum(title: str, vectors: Centred, method: Mapping[str, Any]) -> Table:
    """`power`, with labels."""
    shares = power(vectors)
    axes = ("frequency", [str(k + 1) for k in range(len(shares))]), ("", ["share of variance"])
    return Table.of(title, shares, *axes, method)


def waves(vectors: Centred, frequencies: Sequence[int]) -> Centred:
    """The part of the vectors that has these frequencies."""
    chosen = torch.tensor([k in frequencies for k in range(len(vectors) // 2 + 1)])
    return torch.fft.irfft(torch.fft.rfft(vectors, dim=0) * chosen[:, None], len(vectors), dim=0)


def comes_round(vectors: Centred) -> bool:
    """Whether the step from the last row to the first is like any other, as it is for waves and
    is not for a smooth code for size.
    """
    steps = (vectors - vectors.roll(1, 0)).norm(dim=1)
    return bool(steps[0] <= 2 * steps[1:].median())


def stand_out(shares: Float[Tensor, " frequency"], count: int) -> bool:
    """Whether each of the first of these falling shares has three times the others' median."""
    return bool(shares[count - 1] > _STANDS_OUT * shares[count:].median() + 1e-6)
