"""Learn a mask for a given number of edges.

Each candidate edge has a logit, which starts from its attribution. The logits are shifted so that
their probabilities sum to the budget, and each pair runs under its own sample of hard-concrete
gates (Louizos et al., arXiv 1712.01312). Adam then lowers the KL.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.graph.ranking import Ranking
from circuits.graph.trials import Rows, Trials
from circuits.progress import progress

_CANDIDATES, _FEWEST_CANDIDATES = 16, 2000  # for each edge of the budget; in all
_START, _RATE, _TEMPERATURE, _STRETCH = 1.5, 0.3, 1.0, 0.1
# The budget starts larger and shrinks over this share of the steps, so that edges get a chance.
_SLACK, _SHRINKING = 2.0, 0.7

Logits = Float[Tensor, " candidate"]


def learn(
    trials: Trials, batches: list[Rows], start: Ranking, budget: int, steps: int, seed: int
) -> Int[Tensor, " rank"]:
    """The order of `start`, with its candidates sorted by their learned logits."""
    count = min(len(start.order), max(_CANDIDATES * budget, _FEWEST_CANDIDATES))
    if count <= budget:
        return start.order
    candidates, generator = start.order[:count], torch.Generator().manual_seed(seed)
    logits = (_START * start.scores[:count].abs().log()).float().requires_grad_()
    optimiser = torch.optim.Adam([logits], _RATE, betas=(0.9, 0.99))

    with progress("learning a mask", steps, unit=" steps") as bar, torch.enable_grad():
        for step, rows in enumerate(islice(_shuffled(batches, generator), steps)):
            slack = min(_SLACK, (count + budget) / 2 / budget)
            size = budget * slack ** max(0, 1 - step / steps / _SHRINKING)
            noise = torch.rand(len(rows), count, generator=generator).logit(1e-6)
            soft = ((_shifted(logits, size) + noise) / _TEMPERATURE).sigmoid()
            gates = (soft * (1 + 2 * _STRETCH) - _STRETCH).clamp(0, 1)
            weights = torch.zeros(len(rows), len(trials.graph))
            weights[:, candidates] = gates.detach()

            batch = trials.masked(rows)
            kl, gradient = batch.gradient(weights, partial(batch.answers.kl, whole=batch.whole))
            # As if for the log of the KL, so that a few bad samples do not drown the others.
            scale = (kl + kl.mean() / 2).clamp(min=1e-9)[:, None] * len(rows)
            optimiser.zero_grad()
            gates.backward((gradient[:, candidates] / scale).float())
            optimiser.step()
            bar.update()
    ranks = logits.detach().argsort(descending=True, stable=True)
    return torch.cat([candidates[ranks], start.order[count:]])


def _shuffled(batches: list[Rows], generator: torch.Generator) -> Iterator[Rows]:
    while True:
        yield from (batches[i] for i in torch.randperm(len(batches), generator=generator))


def _shifted(logits: Logits, size: float) -> Logits:
    """Logits whose probabilities sum to `size`. The gradient knows that the shift follows them."""
    fixed = logits.detach()
    low, high = -float(fixed.max()) - 30, -float(fixed.min()) + 30
    for _ in range(30):
        shift = (low + high) / 2
        low, high = (low, shift) if (fixed + shift).sigmoid().sum() > size else (shift, high)
    kept = (fixed + shift).sigmoid()
    slopes = kept * (1 - kept) + 1e-12
    return logits + shift - (logits - fixed) @ slopes / slopes.sum()
