"""Patch each last-layer head at the answer position, from several sets of twins of one sample."""

from collections.abc import Mapping

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits import patch
from circuits.data import Data
from circuits.engine.result import Result
from circuits.engine.runs import run, run_each
from circuits.model import Model
from circuits.model.sites import heads
from circuits.qkov import TokenTables, obstacle
from circuits.runtime import threads
from circuits.where import ANSWER

_BATCH = 2048


class HeadSweep:
    """On token tables the logits are a sum over those heads, so the sample is run once for
    the whole sweep, and each set of twins once for all heads.
    """

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self.data, self.names = model, data, heads(model, -1)
        self.method = {**run(model, data[:1]).method, **data.method}  # and a run's checks
        self.tables = None
        if data.plain and obstacle(model) is None:
            self.tables = self._tables(data)
            self.outputs, self.logits = self._pass(self.tables, data)

    @property
    def shareable(self) -> bool:
        """Whether threads may call `runs` at once: the compiled loops never call the model."""
        return self.tables is not None and self.tables.compiled

    def runs(self, rows: Bool[Tensor, " n"], originals: Data, twins: Data) -> Mapping[str, Result]:
        """The `clean` run on `originals`, which are these rows; the `twin`; and one per head."""
        n_tokens = int(twins.tokens.max()) + 1
        if self.tables is None or n_tokens > self.model.cfg.d_vocab:  # which a run refuses
            patches = {name: patch.activation(name, twins, at=ANSWER) for name in self.names}
            runs = run_each(self.model, originals, {"clean": [], **patches})
            return runs | {"twin": run(self.model, twins)}
        tables = self.tables if n_tokens <= self.tables.n_tokens else self._tables(twins)
        (outputs, twin), index = self._pass(tables, twins), rows.nonzero()[:, 0]
        clean = self.logits.index_select(0, index)
        change = outputs - self.outputs.index_select(0, index)
        to_logits = (
            (self.tables.from_heads @ self.tables.W_U).detach().cpu().unflatten(0, change.shape[1:])
        )
        logits = {n: clean.addmm(change[:, h], to_logits[h]) for h, n in enumerate(self.names)}
        logits |= {"clean": clean, "twin": twin}
        return {key: Result(each, originals, self.method, {}, {}) for key, each in logits.items()}

    @torch.no_grad()
    def _tables(self, data: Data) -> TokenTables:
        return TokenTables(self.model, int(data.tokens.max()) + 1, compiled=True)

    @torch.no_grad()
    def _pass(self, tables: TokenTables, data: Data) -> tuple[Tensor, Tensor]:
        def answer(tokens: Tensor) -> tuple[Tensor, Tensor]:
            each, before = tables.last_layer(tokens, tables.first_layer(tokens))
            return each, tables.stream(each, before) @ tables.W_U

        batches = data.tokens.to(tables.W_U.device).split(_BATCH)
        done = threads.each(answer, batches) if tables.compiled else map(answer, batches)
        outputs, logits = zip(*done, strict=True)
        return torch.cat(outputs).cpu(), torch.cat(logits).cpu()
