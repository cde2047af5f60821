"""From a head's queries and keys to its scores and its pattern."""

from dataclasses import dataclass, replace

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.backend import Backend
from circuits.model.checks import differs, tolerance, working
from circuits.model.norms import NO_NORM, Norm, capped, shrinkage
from circuits.model.probes import ActivationTrace, Survey
from circuits.model.stored import measured_norm, setting

HeadVectors = Float[Tensor, "batch pos d_head"]
PositionIds = Int[Tensor, "#batch pos"]
Square = Float[Tensor, "batch pos pos"]


@dataclass(frozen=True, eq=False)
class Scorer:
    """One layer's way of scoring, for inputs up to the length of its rotary tables."""

    divisor: float
    norms: dict[str, Norm]
    clip: float | None
    cap: float | None
    rotation: tuple[Tensor, Tensor] | None
    adjacent: bool
    """Whether rotation pairs neighbouring dimensions, and not the two halves."""
    slopes: Float[Tensor, " head"] | None
    """ALiBi's penalty for each position of distance."""
    sinks: Float[Tensor, " head"] | None

    def limited(
        self, part: str, x: Float[Tensor, "... d_head"], whole: Float[Tensor, "*any d_head"]
    ) -> Float[Tensor, "... d_head"]:
        """What `x`, a share of the `whole` q, k or v, is after any norm and clipping."""
        norm = self.norms.get(part, NO_NORM)
        x, whole = norm.linear(x, whole), norm(whole)
        return x if self.clip is None else x * shrinkage(whole, whole.clamp(-self.clip, self.clip))

    def rotated(
        self, x: Float[Tensor, "*any pos d_head"], positions: Int[Tensor, "rows pos"]
    ) -> Float[Tensor, "*any pos d_head"]:
        if self.rotation is None:
            return x
        cos, sin = (table[positions.clamp(0, len(table) - 1)] for table in self.rotation)
        turning, rest = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
        pairs = "(d two)" if self.adjacent else "(two d)"
        a, b = rearrange(turning, f"... {pairs} -> two ... d", two=2)
        across = rearrange([-b, a], f"two ... d -> ... {pairs}")
        return torch.cat([turning * cos + across * sin, rest], -1)

    def ready(self, part: str, x: HeadVectors, positions: PositionIds) -> HeadVectors:
        """Queries or keys as they are multiplied."""
        return self.rotated(self.limited(part, x, x), positions)

    def scaled(self, products: Float[Tensor, "*any"]) -> Float[Tensor, "*any"]:
        """The scores before ALiBi, from products of queries and keys, which are overwritten."""
        return capped(products.mul_(1 / self.divisor), self.cap)

    def distance_penalty(self, head: int, length: int) -> Float[Tensor, "pos pos"]:
        columns = torch.arange(length)
        slope = 0.0 if self.slopes is None else self.slopes[head]
        return slope * (columns - columns[:, None]).clamp(max=0).float()

    def scores(self, head: int, q: HeadVectors, k: HeadVectors, positions: PositionIds) -> Square:
        q, k = self.ready("q", working(q), positions), self.ready("k", working(k), positions)
        return self.scaled(q @ k.mT) + self.distance_penalty(head, q.shape[1])

    def softmax(
        self, head: int, scores: Float[Tensor, "*any key"], allowed: Bool[Tensor, "*any key"]
    ) -> Float[Tensor, "*any key"]:
        """A row with no allowed key is zero."""
        scores = scores.masked_fill(~allowed, -torch.inf)
        if self.sinks is None:
            return scores.softmax(-1).nan_to_num()
        sink = self.sinks[head].expand(*scores.shape[:-1], 1)
        return torch.cat([scores, sink], -1).softmax(-1)[..., :-1]


def _stated_divisor(backend: Backend, layer: int) -> float:
    """What q·k is said to be divided by."""
    attn = backend.part(f"blocks.{layer}.attn")
    if scaling := setting(attn, "scaling"):
        return 1 / scaling
    return setting(attn, "attn_scale") or backend.cfg.d_head**0.5


def head_norms(backend: Backend, layer: int) -> dict[str, Norm]:
    """The norms of each head's own `q` and `k`, if it has any. One across heads is refused."""
    norms = {}
    for part in "qk":
        if backend.part(path := f"blocks.{layer}.attn.{part}_norm") is not None:
            if (norm := measured_norm(backend, path, backend.cfg.d_head)) is None:
                raise CircuitsError(
                    f"L{layer} normalises its queries and keys across heads, so one head's "
                    "scores cannot be computed or changed apart from the others'."
                )
            norms[part] = norm
    return norms


def checked_scorer(
    backend: Backend, layer: int, stirred: ActivationTrace, seen: Survey | None
) -> Scorer:
    """Shown to give the real patterns on random queries and keys. `seen` is of their length."""
    attn, cfg = f"blocks.{layer}.attn", backend.cfg
    q, k, real = stirred(layer, "q"), stirred(layer, "k"), stirred(layer, "pattern")
    sinks, slopes = backend.part(f"{attn}.sinks"), backend.part(f"{attn}.slopes")
    if slopes is None and getattr(cfg, "positional_embedding_type", None) == "alibi":
        start = 2 ** (-8 / cfg.n_heads)
        slopes = start ** torch.arange(1, cfg.n_heads + 1).float()
    stated = Scorer(
        divisor=_stated_divisor(backend, layer),
        norms=head_norms(backend, layer),
        clip=setting(cfg, "clip_qkv"),
        cap=setting(cfg, "attn_scores_soft_cap"),
        rotation=seen.rotation if seen else None,
        adjacent=False,
        slopes=slopes,
        sinks=None if sinks is None else working(sinks),
    )

    positions, sharing = torch.arange(q.shape[1])[None], q.shape[2] // k.shape[2]
    allowed = (real.ne(0).any(1) | seen.mask.cpu()) if seen else real.ne(0).any(1)

    def errors(scorer: Scorer) -> Float[Tensor, " head"]:
        gaps = []
        for h in range(q.shape[2]):
            scores = scorer.scores(h, q[:, :, h], k[:, :, h // sharing], positions)
            gaps.append((scorer.softmax(h, scores, allowed) - real[:, h]).abs().max())
        return torch.stack(gaps)

    # GPT-Neo does not scale its scores, and does not say so.
    candidates = stated, replace(stated, adjacent=True), replace(stated, divisor=1.0)
    scorer = min(candidates, key=lambda candidate: float(errors(candidate).max()))
    if not (close := errors(scorer) <= tolerance(backend.dtype)).all():
        head, what = int(close.byte().argmin()), "the softmax of its queries and keys"
        raise differs(f"L{layer}H{head}.pattern", what, float(errors(scorer)[head]), backend.dtype)
    return scorer
