"""The test `whole`: with every other part, position and edge removed, the answers stay."""

from collections.abc import Iterator, Mapping
from functools import partial

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits.program import forcing
from circuits.program.forcing import Edits
from circuits.program.hypothesis import Hypothesis
from circuits.program.lines import turn
from circuits.program.sample import Sample

_RESISTS = 0.05  # of the inputs
Stages = Mapping[tuple[tuple[int, int, int], str], Edits]
"""Edits by their turn, and the part that they restrict."""


def stages(hypothesis: Hypothesis) -> Stages:
    """Idle parts and positions go first. Then, in their order, each part loses its other inputs,
    and after that has its attention forced.
    """
    hypothesis.reference.read(*hypothesis.parts)  # In one pass.
    made = {
        key: edits for part in hypothesis.parts for key, edits in _restrictions(hypothesis, part)
    }
    return {key: edits for key, edits in made.items() if edits}


def _restrictions(
    hypothesis: Hypothesis, part: str
) -> Iterator[tuple[tuple[tuple[int, int, int], str], Edits]]:
    lines, (layer, step) = hypothesis.lines_at(part), turn(part)
    if part in hypothesis.helpers:
        yield ((layer, step, 1), part), forcing.helper_inputs(hypothesis, part)
    else:
        # A route's sender must stay until its receivers have been given what it sends.
        routed = [turn(head) for line in hypothesis.lines if line.routed for head in line.heads]
        when = (*max(routed), 2) if part in hypothesis.senders else (-1, 0, 0)
        yield (when, part), hypothesis.keeping(part, partial(hypothesis.idle_cells, part))
    if lines and part.endswith(".mlp"):
        yield ((layer, step, 0), part), forcing.mlp_inputs(hypothesis, part)
    elif lines:
        yield ((layer, step, 0), part), forcing.head_inputs(hypothesis, part)
        yield ((layer, step, 1), part), forcing.attention(hypothesis, part)


def lost(sample: Sample, edits: Stages) -> Bool[Tensor, "n pos"]:
    """The answers that change at any stage.

    Restricting a part hides what went wrong before it. So each stage is run while the later parts
    still work by themselves.
    """
    changed = torch.zeros_like(sample.scored)
    for last in sorted({when for when, _ in edits}):
        so_far = [edit for (when, _), some in edits.items() if when <= last for edit in some]
        changed |= sample.differs(sample.answer(so_far))
    return changed


def kept(hypothesis: Hypothesis) -> float:
    """The share of inputs that keep every answer."""
    return 1 - float(lost(hypothesis.sample, stages(hypothesis)).any(1).double().mean())


def resisting(sample: Sample, edits: Stages) -> list[str]:
    """The parts whose own edits lose inputs; if none does, those whose sparing wins most back."""

    def loss(parts: set[str]) -> float:
        own = {key: some for key, some in edits.items() if key[1] in parts}
        return float(lost(sample, own).any(1).double().mean())

    parts = list(dict.fromkeys(part for _, part in edits))
    if alone := [part for part in parts if loss({part}) >= _RESISTS]:
        return alone
    spared = {part: loss(set(parts) - {part}) for part in parts}
    return [part for part in parts if spared[part] < min(spared.values()) + _RESISTS / 2]
