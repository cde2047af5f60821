"""Renormalise a real head's attention over fewer keys, as its own softmax would."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.engine.intervention import Context
from circuits.errors import CircuitsError
from circuits.language.interpreter import AttentionBatch
from circuits.model import Adapter
from circuits.model.checks import tolerance
from circuits.model.scoring import Scorer
from circuits.model.sites import Site


class Softmax:
    """How one head makes its pattern. Errors name the intervention that `wants` it."""

    def __init__(self, adapter: Adapter, site: Site, longest: int, wants: str) -> None:
        if not adapter.softmax:
            raise CircuitsError(
                "This model's attention does not sum to one, so cannot be renormalised."
            )
        self.head, self.wants, self.tolerance = site.head or 0, wants, tolerance(adapter.dtype)
        sites = (Site(site.layer, site.head, part) for part in "qk")
        self.needs = tuple(needed for needed in sites if needed.hook in adapter.hook_dict)
        self.sinks = adapter.attention(site.layer, longest).sinks
        self.scorer: Scorer | CircuitsError
        try:
            self.scorer = adapter.scorer(site.layer, longest)
        except CircuitsError as error:  # It matters only if some row turns out to be saturated.
            self.scorer = error


@dataclass(frozen=True)
class SoftmaxBatch(AttentionBatch):
    softmax: Softmax
    context: Context

    def confined(self, keys: Bool[Tensor, "n pos pos"]) -> Float[Tensor, "n pos pos"]:
        softmax, scorer = self.softmax, self.softmax.scorer
        kept, numbers = self.natural * keys, torch.finfo(self.natural.dtype)
        total, floor = kept.sum(-1, keepdim=True), numbers.tiny / numbers.eps
        if softmax.sinks:  # The sink's share is known only as what the keys leave.
            total = total + (1 - self.natural.sum(-1, keepdim=True)).clamp(min=0)
            floor = 0.1
        faint = (total[..., 0] < floor) & keys.any(-1) & self.context.chosen
        weights = torch.where(total > 0, kept / total, 0)
        if not faint.any():
            return weights
        if isinstance(scorer, CircuitsError):
            raise CircuitsError(
                f"[{softmax.wants}] needs the scores of a saturated softmax. {scorer}"
            )

        # The softmax has rounded the other keys away. Their scores still rank them,
        # provided that those scores are what made this pattern.
        q, k = (self.context.current[site] for site in softmax.needs)
        scores = scorer.scores(softmax.head, q, k, self.data.positions.cpu())
        remade = scorer.softmax(softmax.head, scores, self.visible.cpu())
        off = (remade - self.natural.cpu()).abs().amax(-1)
        trusted = faint & (off < 10 * softmax.tolerance).to(faint.device)
        recovered = scorer.softmax(softmax.head, scores, keys.cpu()).to(weights)
        return torch.where(trusted[..., None], recovered, weights)
