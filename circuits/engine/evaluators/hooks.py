"""The evaluator that defines every result: hooks on the real model."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from circuits.engine.evaluators.edits import Batch, Edit
from circuits.engine.evaluators.evaluator import Evaluator
from circuits.engine.evaluators.rebuild import Rebuild, rebuilds
from circuits.errors import CircuitsError
from circuits.model import Adapter
from circuits.model.sites import Site


class Hooks(Evaluator):
    name = "hooks"

    def forward(
        self, batch: Batch, edits: Sequence[Edit], read: Sequence[Site]
    ) -> tuple[Tensor, dict[Site, Tensor]]:
        data, forward = batch.data, _Pass(self.adapter, batch, edits, read)
        sites = [*forward.watched, *forward.rebuilt, *(edit.site for edit in edits)]
        calls = [edit.calls for edit in edits]
        sites += [Site(layer, None, "resid_post") for layer in forward.carried]
        hooks = {site.hook: partial(forward.visit, site.hook) for site in sites}
        logits = self.adapter.forward(data, hooks, batch.columns)

        silent = [e.site for e, before in zip(edits, calls, strict=True) if e.calls == before]
        silent += [site for site in forward.watched if site not in forward.seen]
        if silent:
            raise CircuitsError(
                f"The hook {silent[0].hook} for {silent[0]} never fired: "
                "this model's forward pass does not use it."
            )
        if not data.per_position:
            logits = logits[torch.arange(len(data), device=logits.device), data.answer_column]
        return logits, forward.seen


class _Pass:
    """One forward pass. Edits that a hook cannot make are left to their head's `Rebuild`."""

    def __init__(
        self, adapter: Adapter, batch: Batch, edits: Sequence[Edit], read: Sequence[Site]
    ) -> None:
        self.batch, self.n_heads = batch, adapter.cfg.n_heads
        self.rebuilt: dict[Site, Rebuild] = rebuilds(adapter, batch, edits)
        left = {edit for rebuild in self.rebuilt.values() for edit in rebuild.edits}
        self.edits = [edit for edit in edits if edit not in left]
        needs = [site for edit in edits for site in edit.plan.needs]
        needs += [site for rebuild in self.rebuilt.values() for site in rebuild.needs]
        self.watched = dict.fromkeys([*read, *needs])
        self.seen: dict[Site, Tensor] = {}
        # An edit of resid_mid that only the MLP would see is added to the layer's output too.
        mids = [edit.site.layer for edit in edits if edit.site.part == "resid_mid"]
        self.carried: dict[int, Tensor | float] = {
            layer: 0.0 for layer in mids if not adapter.mid_reaches_stream(layer)
        }

    def visit(self, name: str, activation: Tensor) -> Tensor:
        layer = int(name.split(".")[1])
        if layer in self.carried and name == Site(layer, None, "resid_post").hook:
            activation = activation + self.carried[layer]
        edited = self._edited(name, activation)
        if layer in self.carried and name == Site(layer, None, "resid_mid").hook:
            self.carried[layer] = edited - activation
        return edited

    def _edited(self, name: str, activation: Tensor) -> Tensor:
        here = [edit for edit in self.edits if edit.site.hook == name]
        outputs = [site for site in self.rebuilt if site.hook == name]
        if here or outputs:
            activation = activation.clone()  # Someone else's cache may hold the original.
        for site in outputs:
            z = self._select(activation, site)
            z.copy_(self.rebuilt[site].output(z, self.seen))
        for edit in here:
            part = self._select(activation, edit.site)
            if self._sharing(activation, edit.site) > 1:
                raise CircuitsError(
                    f"{edit.site} is shared by several heads, though the model's configuration "
                    "does not say so. Edit the head's pattern or output."
                )
            part.copy_(edit.apply(part, self.batch, self.seen))
        for site in self.watched:
            if site.hook == name and site not in self.seen:
                self.seen[site] = self._select(activation, site).clone()
        return activation

    def _sharing(self, activation: Tensor, site: Site) -> int:
        """How many heads have this key or value."""
        return self.n_heads // activation.shape[2] if site.part in ("k", "v") else 1

    def _select(self, activation: Tensor, site: Site) -> Tensor:
        """A view of the site's share of its hook's activation."""
        if site.part == "pattern":
            return activation[:, site.head]
        if site.head is None:
            return site.share(activation)
        return activation[:, :, site.head // self._sharing(activation, site)]
