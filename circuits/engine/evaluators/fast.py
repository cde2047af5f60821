"""The fast evaluator: position-free attention-only models, on the token tables of `qkov`."""

from collections.abc import Iterator, Sequence

from einops import rearrange
from torch import Tensor

from circuits.data import Data
from circuits.engine.evaluators.edits import Batch, Edit
from circuits.engine.evaluators.evaluator import Evaluator, VariantOutcome
from circuits.engine.intervention import Intervention
from circuits.model import Adapter
from circuits.model.sites import Site
from circuits.qkov import TokenTables, compilable, obstacle

# Below this many inputs, loading the compiled loops costs more than they save.
_COMPILE_FROM = 2000
_BATCHES_AT_ONCE, _BATCH_ELEMENTS = 8, 2**25


def applies(adapter: Adapter, data: Data, interventions: Sequence[Intervention]) -> bool:
    on_heads = all(site.part in ("z", "pattern") for each in interventions for site in each.sites)
    pointwise = all(each.pointwise for each in interventions)
    return data.plain and on_heads and pointwise and obstacle(adapter.model) is None


class Fast(Evaluator):
    """Lives for one run, so its tables are never older than the weights.

    A last-layer head's output exists here at the last position only, as [batch, 1, d_head].
    """

    name = "fast"

    def __init__(self, adapter: Adapter, batch_size: int, n_inputs: int) -> None:
        super().__init__(adapter, batch_size)
        self.compiled = n_inputs >= _COMPILE_FROM
        self.tables: dict[int, TokenTables] = {}

    def widen_batches(self, length: int) -> None:
        """Threads share a batch in parts, so it should be larger."""
        if self.compiled and compilable(self.model):
            cfg, usual = self.model.cfg, self.batch_size
            per_input = length * cfg.n_heads * max(cfg.d_head, cfg.d_vocab, length)
            self.batch_size = max(
                usual, min(_BATCHES_AT_ONCE * usual, _BATCH_ELEMENTS // per_input)
            )

    def forward_each(
        self, batch: Batch, variants: Sequence[Sequence[Edit]], read: Sequence[Site]
    ) -> Iterator[VariantOutcome]:
        for index, edits in enumerate(variants):
            yield index, *self.forward(batch, edits, read, final=index == len(variants) - 1)

    def forward(
        self, batch: Batch, edits: Sequence[Edit], read: Sequence[Site], final: bool = False
    ) -> tuple[Tensor, dict[Site, Tensor]]:
        """The batch's `final` variant may overwrite what the others shared."""
        tokens, last = batch.data.tokens, self.model.cfg.n_layers - 1
        if "tables" not in batch.memo:
            # Answer tokens have the highest ids and are rarely inputs: leave them out.
            size = int(tokens.max()) + 1
            if size not in self.tables:
                self.tables[size] = TokenTables(self.model, size, self.compiled)
            batch.memo["tables"] = self.tables[size], self.tables[size].first_layer(tokens)
        tables, z = batch.memo["tables"]

        if early := [edit for edit in edits if edit.site.layer < last]:
            by_head = (z if final else z.clone()).unflatten(2, (self.model.cfg.n_heads, -1))
            self._edit(tables, batch, early, z, rearrange(by_head, "n pos h d -> h n pos d"))
            z = by_head.flatten(2)
            outputs, before = tables.last_layer(tokens, z)
        else:
            if "last" not in batch.memo:
                batch.memo["last"] = tables.last_layer(tokens, z)
            outputs, before = batch.memo["last"]
        if late := [e for e in edits if e.site.layer == last]:
            outputs = outputs.clone()
            self._edit(tables, batch, late, z, rearrange(outputs, "n h d -> h n 1 d"))

        def activation(site: Site) -> Tensor:
            if site.part == "pattern":
                return tables.head(site.layer, site.head, tokens, z)[0]
            if site.layer == last:
                return outputs[:, None, site.head]
            return z.unflatten(2, (self.model.cfg.n_heads, -1))[:, :, site.head]

        return tables.stream(outputs, before) @ tables.W_U, {
            site: activation(site) for site in read
        }

    def _edit(
        self, tables: TokenTables, batch: Batch, edits: Sequence[Edit], z: Tensor, outputs: Tensor
    ) -> None:
        """Change one layer's `outputs`, [head, batch, pos, d_head], in place: patterns first."""
        for site in dict.fromkeys(e.site for e in edits if e.site.part == "pattern"):
            pattern, values = tables.head(site.layer, site.head or 0, batch.data.tokens, z)
            for edit in edits:
                if edit.site == site:
                    pattern = edit.apply(pattern, batch, {})
            outputs[site.head] = pattern[:, -outputs.shape[2] :] @ values
        for edit in edits:
            if edit.site.part == "z":
                outputs[edit.site.head] = edit.apply(outputs[edit.site.head], batch, {})
