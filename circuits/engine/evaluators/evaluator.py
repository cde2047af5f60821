"""What the evaluators have in common: batching, and fetching activations to copy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from circuits.data import Data
from circuits.data.alignment import Alignment
from circuits.engine.evaluators.edits import Batch, Edit
from circuits.engine.intervention import Intervention
from circuits.errors import CircuitsError
from circuits.model import Adapter
from circuits.model.sites import Site

VariantOutcome = tuple[int, Tensor, dict[Site, Tensor]]
"""A variant's index, its logits and its activations."""


class Evaluator(ABC):
    name: ClassVar[str]

    def __init__(self, adapter: Adapter, batch_size: int, by_length: bool = False) -> None:
        self.by_length = by_length
        self.interventions: Sequence[Intervention] = ()
        self.shared: dict[object, Any] = {}
        self.adapter, self.model, self.batch_size = adapter, adapter.model, batch_size

    @abstractmethod
    def forward(
        self, batch: Batch, edits: Sequence[Edit], read: Sequence[Site]
    ) -> tuple[Tensor, dict[Site, Tensor]]:
        """The logits where the batch is answered, and the edited activations at `read`."""

    def forward_each(
        self, batch: Batch, variants: Sequence[Sequence[Edit]], read: Sequence[Site]
    ) -> Iterator[VariantOutcome]:
        """`forward` for each variant, in any order that starts with the first if it is unedited."""
        for index, edits in enumerate(variants):
            yield index, *self.forward(batch, edits, read)

    def read(self, batch: Batch, sites: Sequence[Site]) -> dict[Site, Tensor]:
        """Unedited activations."""
        return self.forward(batch, (), sites)[1]

    def batches(self, data: Data) -> Iterator[Batch]:
        """`data` has been through the adapter's `prepare`."""
        longest = data.longest
        for rows, columns in self.adapter.batches(data, self.batch_size, self.by_length):
            yield Batch(data.batch(rows, self.adapter.device), rows, longest, columns)

    def activations(
        self, data: Data, sites: Sequence[Site]
    ) -> Iterator[tuple[Data, Mapping[Site, Tensor]]]:
        for batch in self.batches(self.adapter.prepare(data)):
            yield batch.data, self.read(batch, sites)

    def fetch_sources(self, edits: Sequence[Edit], batch: Batch) -> None:
        """Run each distinct set of source inputs once, for all the edits that copy from it."""
        groups: list[tuple[Data, dict[Edit, Data]]] = []
        alike: dict[object, list[Edit]] = {}  # A circuit's hundreds of edits copy the same things.
        for edit in edits:
            plan = edit.plan
            key = edit.intervention, id(plan.source), plan.alignment, id(plan.copies)
            alike.setdefault(key, []).append(edit)
        followers = {first: others for first, *others in alike.values()}
        for edit in followers:
            if edit.plan.source is None:
                continue
            source = edit.plan.source(batch.rows).to(self.adapter.device)
            for other, members in groups:
                if other.tokens.equal(source.tokens) and other.unpadded.equal(source.unpadded):
                    members[edit] = source
                    break
            else:
                groups.append((source, {edit: source}))

        for shared, members in groups:
            sites = list(dict.fromkeys(site for edit in members for site in edit.plan.copies))
            activations = self._all_activations(shared, sites)
            for edit, source in members.items():
                aligned = _aligned(edit, batch, source, activations)
                for member in (edit, *followers[edit]):
                    batch.sources[member], batch.twins[member] = aligned, source

    def _all_activations(self, data: Data, sites: Sequence[Site]) -> dict[Site, Tensor]:
        whole: dict[Site, Tensor] = {}
        for batch in self.batches(data):
            activations = self.read(batch, sites)
            if len(batch.data) == len(data):
                return activations
            for site, part in activations.items():
                if site not in whole:
                    whole[site] = part.new_empty(len(data), *part.shape[1:])
                whole[site][batch.rows] = part
        return whole


def _aligned(
    edit: Edit, batch: Batch, source: Data, activations: Mapping[Site, Tensor]
) -> Mapping[Site, Tensor]:
    """The source's activations, moved to the columns of the batch that they stand for."""
    data, alignment = batch.data, edit.plan.alignment
    if alignment is Alignment.START and data.unpadded.equal(source.unpadded):
        return activations
    columns, exists = alignment.columns(data, source)
    if (batch.chosen[edit] & ~exists).any():
        raise CircuitsError(
            f"[{edit.intervention}] would copy from padding: a source input is too short, or has "
            "too few answers."
        )
    rows, aligned = torch.arange(len(data), device=columns.device)[:, None], {}
    for site in edit.plan.copies:
        x = activations[site]
        if x.shape[1] == source.tokens.shape[1]:  # The fast path may have the last position alone.
            x = x[rows, columns]
        if site.part == "pattern":
            keys, real = Alignment.START.columns(data, source)
            x = x.gather(2, keys[:, None].expand(-1, x.shape[1], -1)) * real[:, None]
        aligned[site] = x
    return aligned
