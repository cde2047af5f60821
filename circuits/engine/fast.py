"""The evaluator for position-free attention-only models, in QK/OV form."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from circuits.data import Data
from circuits.engine.edits import Batch, Edit
from circuits.engine.evaluator import Evaluator
from circuits.intervention import Intervention
from circuits.qkov import Form, obstacle
from circuits.sites import Site

# Below this many inputs, loading the compiled loops costs more than they save.
_COMPILE_FROM = 2000


def applies(model: Any, data: Data, interventions: Sequence[Intervention]) -> bool:
    return (
        data.answer_at is None
        and not data.per_position
        and all(
            i.pointwise and all(s.part in ("z", "pattern") for s in i.sites) for i in interventions
        )
        and obstacle(model) is None
    )


class Fast(Evaluator):
    """Lives for one run, so its tables are never older than the weights.

    A last-layer head's output exists here at the last position only, as [batch, 1, d_head].
    """

    name = "fast"

    def __init__(self, model: Any, batch_size: int, n_inputs: int) -> None:
        super().__init__(model, batch_size)
        self.compiled = n_inputs >= _COMPILE_FROM
        self.forms: dict[int, Form] = {}

    def forward(
        self, batch: Batch, edits: Sequence[Edit], read: Sequence[Site]
    ) -> tuple[Tensor, dict[Site, Tensor]]:
        tokens, last = batch.data.tokens, self.model.cfg.n_layers - 1
        if "form" not in batch.memo:
            # Answer tokens have the highest ids and are rarely inputs: leave them out.
            size = int(tokens.max()) + 1
            if size not in self.forms:
                self.forms[size] = Form(self.model, size, self.compiled)
            batch.memo["form"] = self.forms[size], self.forms[size].first_layer(tokens)
        form, z = batch.memo["form"]

        if early := [edit for edit in edits if edit.site.layer < last]:
            by_head = z.clone().unflatten(2, (self.model.cfg.n_heads, -1))
            self._edit(form, batch, early, z, by_head.permute(2, 0, 1, 3))
            z = by_head.flatten(2)
            outputs, before = form.last_layer(tokens, z)
        else:
            if "last" not in batch.memo:
                batch.memo["last"] = form.last_layer(tokens, z)
            outputs, before = batch.memo["last"]
        if late := [e for e in edits if e.site.layer == last]:
            outputs = outputs.clone()
            self._edit(form, batch, late, z, outputs.transpose(0, 1)[:, :, None])

        def activation(site: Site) -> Tensor:
            if site.part == "pattern":
                return form.head(site.layer, site.head, tokens, z)[0]
            if site.layer == last:
                return outputs[:, None, site.head]
            return z.unflatten(2, (self.model.cfg.n_heads, -1))[:, :, site.head]

        return form.stream(outputs, before) @ form.W_U, {site: activation(site) for site in read}

    def _edit(
        self, form: Form, batch: Batch, edits: Sequence[Edit], z: Tensor, outputs: Tensor
    ) -> None:
        """Change one layer's `outputs`, [head, batch, pos, d_head], in place: patterns first."""
        for site in dict.fromkeys(e.site for e in edits if e.site.part == "pattern"):
            pattern, values = form.head(site.layer, site.head or 0, batch.data.tokens, z)
            for edit in edits:
                if edit.site == site:
                    pattern = edit.apply(pattern, batch, {})
            outputs[site.head] = pattern[:, -outputs.shape[2] :] @ values
        for edit in edits:
            if edit.site.part == "z":
                outputs[edit.site.head] = edit.apply(outputs[edit.site.head], batch, {})
