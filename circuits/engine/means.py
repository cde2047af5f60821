"""Mean activations over reference inputs, in one pass for all the interventions that share them."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.data import Data
from circuits.data.alignment import Alignment
from circuits.engine.intervention import Intervention, Reader
from circuits.errors import CircuitsError
from circuits.model.sites import Site
from circuits.where import Where

Slots = Alignment | Where
"""A mean for each slot of an alignment, or one for the positions that a condition picks."""
Wanted = tuple[Site, Slots]


@dataclass(frozen=True)
class Mean:
    """A row for each slot, and an empty last one for the columns that have none."""

    slots: Slots
    by_slot: Float[Tensor, "slot d"]
    counts: Int[Tensor, " slot"]


@dataclass(frozen=True, eq=False, repr=False)
class Averaging(Intervention):
    over: Data

    @abstractmethod
    def averaged(self, data: Data, over: Data) -> list[Wanted]:
        """The means that it needs for a run on `data`, or an error if `over` cannot give them."""

    def means(self, data: Data, reader: Reader) -> dict[Site, Mean]:
        if self not in reader.shared:
            over = reader.adapter.prepare(self.over)
            others = [each for each in reader.interventions if isinstance(each, Averaging)]
            peers = [self, *(each for each in others if _same(each.over, self.over))]
            wanted = {each: each.averaged(data, over) for each in peers}
            for site, _ in (one for its in wanted.values() for one in its):
                site.check(reader.adapter)
            found = _average(reader, over, [one for its in wanted.values() for one in its])
            for each, its in wanted.items():
                reader.shared[each] = {site: found[site, slots] for site, slots in its}
        means: dict[Site, Mean] = reader.shared[self]
        if not all(mean.counts.any() for mean in means.values()):
            raise CircuitsError(f"[{self}] has nothing to average: no reference has {self.at}.")
        return means


def _same(a: Data, b: Data) -> bool:
    def equal(x: Tensor | None, y: Tensor | None) -> bool:
        if x is None or y is None:
            return x is y
        return x.device == y.device and x.equal(y)

    if not (equal(a.tokens, b.tokens) and equal(a.mask, b.mask) and a.vocab == b.vocab):
        return False
    labelled_alike = (a.answers is None, a.per_position) == (b.answers is None, b.per_position)
    alike = labelled_alike and equal(a.answer_at, b.answer_at)
    return alike and (not a.per_position or a.answered.equal(b.answered))


def _average(reader: Reader, over: Data, wanted: list[Wanted]) -> dict[Wanted, Mean]:
    size, wanted = over.tokens.shape[1] + 1, list(dict.fromkeys(wanted))
    counts = {slots: torch.zeros(size, dtype=torch.long) for _, slots in wanted}
    totals: dict[Wanted, Tensor] = {}
    for batch, found in reader.activations(over, list(dict.fromkeys(s for s, _ in wanted))):
        indices = {slots: _indices(slots, batch) % size for slots in counts}
        for slots, index in indices.items():
            counts[slots] += index.expand(len(batch), -1).flatten().bincount(minlength=size)
        for site, slots in wanted:
            x, index = found[site].cpu(), indices[slots]  # Some devices have no float64.
            x = x.sum(0, keepdim=True, dtype=torch.float64) if len(index) == 1 else x.double()
            total = totals.setdefault((site, slots), x.new_zeros(size, x.shape[2]))
            total.index_add_(0, index[:, -x.shape[1] :].flatten(), x.flatten(0, 1))
    for count in counts.values():
        count[-1] = 0
    return {
        (site, slots): Mean(slots, total / counts[slots].clamp(min=1)[:, None], counts[slots])
        for (site, slots), total in totals.items()
    }


def _indices(slots: Slots, batch: Data) -> Int[Tensor, "rows pos"]:
    found = slots.slots(batch) if isinstance(slots, Alignment) else slots.mask(batch).long() - 1
    return found.cpu()
