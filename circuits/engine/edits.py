"""Applying an intervention to one activation, with the checks that both evaluators share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.intervention import Context, Intervention, Plan
from circuits.sites import Site


@dataclass
class Batch:
    """Some rows of a run, and the work on them that several variants can share."""

    data: Data
    rows: slice
    sources: dict["Edit", Mapping[Site, Tensor]] = field(default_factory=dict)
    chosen: dict["Edit", Tensor] = field(default_factory=dict)
    memo: dict[object, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Edit:
    """One site of one intervention, and what it has done so far in a run."""

    intervention: Intervention
    plan: Plan
    cfg: Any
    calls: int = 0
    positions: int = 0
    fallbacks: int | None = None

    @property
    def site(self) -> Site:
        return self.plan.site

    def apply(
        self, activation: Float[Tensor, "batch pos d"], batch: Batch, current: Mapping[Site, Tensor]
    ) -> Float[Tensor, "batch pos d"]:
        """The edited activation. The fast path may pass the last position alone."""
        chosen = batch.chosen[self]
        self.calls += 1

        def fell_back(mask: Bool[Tensor, "batch pos"]) -> None:
            self.fallbacks = (self.fallbacks or 0) + int((mask & chosen).sum())

        sources = batch.sources.get(self, {})
        context = Context(self.site, batch.data, batch.rows, chosen, current, sources, fell_back)
        new = self.plan.replace(activation, context)
        if not isinstance(new, Tensor) or not _fits(new.shape, activation.shape):
            got = list(new.shape) if isinstance(new, Tensor) else type(new).__name__
            raise CircuitsError(
                f"[{self.intervention}] returned {got} for an activation of shape "
                f"{list(activation.shape)}."
            )
        here = chosen[:, -activation.shape[1] :, None]
        edited = torch.where(here, new.to(activation), activation)
        if not all_finite(edited):
            raise CircuitsError(f"[{self.intervention}] gave NaN or infinite values.")
        if self.site.part == "pattern":
            self._check_pattern(edited, batch)
        return edited

    def _check_pattern(self, pattern: Float[Tensor, "batch pos pos"], batch: Batch) -> None:
        chosen = batch.chosen[self]
        if (pattern.ne(0) & ~visible(self.cfg, batch.data))[chosen].any():
            raise CircuitsError(
                f"[{self.intervention}] attends to the future or to padding, "
                "which the model cannot see."
            )
        rows = pattern[chosen]
        slack = max(1e-4, 4 * torch.finfo(rows.dtype).eps)
        if getattr(self.cfg, "softmax", True) and (
            (rows < 0).any() or ((rows.sum(-1) - 1).abs() > slack).any()
        ):
            raise CircuitsError(
                f"[{self.intervention}] gives attention rows that are negative or do not sum "
                "to one. To silence a head, ablate its output."
            )


def visible(cfg: Any, data: Data) -> Bool[Tensor, "batch pos pos"]:
    """Which keys each query may attend to."""
    keys = data.unpadded[:, None, :].expand(-1, data.tokens.shape[1], -1)
    return keys.tril() if getattr(cfg, "attention_dir", "causal") == "causal" else keys


def all_finite(tensor: Tensor) -> bool:
    # One reduction is several times faster than isfinite, and propagates NaN too.
    return tensor.numel() == 0 or all(map(math.isfinite, torch.aminmax(tensor.detach())))


def choose(edits: Sequence[Edit], batch: Batch) -> None:
    """Fix each edit's positions in this batch, refusing an edit that would undo another."""
    for index, edit in enumerate(edits):
        at = edit.intervention.at
        if at not in batch.memo:
            mask = at.mask(batch.data)
            batch.memo[at] = mask, int(mask.sum())
        batch.chosen[edit], count = batch.memo[at]
        edit.positions += count
        for earlier in edits[:index] if edit.intervention.overwrites else ():
            if earlier.site == edit.site and (batch.chosen[earlier] & batch.chosen[edit]).any():
                raise CircuitsError(
                    f"[{edit.intervention}] would overwrite [{earlier.intervention}]. "
                    "Give them different positions, or run them separately."
                )


def _fits(shape: Sequence[int], target: Sequence[int]) -> bool:
    # A 2-d result could mean [pos, d] or [batch, d]; guessing would be silently wrong.
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) in (0, 1, len(target)) and all(got in (1, want) for got, want in pairs)
