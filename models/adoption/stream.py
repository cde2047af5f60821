"""Follow the residual stream of a recorded pass: its embedding, its sublayers and its logits.

The stream is the steps through which every path from the tokens to the logits goes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model.affine import Affine
from circuits.model.norms import Norm
from models.adoption import probing
from models.adoption.original import largest
from models.adoption.probing import Port
from models.adoption.sublayers import Branch, varying_factors
from models.adoption.tape import Differs, Step, replay

_MAX_TOKENS = 10**6


@dataclass(frozen=True, eq=False)
class StreamNorm:
    """A norm that the stream itself goes through, and the step that follows it."""

    norm: Norm
    start: Step
    end: Step


class RecordedStream:
    def __init__(self, logits: Step) -> None:
        self.steps = list(_bottlenecks(logits.lineage()))
        self.tokens, self.logits = self.steps[0], logits
        branches = [Branch(*pair) for pair in pairwise(self.steps)]
        self.branches = [b for b in branches if b.products and len(b.steps) > 1]
        if not any(branch.pairings for branch in self.branches):
            raise Differs(
                "L0.attn", None, "it has no attention: no product of queries and keys was found."
            )
        first = self.branches[0]
        if not first.start.floating:
            reused = next(step for step in reversed(first.steps) if first.start in step.parents)
            raise Differs(
                "L0.attn",
                reused,
                "the tokens are used for more than their embedding, as a padding mask does. "
                "Adopt a module without that, and give inputs that have no padding.",
            )
        if first.start.shape.numel() != first.end.shape.numel():
            raise Differs("L0.attn", first.end, "its output is not added to a residual stream.")
        self.start = Port(first.start)

    def embedding(self) -> tuple[Float[Tensor, "token d_model"], Float[Tensor, "pos d_model"]]:
        """The vectors of the tokens, with any scale in them, and those of the positions."""
        start, length = self.start, self.start.rows
        floats = [step for step in start.step.lineage() if step.floating]
        lookups = [step for step in floats if not any(p.floating for p in step.parents)]
        nothing = {step: torch.zeros(step.shape, dtype=torch.float64) for step in lookups}
        positions = start.read(replay(start.step, nothing))[0]

        def embedded(ids: Tensor) -> Tensor:
            return start.read(replay(start.step, {self.tokens: ids[None]}))[0] - positions

        def known(token: int) -> bool:
            try:
                embedded(torch.full((length,), token))
            except (IndexError, RuntimeError):
                return False
            return True

        size = largest(known, 0, _MAX_TOKENS) + 1
        if size > _MAX_TOKENS:
            raise Differs("L0.resid_pre", lookups[0], "its tokens are not looked up in a table.")
        ids = torch.arange(-(-size // length) * length) % size
        table = torch.cat([embedded(part) for part in ids.split(length)])[:size]
        generator = torch.Generator().manual_seed(0)
        for ids in torch.randint(size, (-(-256 // length), length), generator=generator):
            if not probing.close(table[ids] + positions, embedded(ids) + positions):
                raise Differs(
                    "L0.resid_pre",
                    start.step,
                    "it is not a token's vector plus a position's. Is their sum normalised?",
                )
        return table, positions

    def norm_after(self, index: int, site: str) -> StreamNorm | None:
        """What the stream goes through between a branch and the next: a norm, or nothing."""
        start, end = self.branches[index].end, self.branches[index + 1].start
        steps = self._between(start, end)
        norm = _first_norm(steps)
        rest = steps[steps.index(norm.end) :] if norm else steps
        if rest[-1] is end and _unchanged(rest[0], end):
            return norm
        changed = next((step for step in rest if not _unchanged(rest[0], step)), end)
        raise Differs(site, changed, "the stream goes through a step that is not one norm.")

    def ending(self) -> tuple[list[StreamNorm], Affine]:
        """The norms after the last branch, and the linear map from there to the logits."""
        start = self.branches[-1].end
        later = self.steps[self.steps.index(start) + 1 :]
        product = next((step for step in later if step.factors), None)
        if product is None:
            raise Differs("the logits", self.logits, "the stream is not multiplied by a matrix.")
        steps = self._between(start, varying_factors(product)[0].step)
        norms: list[StreamNorm] = []
        while norm := _first_norm(steps):
            norms.append(norm)
            steps = steps[steps.index(norm.end) :]
        port = Port(steps[0])
        unembedding = probing.affine(probing.between([port], [Port(self.logits)]), port.width)
        if unembedding is None:
            later = self.steps[self.steps.index(port.step) + 1 :]
            bent = next(step for step in later if not _is_affine(port.step, step))
            problem = "they are no linear map of the stream, normalised or not, with finite values."
            raise Differs("the logits", bent, problem)
        return norms, unembedding

    def _between(self, start: Step, end: Step) -> list[Step]:
        """From one step of the stream to another, those that have its vectors as their rows."""
        steps = self.steps[self.steps.index(start) : self.steps.index(end) + 1]
        return [start, *(s for s in steps[1:] if s.floating and s.shape[-1:] == start.shape[-1:])]


def _bottlenecks(steps: Sequence[Step]) -> Iterator[Step]:
    """Those that nothing later reaches past."""
    last_use = {parent: step.order for step in steps for parent in step.parents}
    reach = 0
    for step in steps:
        if reach <= step.order:
            yield step
        reach = max(reach, last_use.get(step, 0))


def _first_norm(steps: Sequence[Step]) -> StreamNorm | None:
    """The norm that these steps begin with, as far as its gain and its bias go."""
    start = Port(steps[0])

    def norm_at(end: Step) -> Norm | None:
        return probing.norm(probing.between([start], [Port(end)]), start.width, start.step.size)

    first = next((step for step in steps[1:] if norm_at(step)), None)
    if first is None:
        return None
    for end in reversed(steps[steps.index(first) :]):
        if _is_affine(first, end) and (norm := norm_at(end)):
            return StreamNorm(norm, start.step, end)
    return None


def _unchanged(start: Step, end: Step) -> bool:
    return probing.is_identity(probing.between([Port(start)], [Port(end)]), start.shape[-1])


def _is_affine(start: Step, end: Step) -> bool:
    function = probing.between([Port(start)], [Port(end)])
    return bool(end.shape) and probing.affine(function, start.shape[-1]) is not None
