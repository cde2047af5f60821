"""Inputs to fit on, and others to test on, of which fitting has seen none.

A causal model's input ends at its last answer, and whatever runs it has run all its beginnings.
"""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data.inputs import Data
from circuits.errors import CircuitsError


def split(
    data: Data, share: float, seed: int, causal: bool
) -> tuple[Int[Tensor, " fitted"], Int[Tensor, " held"]]:
    """The rows to fit on and the rows to hold out, each in a random order, on the CPU.

    `share` of the distinct inputs are held out, but neither none nor all. Copies of an input stay
    on one side. If the model is `causal`, no held-out input is the beginning of a fitted one.
    """
    if not 0 < share < 1:
        raise CircuitsError(f"The share to hold out lies between 0 and 1, not {share!r}.")
    inputs = _spelled(data, causal)
    ordered = sorted(set(inputs))
    if len(ordered) < 2:
        raise CircuitsError(
            "There is one distinct input. Fitting and testing take different ones, so give more."
        )
    rng = np.random.default_rng(seed % 2**64)
    turns = dict(zip(ordered, rng.permutation(len(ordered)).tolist(), strict=True))
    if causal:
        _wait_for_continuations(ordered, turns)
    ordered.sort(key=lambda spelling: (turns[spelling], -len(spelling)))
    chosen = set(ordered[: min(max(1, round(share * len(ordered))), len(ordered) - 1)])
    rows = torch.from_numpy(rng.permutation(len(data)))
    held = torch.tensor([spelling in chosen for spelling in inputs])[rows]
    return rows[~held], rows[held]


def halves(data: Data, seed: int, causal: bool) -> tuple[Data, Data]:
    """Distinct inputs to fit on, and as many to test on, as `split` divides them."""
    once = data[distinct(data, causal)]
    fitted, held = split(once, 0.5, seed, causal)
    return (
        replace(once[fitted[: len(held)]], subset=(*data.subset, "the half for fitting")),
        replace(once[held[: len(fitted)]], subset=(*data.subset, "the half for testing")),
    )


def seen(data: Data, fitted: Data, causal: bool) -> Bool[Tensor, " n"]:
    """Which inputs are among the `fitted` ones or, if the model is `causal`, begin one."""
    known = sorted(set(_spelled(fitted, causal)))

    def is_known(spelling: bytes) -> bool:
        nearest = known[min(bisect_left(known, spelling), len(known) - 1)]
        return nearest.startswith(spelling) if causal else nearest == spelling

    return torch.tensor([*map(is_known, _spelled(data, causal))])


def distinct(data: Data, causal: bool) -> Int[Tensor, " distinct"]:
    """The first row of each different input, in order. Copies are no further evidence."""
    first: dict[bytes, int] = {}
    for row, spelling in enumerate(_spelled(data, causal)):
        first.setdefault(spelling, row)
    return torch.tensor([*first.values()])


def _spelled(data: Data, causal: bool) -> list[bytes]:
    """Each input as bytes, eight to a token, so that sorting puts it before its continuations."""
    last = data.last
    if causal:
        answers = data.answer_positions
        last = answers.cumsum(1).argmax(1).where(answers.any(1), last)
    rows = zip(data.tokens.cpu().double().numpy(), data.first.tolist(), last.tolist(), strict=True)
    return [tokens[start : end + 1].tobytes() for tokens, start, end in rows]


def _wait_for_continuations(ordered: list[bytes], turns: dict[bytes, int]) -> None:
    """Give an input that others continue the last of their turns to be held out."""
    later: list[bytes] = []
    for spelling in reversed(ordered):
        continuations = []
        while later and later[-1].startswith(spelling):
            continuations.append(turns[later.pop()])
        turns[spelling] = max(continuations, default=turns[spelling])
        later.append(spelling)
