"""Edits that a hook cannot make, made by computing the head's output again.

Some backends ignore an edited pattern, and with grouped queries a key or value belongs to several
heads. Before a head's output is replaced, the same arithmetic must give its unedited output.
"""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor

from circuits.engine.evaluators.edits import Batch, Edit
from circuits.model import Adapter
from circuits.model.checks import differs, gap, refuse_autocast, tolerance, working
from circuits.model.sites import Site


def rebuilds(adapter: Adapter, batch: Batch, edits: Sequence[Edit]) -> dict[Site, "Rebuild"]:
    """By the head's output."""

    def beyond_hooks(site: Site) -> bool:
        if site.part != "pattern":
            return site.part in ("k", "v") and adapter.shares_keys
        has_values = Site(site.layer, site.head, "v").hook in adapter.hook_dict
        return has_values and not adapter.obeys_pattern_hook(site.layer)

    heads = dict.fromkeys(Site(e.site.layer, e.site.head) for e in edits if beyond_hooks(e.site))
    return {head: Rebuild(adapter, batch, head, edits) for head in heads}


class Rebuild:
    def __init__(self, adapter: Adapter, batch: Batch, head: Site, edits: Sequence[Edit]) -> None:
        self.adapter, self.batch, self.head = adapter, batch, head
        self.q, self.k, self.v, self.pattern = (
            Site(head.layer, head.head, part) for part in ("q", "k", "v", "pattern")
        )
        ours = [self.k, self.v, self.pattern] if adapter.shares_keys else [self.pattern]
        self.edits = [edit for edit in edits if edit.site in ours]
        self.needs, self.scorer = [self.v, self.pattern], None
        # Some backends show the pattern only after they have used it.
        late = not adapter.attention(head.layer, batch.longest).pattern_first
        if late or any(edit.site == self.k for edit in self.edits):
            self.needs += [self.q, self.k]
            self.scorer = adapter.scorer(head.layer, batch.longest)

    def output(
        self, natural: Float[Tensor, "batch pos d_head"], seen: dict[Site, Tensor]
    ) -> Float[Tensor, "batch pos d_head"]:
        """The edited head's output. `seen` then holds its edited key, value and pattern."""
        if self.pattern not in seen:
            seen[self.pattern] = self._attend(seen)
        real, values = self.batch.data.unpadded, self.adapter.clipped(seen[self.v])
        size = values.abs().amax(1, keepdim=True).expand_as(natural)
        ours = seen[self.pattern] @ values
        error = gap(*(working(x[real]) for x in (ours, natural, size.maximum(natural.abs()))))
        if error > 10 * tolerance(self.adapter.dtype):
            refuse_autocast(self.adapter.device)
            raise differs(str(self.head), "its pattern times its values", error, self.adapter.dtype)

        for site in (self.k, self.v, self.pattern):
            for edit in (edit for edit in self.edits if edit.site == site):
                seen[site] = edit.apply(seen[site], self.batch, seen)
                if site == self.k:
                    seen[self.pattern] = self._attend(seen)
        return seen[self.pattern].to(values) @ self.adapter.clipped(seen[self.v])

    def _attend(self, seen: dict[Site, Tensor]) -> Float[Tensor, "batch pos pos"]:
        assert self.scorer is not None and self.head.head is not None
        data, head = self.batch.data, self.head.head
        scores = self.scorer.scores(head, seen[self.q], seen[self.k], data.positions.cpu())
        visible = self.adapter.visible(self.head.layer, data, self.batch.longest)
        return self.scorer.softmax(head, scores, visible.cpu()).to(seen[self.v])
