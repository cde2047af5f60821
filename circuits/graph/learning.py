"""Learn a mask for a given number of edges.

Each candidate edge has a logit, which starts from its attribution. The logits are shifted so that
their probabilities sum to the budget, and each pair runs under its own sample of hard-concrete
gates (Louizos et al., arXiv 1712.01312). Adam then lowers the KL.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.graph.ranking import Ranking
from circuits.graph.trials import Rows, Trials
from circuits.runtime.progress import progress

_CANDIDATES, _FEWEST_CANDIDATES = 16, 2000  # for each edge of the budget; in all
_START, _RATE, _TEMPERATURE, _STRETCH = 1.5, 0.3, 1.0, 0.1
# The budget starts larger and shrinks over this share of the steps, so that edges get a chance.
_SLACK, _SHRINKING = 2.0, 0.7

BATCHES_IN_STEP = 2
"""For threads to share."""
_ROUNDINGS = 6

Logits = Float[Tensor, " candidate"]
Gates = Float[Tensor, "n candidate"]


def learn(
    trials: Trials, batches: list[Rows], start: Ranking, budget: int, steps: int, seed: int
) -> Ranking:
    """`start`, with its candidates in the order of their learned logits."""
    count = min(len(start.order), max(_CANDIDATES * budget, _FEWEST_CANDIDATES))
    if count <= budget:
        return start
    candidates, generator = start.order[:count], torch.Generator().manual_seed(seed)
    logits = (_START * start.scores[:count].abs().log()).float().requires_grad_()
    optimiser = torch.optim.Adam([logits], _RATE, betas=(0.9, 0.99))
    drawn, slack = _shuffled(batches, generator), min(_SLACK, (count + budget) / 2 / budget)

    late = []
    with progress("learning a mask", steps, unit=" steps") as bar, torch.enable_grad():
        for step in range(steps):
            parts = [*islice(drawn, BATCHES_IN_STEP)]
            size = budget * slack ** max(0, 1 - step / steps / _SHRINKING)
            noise = torch.rand(sum(map(len, parts)), count, generator=generator).logit(1e-6)
            soft = ((_shifted(logits, size) + noise) / _TEMPERATURE).sigmoid()
            gates = (soft * (1 + 2 * _STRETCH) - _STRETCH).clamp(0, 1)
            optimiser.zero_grad()
            gates.backward(_gradient(trials, parts, candidates, gates.detach()))
            optimiser.step()
            if step >= _SHRINKING * steps or step == steps - 1:
                late.append(logits.detach().clone())
            bar.update()

    def ranked(learned: Logits) -> Ranking:
        ranks = learned.argsort(descending=True, stable=True)
        ranks = torch.cat([ranks, torch.arange(count, len(start.order))])
        return replace(start, order=start.order[ranks], scores=start.scores[ranks])

    # Rounding is a gamble: two edges that back each other up may both just miss the budget.
    tried = [ranked(each.mean(0)) for each in torch.stack(late).chunk(_ROUNDINGS)] + [start]
    masks = [each.top(budget).mask for each in tried]

    def total_kl(rows: Rows) -> Float[Tensor, " mask"]:
        batch = trials.masked(rows)
        return torch.stack([batch.answers.kl(x, batch.whole).sum() for x in batch.each(masks)])

    return tried[int(torch.stack(trials.each(total_kl, batches[::3])).sum(0).argmin())]


def _gradient(
    trials: Trials, parts: list[Rows], candidates: Int[Tensor, " candidate"], gates: Gates
) -> Gates:
    """As if of the log of the KL, so that a few bad samples do not drown the others."""

    def of_part(part: tuple[Rows, Gates]) -> tuple[Tensor, Gates]:
        batch, weights = trials.masked(part[0]), torch.zeros(len(part[0]), len(trials.graph))
        weights[:, candidates] = part[1]
        kl, gradient = batch.gradient(weights, partial(batch.answers.kl, whole=batch.whole))
        return kl, gradient[:, candidates]

    found = trials.each(of_part, zip(parts, gates.split([*map(len, parts)]), strict=True))
    kl, gradient = map(torch.cat, zip(*found, strict=True))
    return (gradient / (kl + kl.mean() / 2).clamp(min=1e-9)[:, None] / len(kl)).float()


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
