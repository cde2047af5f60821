"""Look for wrong answers where checking every input is out of reach."""

import torch
from jaxtyping import Int
from torch import Tensor

from circuits import metrics
from circuits.data import Task
from circuits.data.vocab import Names
from circuits.engine.intervention import Intervention
from circuits.engine.runs import run
from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.verify.space import Space
from circuits.verify.verification import Verification, confirm
from circuits.verify.words import BLANK

_ROUNDS, _BEAM, _MAX_TRIED = 10, 100, 10**7
_MAX_COUNTED = 200_000


def search(
    model: Model,
    task: Task,
    *interventions: Intervention,
    containing: Names = (),
    without: Names = (),
    n: int = 50_000,
    seed: int = 0,
) -> Verification:
    """Try about `n` inputs: half are skewed multisets, and half local moves from the hardest.

    >>> model, task = models.planted({"L1H0": "abc"}, models.UniqueCount(4, 3))  # d is not counted
    >>> "d" in search(model, task, n=500).counterexamples[0]["input"]
    True
    """
    if type(n) is not int or not 100 <= n <= _MAX_TRIED:
        raise CircuitsError(f"A search tries 100 to {_MAX_TRIED:,} inputs, not {n!r}.")
    space, generator = Space.of(task, containing, without), torch.Generator().manual_seed(seed)
    words = space.skewed(n // 2, generator)
    tried, partly_valid = [], space.validity == "declared"
    for _ in range(_ROUNDS + 1):
        words = space.inputs(words).unique(dim=0)
        if not len(words):
            raise CircuitsError("The task answers none of the words that the search drew.")
        tried.append(words)
        margins = metrics.margin(run(model, space.data(words), list(interventions)))
        beam = words[margins.argsort(stable=True)[:_BEAM]]
        moved = _moves(beam, n // 2 // _ROUNDS, len(space.symbols), generator)
        if partly_valid:
            moved[::2] = _renamed(beam, len(moved[::2]), len(space.symbols), generator)
        words = torch.cat([beam, moved])
    hardest = space.data(beam)
    method = {
        "kind": "search",
        **space.method,
        "tried": len(torch.cat(tried).unique(dim=0)) if partly_valid else n,
        "seed": seed,
        "subset": list(space.subset),
        "interventions": [repr(each) for each in interventions],
    }
    return Verification(
        inputs=_count(space),
        wrong=None,
        wrong_by_answer=None,
        borderline=None,
        min_margin=float(margins.min()),
        counterexamples=confirm(model, hardest, interventions, space.texts(hardest)),
        hardest=hardest,
        method=method,
    )


def _count(space: Space) -> int | None:
    if space.validity != "declared":
        return space.size
    if space.n_words > _MAX_COUNTED:
        return None
    return len(space.inputs(space.between(0, space.n_words)))


def _moves(
    beam: Int[Tensor, "beam length"], n: int, size: int, generator: torch.Generator
) -> Int[Tensor, "n length"]:
    """Swap two positions, copy one onto another, or put any symbol at one."""

    def draw(limit: int) -> Tensor:
        return torch.randint(limit, (n,), generator=generator)

    words, rows, kind = beam[draw(len(beam))], torch.arange(n), draw(3)
    i, j = draw(beam.shape[1]), draw(beam.shape[1])
    before = words.clone()
    here, there = words[rows, i], words[rows, j]
    words[rows, j] = torch.where(kind == 0, here, there)
    words[rows, i] = torch.where(kind == 2, draw(size), there)
    kept_length = ((words == BLANK) == (before == BLANK)).all(1, keepdim=True)
    return torch.where(kept_length, words, before)


def _renamed(
    beam: Int[Tensor, "beam length"], n: int, size: int, generator: torch.Generator
) -> Int[Tensor, "n length"]:
    """Exchange two symbols throughout, which keeps a word valid where one change would not."""
    words = beam[torch.randint(len(beam), (n,), generator=generator)]
    one, other = torch.randint(size, (2, n, 1), generator=generator)
    return torch.where(words == one, other, torch.where(words == other, one, words))
