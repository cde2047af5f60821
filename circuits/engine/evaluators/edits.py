"""Applying an intervention to one activation, with the checks that both evaluators share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.data import Data
from circuits.data.rows import Index
from circuits.engine.intervention import Context, Intervention, Plan
from circuits.errors import CircuitsError
from circuits.model import Adapter
from circuits.model.checks import all_finite
from circuits.model.sites import Site


@dataclass
class Batch:
    """Some rows of a run, and the work on them that several variants can share."""

    data: Data
    rows: Index
    longest: int
    """The length of the run's longest input."""
    columns: slice | None = None
    """The part that is computed, if that need not be all."""
    sources: dict["Edit", Mapping[Site, Tensor]] = field(default_factory=dict)
    twins: dict["Edit", Data] = field(default_factory=dict)
    """The inputs that `sources` come from."""
    chosen: dict["Edit", Tensor] = field(default_factory=dict)
    memo: dict[object, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Edit:
    """One site of one intervention, and what it has done so far in a run."""

    intervention: Intervention
    plan: Plan
    adapter: Adapter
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
        # The dtype first, since some devices have no float64.
        new = new.to(activation.dtype).to(activation.device)
        if here.all():
            edited = activation.new_empty(activation.shape).copy_(new)
        else:
            edited = torch.where(here, new, activation)
        if not all_finite(edited):
            raise CircuitsError(f"[{self.intervention}] gave NaN or infinite values.")
        if self.site.part == "pattern":
            self._check_pattern(edited, batch)
        return edited

    def _check_pattern(self, pattern: Float[Tensor, "batch pos pos"], batch: Batch) -> None:
        chosen, layer = batch.chosen[self], self.site.layer
        if (pattern.ne(0) & ~self.adapter.visible(layer, batch.data, batch.longest))[chosen].any():
            raise CircuitsError(
                f"[{self.intervention}] attends to the future, to padding or outside the "
                "layer's window, which the model cannot see."
            )
        rows = pattern[chosen]
        slack, total = max(1e-4, 4 * torch.finfo(rows.dtype).eps), rows.sum(-1)
        least = 0 if self.adapter.attention(layer, batch.longest).sinks else 1 - slack
        if self.adapter.softmax and (
            (rows < 0).any() or ((total < least) | (total > 1 + slack)).any()
        ):
            raise CircuitsError(
                f"[{self.intervention}] gives attention rows that are negative or do not sum "
                "to one. To silence a head, ablate its output."
            )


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
            if (
                earlier.site.overlaps(edit.site)
                and (batch.chosen[earlier] & batch.chosen[edit]).any()
            ):
                raise CircuitsError(
                    f"[{edit.intervention}] would overwrite [{earlier.intervention}]. "
                    "Give them different positions, or run them separately."
                )


def _fits(shape: Sequence[int], target: Sequence[int]) -> bool:
    # A 2-d result could mean [pos, d] or [batch, d]; guessing would be silently wrong.
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) in (0, 1, len(target)) and all(got in (1, want) for got, want in pairs)
