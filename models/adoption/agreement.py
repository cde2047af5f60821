"""Show that the adopted model gives the module's logits, or name where the two part."""

from collections.abc import Iterator
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.model import Model
from circuits.model.sites import Site
from models.adoption.blueprint import Blueprint, sites
from models.adoption.original import Original, Tokens
from models.adoption.probing import FORBIDDEN
from models.adoption.stream import RecordedStream
from models.adoption.tape import Differs, replay

# As shares of an input's largest logit. Sharp attention can magnify rounding past the first,
# which is let pass up to the second only where the two agree in float64.
_TOLERANCE, _ROUNDING, _IN_FLOAT64 = 1e-4, 3e-3, 2e-5
_NUMBERS_AT_ONCE = 2**24
_EVERY_LENGTH = 32  # is tried up to here, and doubling ones beyond
_RANDOM_TOKENS = 256  # for each length


def other_inputs(blueprint: Blueprint, original: Original, length: int) -> Iterator[Tokens]:
    """Every token at the given length, then random inputs of lengths up to the whole context."""
    spec, generator = blueprint.architecture, torch.Generator().manual_seed(0)
    rows = max(8, -(-spec.d_vocab // length))
    order = torch.randperm(spec.d_vocab, generator=generator)
    yield order[torch.arange(rows * length) % spec.d_vocab].view(rows, length)
    doubling = [2**power + 1 for power in range(1, spec.n_ctx.bit_length() - 1)]
    lengths = {*range(2, min(spec.n_ctx, _EVERY_LENGTH) + 1), *doubling, length, spec.n_ctx}
    # A module for one length does not refuse a single token, but broadcasts it.
    if spec.n_ctx > 2 and original.takes(torch.zeros(2, 2, dtype=torch.long)):
        lengths.add(1)
    for size in sorted(lengths):
        tokens = torch.randint(
            spec.d_vocab, (-(-_RANDOM_TOKENS // size), size), generator=generator
        )
        if original.takes(tokens[:2]):
            yield tokens


class Agreement:
    """It keeps count of the `inputs` that were compared, their `lengths` and the largest `gap`."""

    def __init__(self, original: Original, blueprint: Blueprint, model: Model) -> None:
        self.original, self.blueprint, self.model = original, blueprint, model
        self.inputs, self.gap = 0, 0.0
        self.lengths: set[int] = set()
        context = blueprint.architecture.n_ctx
        # Where a module with one answer may be giving it, each with its largest gap so far.
        self._positions = dict.fromkeys([-1, *range(context), *range(-2, -context - 1, -1)], 0.0)

    @property
    def position(self) -> int | None:
        """Where the module answers, if not everywhere."""
        if self.original.everywhere:
            return None
        return min(self._positions, key=self._positions.__getitem__)

    def compare(self, tokens: Tokens) -> None:
        spec, length = self.blueprint.architecture, tokens.shape[1]
        widest = max(self.original.n_outputs, spec.n_heads * length, spec.d_mlp or 0, spec.d_model)
        for batch in tokens.split(max(1, _NUMBERS_AT_ONCE // (length * widest))):
            theirs, ours = self.original(batch), self.original.as_returned(self.model(batch))
            if theirs.shape[1] != (length if self.original.everywhere else 1):
                problem = f"an input of {length} tokens has them at {theirs.shape[1]} positions."
                raise Differs("the logits", None, problem)
            gaps = _gaps(ours, theirs)
            if not self.original.everywhere:
                gaps = self._where_answered(gaps)
            gaps = gaps.amax(1)
            if not gaps.max() <= _TOLERANCE:
                worst = int(gaps.argmax())
                self._explain(batch[worst : worst + 1], theirs[worst : worst + 1], gaps[worst])
            self.inputs, self.gap = self.inputs + len(batch), max(self.gap, float(gaps.max()))
            self.lengths.add(length)

    def _where_answered(self, gaps: Float[Tensor, "n pos"]) -> Float[Tensor, "n 1"]:
        """The gaps at the position that has fitted best, of those that these inputs have."""
        worst, length = gaps.amax(0).tolist(), gaps.shape[1]
        inside = {p: gap for p, gap in self._positions.items() if -length <= p < length}
        if not inside:
            return torch.full_like(gaps[:, :1], torch.inf)
        self._positions = {p: max(gap, worst[p]) for p, gap in inside.items()}
        return gaps[:, self.position, None]

    @cached_property
    def _in_float64(self) -> Model:
        return self.blueprint.build(dtype="float64")

    def _explain(self, tokens: Int[Tensor, "1 pos"], theirs: Tensor, gap: Tensor) -> None:
        """Raise with the first place that differs on this input, unless it is only rounding."""
        on = f"on an input of {tokens.shape[1]} tokens ({str(tokens[0, :12].tolist())[1:-1]}"
        on += ", …)" if tokens.shape[1] > 12 else ")"
        if _gaps(self.original(tokens), theirs).max() > _ROUNDING:
            problem = "an input's logits depend on its batch, or on earlier calls."
            raise Differs("the logits", None, problem)
        stream, cache = RecordedStream(self.original.trace(tokens)), {}
        hooks = [
            (name, lambda x, hook: cache.update({hook.name: x[0]}))
            for name in self._in_float64.hook_dict
            if "hook_resid" in name
        ]
        logits = self._in_float64.run_with_hooks(tokens, fwd_hooks=hooks)
        given, picked = {stream.tokens: tokens}, None
        for (layer, kind), branch in zip(sites(stream), stream.branches, strict=True):
            site = Site(layer, None, "resid_pre" if kind == "attn" else "resid_mid")
            given = {branch.start: replay(branch.start, given)}
            real, ours = given[branch.start].flatten(0, -2), cache.get(site.hook)
            if ours is not None and len(real) < len(ours):
                picked = branch.start
                break
            if ours is None or real.shape != ours.shape or _gaps(ours, real).max() > _IN_FLOAT64:
                problem = (
                    f"{on}, the stream is not what the weights give. Does a scale or a position's "
                    "vector depend on the input's length, or do the norms differ in ε?"
                )
                raise Differs(f"L{layer}.{site.part}", branch.start, problem)
        real = replay(stream.logits, given).reshape(1, -1, logits.shape[-1])
        precise = _gaps(logits, real)[0]
        precise = precise.max() if self.original.everywhere else precise.min()
        if precise <= _IN_FLOAT64 and gap <= _ROUNDING:
            return
        problem = f"{on}, they differ by {float(gap):.2g} of their size."
        if not self.original.everywhere and gap > _ROUNDING:
            problem = f"{on}, they are not those of one fixed position. Are positions pooled?"
            rows = stream.start.step.shape.numel()
            later = stream.steps[stream.steps.index(stream.start.step) :]
            picked = next((step for step in later if step.shape.numel() < rows), picked)
        raise Differs("the logits", picked or stream.logits, problem)


def _gaps(ours: Float[Tensor, "..."], theirs: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
    """For each position, as a share of the input's largest entry that is not masked."""
    size = theirs.where(theirs > -FORBIDDEN, 0).abs().amax((-2, -1), keepdim=True)
    shares = (ours - theirs).abs() / theirs.abs().maximum(size).clamp(min=1e-30)
    return shares.amax(-1).nan_to_num(torch.inf, torch.inf)
