"""The evaluator that defines every result: hooks on the real model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from circuits.engine.edits import Batch, Edit
from circuits.engine.evaluator import Evaluator
from circuits.errors import CircuitsError
from circuits.sites import Site


class Hooks(Evaluator):
    name = "hooks"

    def forward(
        self, batch: Batch, edits: Sequence[Edit], read: Sequence[Site]
    ) -> tuple[Tensor, dict[Site, Tensor]]:
        data, seen = batch.data, dict[Site, Tensor]()
        watched = list(dict.fromkeys([*read, *(s for edit in edits for s in edit.plan.needs)]))

        def hook_for(name: str) -> Callable[..., Tensor]:
            def hook(activation: Tensor, hook: Any = None) -> Tensor:
                if here := [edit for edit in edits if edit.site.hook == name]:
                    # Someone else's cache may hold the original.
                    activation = activation.clone()
                for edit in here:
                    part = self._select(activation, edit.site, writing=True)
                    part.copy_(edit.apply(part, batch, seen))
                for site in watched:
                    if site.hook == name:
                        seen[site] = self._select(activation, site).clone()
                return activation

            return hook

        names = dict.fromkeys(site.hook for site in [*watched, *(edit.site for edit in edits)])
        calls = [edit.calls for edit in edits]
        with self.model.hooks(fwd_hooks=[(name, hook_for(name)) for name in names]):
            logits = self.model(data.tokens)
        silent = [e.site for e, before in zip(edits, calls, strict=True) if e.calls == before]
        if silent := silent + [site for site in watched if site not in seen]:
            raise CircuitsError(
                f"The hook {silent[0].hook} for {silent[0]} never fired: "
                "this model's forward pass does not use it."
            )
        if not data.per_position:
            logits = logits[torch.arange(len(data), device=logits.device), data.last]
        return logits, seen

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
