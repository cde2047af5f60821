"""The evaluator for ordinary transformers. Variants share the unedited pass, and each starts at
its first edited layer and at the first position that it can change.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.data import Data
from circuits.data.alignment import Alignment
from circuits.dense.checking import checked_arrangement, checked_network
from circuits.dense.first_layer import FirstLayer
from circuits.dense.forward import AFTER_ATTENTION, narrowing_point
from circuits.dense.window import Frame, Window, answer_columns
from circuits.engine.evaluators.dense_pass import Edited, Resumed, Unedited
from circuits.engine.evaluators.edits import Batch, Edit
from circuits.engine.evaluators.evaluator import Evaluator, VariantOutcome
from circuits.engine.intervention import Intervention
from circuits.errors import CircuitsError
from circuits.model import Adapter
from circuits.model.network import Network
from circuits.model.padding import like_lengths
from circuits.model.sites import Site
from circuits.runtime.threads import spans

# Passes this large keep the products efficient, and the activations near the CPU's cache.
_NUMBERS, _FEWEST_CELLS, _ON_ACCELERATOR = 2**21, 2048, 32
_MOST_NUMBERS = 2**24  # in one layer's attention, or in the logits


def applies(
    adapter: Adapter, data: Data, interventions: Sequence[Intervention], read: Sequence[Site]
) -> bool:
    sites = [*read, *(site for intervention in interventions for site in intervention.sites)]
    if getattr(adapter.cfg, "parallel_attn_mlp", False) and any(
        site.part == "resid_mid" for site in sites
    ):
        return False
    return not isinstance(checked_arrangement(adapter, data.longest), str)


class Dense(Evaluator):
    """With `answers_only`, logits by position are computed only where there is an answer."""

    name = "dense"

    def __init__(
        self, adapter: Adapter, data: Data, size: int | None, by_length: bool, answers_only: bool
    ) -> None:
        self.answers_only, self._networks = answers_only, dict[int, Network]()
        self._first_layers: dict[int, FirstLayer] = {}
        self._inputs_run, cfg, length = 0, adapter.cfg, data.longest
        widest = max(getattr(cfg, "d_mlp", None) or 0, 3 * cfg.d_model, cfg.n_heads * length)
        cells = max(_FEWEST_CELLS, _NUMBERS // widest)
        self.cells = cells * (1 if adapter.device.type == "cpu" else _ON_ACCELERATOR)
        logits = adapter.n_outputs * (data.tokens.shape[1] if data.per_position else 1)
        self.most_rows = max(1, _MOST_NUMBERS // max(logits, cfg.n_heads * length**2))
        size = size or max(1, min(self.cells // length, self.most_rows))
        super().__init__(adapter, size, by_length)

    def network(self, length: int) -> Network:
        if length not in self._networks:
            if isinstance(network := checked_network(self.adapter, length), str):
                raise CircuitsError(f"On inputs of {length} positions, {network}. Pass fast=False.")
            self._networks[length] = network
        return self._networks[length]

    def first_layer(self, batch: Batch) -> FirstLayer | None:
        """Once enough inputs have come by, whether the run's own or a reference's."""
        network, length = self.network(batch.longest), batch.longest
        self._inputs_run += len(batch.data)
        if length not in self._first_layers and FirstLayer.pays(network, length, self._inputs_run):
            self._first_layers[length] = FirstLayer(network, length)
        return self._first_layers.get(length)

    def batches(self, data: Data) -> Iterator[Batch]:
        longest = data.longest
        groups = like_lengths(data, self.batch_size) if self.by_length else None
        for rows in groups or spans(len(data), self.batch_size):
            part, columns = data.batch(rows, self.adapter.device), slice(0, data.tokens.shape[1])
            if part.padded:
                columns = slice(int(part.first.min()), int(part.last.max()) + 1)
            yield Batch(part, rows, longest, columns)

    def read(self, batch: Batch, sites: Sequence[Site]) -> dict[Site, Tensor]:
        network = self.network(batch.longest)
        assert batch.columns is not None
        forward = Edited(
            network, batch, Frame.of(batch.data, batch.columns, network.causal), [], sites
        )
        forward.layers(
            forward.embedded(self.first_layer(batch)), stop=1 + max(site.layer for site in sites)
        )
        return forward.seen[0]

    def forward(
        self, batch: Batch, edits: Sequence[Edit], read: Sequence[Site]
    ) -> tuple[Tensor, dict[Site, Tensor]]:
        return _Sweep(self, batch, [edits], read).alone(edits)

    def forward_each(
        self, batch: Batch, variants: Sequence[Sequence[Edit]], read: Sequence[Site]
    ) -> Iterator[VariantOutcome]:
        if len(variants) == 1 or (len(variants) == 2 and all(variants)):
            return super().forward_each(batch, variants, read)
        return _Sweep(self, batch, variants, read).together()


class _Sweep:
    """The variants of one batch. Columns count from the first that the batch fills."""

    def __init__(
        self, owner: Dense, batch: Batch, variants: Sequence[Sequence[Edit]], read: Sequence[Site]
    ) -> None:
        assert batch.columns is not None
        self.owner, self.batch, self.variants, self.read = owner, batch, variants, read
        self.data, self.columns = batch.data, batch.columns
        self.network = owner.network(batch.longest)
        self.frame = Frame.of(self.data, self.columns, self.network.causal)
        self.edits = [edit for variant in variants for edit in variant]
        self.needs = [site for edit in self.edits for site in edit.plan.needs]
        seeing = [
            e.site for e in self.edits if not e.intervention.blind or e.site.part == "pattern"
        ]
        whole = [*read, *self.needs, *seeing]
        last = len(self.network.blocks) - 1
        self.narrow_at = narrowing_point({site.part for site in whole if site.layer == last})
        self.answers = None
        if owner.answers_only or not self.data.per_position:
            self.answers = answer_columns(self.data) - self.columns.start

    def alone(self, edits: Sequence[Edit]) -> tuple[Tensor, dict[Site, Tensor]]:
        forward = Edited(self.network, self.batch, self.frame, edits, self.read, *self._narrowing())
        return self._whole_pass(forward), forward.seen[0]

    def together(self) -> Iterator[VariantOutcome]:
        groups = defaultdict(list)
        for index, edits in enumerate(self.variants):
            groups[self._start(edits)].append(index)
        unchanged = groups.pop(None, [])
        starts = {start[:2] for start in groups if start}
        watched = [*self.read, *self.needs, *(edit.site for edit in self.edits)]
        base = Unedited(self.network, self.batch, self.frame, watched, starts, *self._narrowing())
        logits = self._whole_pass(base)
        for index in unchanged:
            yield index, logits, base.seen[0]
        for start, members in groups.items():
            assert start is not None
            rows = min(self.owner.cells // start[2], self.owner.most_rows)
            size = max(1, rows // len(self.data))
            for first in range(0, len(members), size):
                yield from self._resumed(base, logits, members[first : first + size], *start)

    def _whole_pass(self, forward: Edited) -> Tensor:
        stream = forward.layers(forward.embedded(self.owner.first_layer(self.batch)))
        return self._laid_out(forward.logits(stream), forward.window)

    def _narrowing(self) -> tuple[Window | None, str]:
        return None if self.answers is None else Window.of(self.answers), self.narrow_at

    def _start(self, edits: Sequence[Edit]) -> tuple[int, bool, int] | None:
        """The first layer, whether its attention is as it was, and how many of each row's last
        columns can change. None if nothing can.
        """
        end, width = self.data.last, self.columns.stop - self.columns.start
        firsts = {edit: self._first_changed(edit) for edit in edits}
        firsts = {edit: first for edit, first in firsts.items() if (first <= end).any()}
        if not firsts:
            return None
        first = torch.stack([*firsts.values()]).amin(0)
        if self.answers is not None:
            first = first.minimum(self.answers[:, -1] + self.columns.start)
        if self.network.causal:
            width = int((end - first).max()) + 1
        return *min((edit.site.layer, edit.site.part in AFTER_ATTENTION) for edit in edits), width

    def _first_changed(self, edit: Edit) -> Int[Tensor, " n"]:
        """Each row's first column that the edit can change, or one past the last."""
        changed, twins = self.batch.chosen[edit], self.batch.twins.get(edit)
        same_columns = edit.plan.alignment is not Alignment.ANSWER and self.network.causal
        if twins is not None and edit.plan.neutral and same_columns:
            real = self.data.unpadded
            if twins.unpadded.equal(real):
                # Until an input and its twin first differ, so far all their activations agree.
                changed = changed & (((twins.tokens != self.data.tokens) & real).cumsum(1) > 0)
        return (changed.cumsum(1) == 0).sum(1)

    def _resumed(
        self, base: Unedited, before: Tensor, members: list[int], layer: int, late: bool, width: int
    ) -> Iterator[VariantOutcome]:
        first = (self.data.last - self.columns.start + 1 - width).clamp(min=0)[:, None]
        window, ends = Window.of(first + torch.arange(width, device=first.device)), None
        if self.answers is not None:
            ends = Window.of(self.answers.where(self.answers >= first, self.answers[:, -1:]))
            if late and layer == len(self.network.blocks) - 1 and self.narrow_at != "logits":
                window, ends = ends, None
        forward = Resumed(base, [self.variants[i] for i in members], self.read, window, ends)
        stacked = forward.logits(forward.resume(layer, late)).split(len(self.data))
        for index, logits, seen in zip(members, stacked, forward.seen, strict=True):
            yield index, self._laid_out(logits, ends or window, before), seen

    def _laid_out(
        self, logits: Float[Tensor, "n cells output"], window: Window, before: Tensor | None = None
    ) -> Float[Tensor, "n *pos output"]:
        if not self.data.per_position:
            return logits[:, 0]
        shape = (*self.data.tokens.shape, logits.shape[2])
        whole = logits.new_zeros(shape) if before is None else before.clone()
        window.put(logits, whole[:, self.columns])
        return whole
