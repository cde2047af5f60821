"""Look for wrong answers where checking every input is out of reach."""

from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from circuits import metrics
from circuits.data import Task
from circuits.errors import CircuitsError
from circuits.intervention import Intervention
from circuits.runs import run
from circuits.verify.space import Space
from circuits.verify.verification import Verification, confirm
from circuits.vocab import Names

_ROUNDS, _BEAM, _MAX_TRIED = 10, 100, 10**7


def search(
    model: Any,
    task: Task,
    *interventions: Intervention,
    containing: Names = (),
    without: Names = (),
    n: int = 50_000,
    seed: int = 0,
) -> Verification:
    """Try about `n` inputs: half are skewed multisets, and half local moves from the hardest."""
    if type(n) is not int or not 100 <= n <= _MAX_TRIED:
        raise CircuitsError(f"A search tries 100 to {_MAX_TRIED:,} inputs, not {n!r}.")
    space, generator = Space.of(task, containing, without), torch.Generator().manual_seed(seed)
    words = space.skewed(n // 2, generator)
    for _ in range(_ROUNDS + 1):
        words = space.inputs(words).unique(dim=0)
        if not len(words):
            raise CircuitsError("The task answers none of the words that the search drew.")
        margins = metrics.margin(run(model, space.data(words), list(interventions)))
        beam = words[margins.argsort(stable=True)[:_BEAM]]
        moved = _moves(beam, n // 2 // _ROUNDS, len(space.symbols), generator)
        words = torch.cat([beam, moved])
    hardest = space.data(beam)
    method = {
        "kind": "search",
        "words": space.describe(),
        "tried": n,
        "seed": seed,
        "subset": list(space.subset),
    }
    method |= {"interventions": [*map(repr, interventions)]}
    found = confirm(model, hardest, interventions)
    return Verification(space.size, None, None, None, float(margins.min()), found, hardest, method)


def _moves(
    beam: Int[Tensor, "beam length"], n: int, size: int, generator: torch.Generator
) -> Int[Tensor, "n length"]:
    """Swap two positions, copy one onto another, or put any symbol at one."""

    def draw(limit: int) -> Tensor:
        return torch.randint(limit, (n,), generator=generator)

    words, rows, kind = beam[draw(len(beam))], torch.arange(n), draw(3)
    i, j = draw(beam.shape[1]), draw(beam.shape[1])
    here, there = words[rows, i], words[rows, j]
    words[rows, j] = torch.where(kind == 0, here, there)
    words[rows, i] = torch.where(kind == 2, draw(size), there)
    return words
