"""The evaluator that defines every result: hooks on the real model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from circuits.engine.edits import Batch, Edit, visible
from circuits.engine.evaluator import Evaluator
from circuits.errors import CircuitsError
from circuits.sites import Site
from circuits.weights import attention_scale


class Hooks(Evaluator):
    name = "hooks"

    def forward(
        self, batch: Batch, edits: Sequence[Edit], read: Sequence[Site]
    ) -> tuple[Tensor, dict[Site, Tensor]]:
        data, this = batch.data, _Pass(self.model, batch, edits, read)
        sites = [*this.watched, *this.rebuilt, *(edit.site for edit in edits)]
        names, calls = dict.fromkeys(site.hook for site in sites), [edit.calls for edit in edits]
        with self.model.hooks(fwd_hooks=[(name, partial(this.visit, name)) for name in names]):
            logits = self.model(data.tokens)
        silent = [e.site for e, before in zip(edits, calls, strict=True) if e.calls == before]
        if silent := silent + [site for site in this.watched if site not in this.seen]:
            raise CircuitsError(
                f"The hook {silent[0].hook} for {silent[0]} never fired: "
                "this model's forward pass does not use it."
            )
        if not data.per_position:
            logits = logits[torch.arange(len(data), device=logits.device), data.last]
        return logits, this.seen


class _Pass:
    """One forward pass.

    Some TransformerBridges ignore an edited pattern, so on a bridge the head's output is
    `rebuilt` from it. Some show the pattern only after that output; it is then `derived` from
    queries and keys, and checked when the real one appears.
    """

    def __init__(
        self, model: Any, batch: Batch, edits: Sequence[Edit], read: Sequence[Site]
    ) -> None:
        self.model, self.batch, self.edits = model, batch, edits
        self.seen, self.derived = dict[Site, Tensor](), dict[Site, Tensor]()
        self.rebuilt = {
            Site(e.site.layer, e.site.head): [
                Site(e.site.layer, e.site.head, part) for part in ("q", "k", "v", "pattern")
            ]
            for e in edits
            if e.site.part == "pattern" and "Bridge" in type(model).__name__
        }
        needs = [*(edit.plan.needs for edit in edits), *self.rebuilt.values()]
        self.watched = dict.fromkeys([*read, *(site for sites in needs for site in sites)])

    def visit(self, name: str, activation: Tensor, hook: Any = None) -> Tensor:
        here = [e for e in self.edits if e.site.hook == name and e.site not in self.derived]
        outputs = [site for site in self.rebuilt if site.hook == name]
        if here or outputs:
            activation = activation.clone()  # Someone else's cache may hold the original.
        for site in outputs:
            self._select(activation, site).copy_(self._output(*self.rebuilt[site]))
        for edit in here:
            part = self._select(activation, edit.site, writing=True)
            part.copy_(edit.apply(part, self.batch, self.seen))
        for site in (site for site in self.watched if site.hook == name):
            part = self._select(activation, site)
            if site not in self.derived:
                self.seen[site] = part.clone()
            elif (part - self.derived[site])[self.batch.data.unpadded].abs().max() > 1e-3:
                raise CircuitsError(
                    f"This backend ignores edits of {site}, and q·k does not give that pattern. "
                    "Use a HookedTransformer, or TransformerLens 4."
                )
        return activation

    def _output(self, q: Site, k: Site, v: Site, site: Site) -> Tensor:
        if site not in self.seen:
            scores = self.seen[q] @ self.seen[k].mT / attention_scale(self.model, site.layer)
            hidden = ~visible(self.model.cfg, self.batch.data)
            self.derived[site] = pattern = scores.masked_fill(hidden, -torch.inf).softmax(-1)
            for edit in (edit for edit in self.edits if edit.site == site):
                pattern = edit.apply(pattern, self.batch, self.seen)
            self.seen[site] = pattern
        return self.seen[site] @ self.seen[v]

    def _select(self, activation: Tensor, site: Site, writing: bool = False) -> Tensor:
        """A view of the site's share of its hook's activation."""
        if site.head is None:
            return activation
        if site.part == "pattern":
            return activation[:, site.head]
        sharing = self.model.cfg.n_heads // activation.shape[2]
        if writing and sharing > 1:
            raise CircuitsError(
                f"{site} is shared by {sharing} heads (grouped-query attention), so editing it "
                "would change the others. Edit the head's pattern or output."
            )
        return activation[:, :, site.head // sharing]
