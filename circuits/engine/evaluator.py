"""What the two evaluators have in common: batching, and fetching activations to copy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from circuits.data import Data
from circuits.engine.edits import Batch, Edit
from circuits.errors import CircuitsError
from circuits.sites import Site


class Evaluator(ABC):
    name: ClassVar[str]

    def __init__(self, model: Any, batch_size: int) -> None:
        self.model, self.batch_size = model, batch_size
        self.device = next(model.parameters()).device

    @abstractmethod
    def forward(
        self, batch: Batch, edits: Sequence[Edit], read: Sequence[Site]
    ) -> tuple[Tensor, dict[Site, Tensor]]:
        """The logits where the batch is answered, and the edited activations at `read`."""

    def batches(self, data: Data) -> Iterator[Batch]:
        check_tokens(self.model, data)
        for start in range(0, len(data), self.batch_size):
            rows = slice(start, min(start + self.batch_size, len(data)))
            yield Batch(data[rows].to(self.device), rows)

    def activations(
        self, data: Data, sites: Sequence[Site]
    ) -> Iterator[tuple[Data, Mapping[Site, Tensor]]]:
        for batch in self.batches(data):
            yield batch.data, self.forward(batch, (), sites)[1]

    def fetch_sources(self, edits: Sequence[Edit], batch: Batch) -> None:
        """Run each distinct set of source inputs once, for all the edits that copy from it."""
        groups: list[tuple[Data, list[Edit]]] = []
        for edit in edits:
            if edit.plan.source is None:
                continue
            source = edit.plan.source(batch.rows).to(self.device)
            if source.answer_at is not None and (batch.chosen[edit] & ~source.unpadded).any():
                raise CircuitsError(f"[{edit.intervention}] would copy from padding.")
            for other, members in groups:
                if torch.equal(other.tokens, source.tokens):
                    members.append(edit)
                    break
            else:
                groups.append((source, [edit]))
        for source, members in groups:
            sites = list(dict.fromkeys(site for edit in members for site in edit.plan.copies))
            ((_, found),) = self.activations(source, sites)
            batch.sources.update(dict.fromkeys(members, found))


def check_tokens(model: Any, data: Data) -> None:
    real = getattr(model.cfg, "real_inputs", False)
    if real != data.tokens.is_floating_point():
        takes = "real numbers" if real else "integer ids"
        raise CircuitsError(f"This model takes {takes}, not {data.tokens.dtype}.")
    low, high = (int(end) for end in torch.aminmax(data.tokens))
    if not real and (low < 0 or high >= model.cfg.d_vocab):
        raise CircuitsError(
            f"Token id {low if low < 0 else high} is outside the model's vocabulary "
            f"(0 to {model.cfg.d_vocab - 1})."
        )
    if data.tokens.shape[1] > model.cfg.n_ctx:
        raise CircuitsError(
            f"The inputs have {data.tokens.shape[1]} positions; the model takes {model.cfg.n_ctx}."
        )
