"""Which position of a reference input stands for which position of an input."""

from enum import Enum

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuits.data.inputs import Data


class Alignment(Enum):
    """Positions pair up when they have the same *slot*: the same distance from the input's
    start, or from its end, or the same rank among its answers.
    """

    START = "start"
    END = "end"
    ANSWER = "answer"

    def between(self, data: Data, reference: Data) -> "Alignment":
        """What this alignment comes to for these two sets of inputs."""
        if data.plain and reference.plain and data.tokens.shape[1] == reference.tokens.shape[1]:
            return Alignment.START
        if self is not Alignment.ANSWER:
            return self
        declared = reference.answers is not None or reference.answer_at is not None
        if declared and data.per_position == reference.per_position:
            return self
        # Bare tokens do not say where they are answered, so their end must be meant.
        return Alignment.END if _answered_at_end(data, reference) else Alignment.START

    def slots(self, data: Data) -> Int[Tensor, "#n pos"]:
        """Each column's slot, or −1 if it has none."""
        if self is Alignment.ANSWER:
            answers = data.answer_positions
            return answers.cumsum(1) * answers - 1
        slots = data.positions
        if self is Alignment.END:
            slots = data.lengths[:, None] - 1 - slots
        return slots.where(data.unpadded, -1) if data.padded else slots

    def counts(self, data: Data) -> Int[Tensor, " n"]:
        """How many slots each input has."""
        return data.answer_positions.sum(1) if self is Alignment.ANSWER else data.lengths

    def columns(
        self, data: Data, source: Data
    ) -> tuple[Int[Tensor, "n pos"], Bool[Tensor, "n pos"]]:
        """For each column, its counterpart in the same row of `source`, and whether it has one."""
        slots = self.slots(data).expand(len(data), -1)
        theirs = self.slots(source).expand(len(source), -1)
        by_slot = theirs.where(theirs >= 0, theirs.shape[1]).argsort(dim=1)
        found = (slots >= 0) & (slots < self.counts(source)[:, None])
        return by_slot.gather(1, slots * found), found


def _answered_at_end(*several: Data) -> bool:
    return all(
        torch.equal(data.answer_positions.nonzero()[:, 1], data.last[data.answer_positions.any(1)])
        for data in several
    )
