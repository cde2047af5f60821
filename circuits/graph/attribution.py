"""Attribution: gradients integrated over the mask, from no edge to all."""

from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.graph.edges import Mask
from circuits.graph.ranking import Ranking
from circuits.graph.trials import Rows, Trials
from circuits.model.checks import all_finite
from circuits.runtime.progress import progress


def integrate(
    trials: Trials, batches: list[Rows], steps: int, seed: int, among: Mask, of_score: bool = False
) -> Float[Tensor, " edge"]:
    """Each edge's share of the fall in KL, or of the rise in the score, from none to all `among`.

    Each pair is taken at `steps` evenly spaced points. Their offsets are spread evenly over the
    pairs, so that even one step for each covers the whole way.
    """
    n = sum(map(len, batches))
    offsets = (torch.randperm(n, generator=torch.Generator().manual_seed(seed)) + 0.5) / n

    def summed(part: tuple[Rows, Tensor]) -> Float[Tensor, " edge"]:
        rows, its_offsets = part
        batch, total = trials.masked(rows), torch.zeros(len(among), dtype=torch.float64)
        loss = batch.answers.score if of_score else partial(batch.answers.kl, whole=batch.whole)
        for step in range(steps):
            total += batch.gradient(((step + its_offsets) / steps)[:, None] * among, loss)[1].sum(0)
            bar.update(len(rows))
        return total

    with progress("attribution", n * steps, unit=" passes") as bar:
        parts = zip(batches, offsets.split([*map(len, batches)]), strict=True)
        total = torch.stack(trials.each(summed, parts)).sum(0)
    if not all_finite(total):
        raise CircuitsError("The model's gradients are NaN or infinite on these inputs.")
    return among * total / (n * steps) * (1 if of_score else -1)


def rank(
    trials: Trials, batches: list[Rows], steps: int, seed: int, of_score: bool = False
) -> Ranking:
    scores = integrate(trials, batches, steps, seed, ~trials.graph.mask(), of_score)
    order = scores.abs().argsort(descending=True, stable=True)[: int(scores.count_nonzero())]
    what = f"rise in the {trials.pairs.score_name}" if of_score else "fall in KL"
    how = {"ranked by": "the size of integrated gradients", "steps": steps}
    how["score"] = f"the amount of the {what}, from no edge to all, that is attributed to it"
    return Ranking(trials.graph, order, scores[order], trials.pairs.method | how)
