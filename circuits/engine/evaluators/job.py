"""One call of `run`: its checks, its choice of evaluator, and its batches."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from circuits.data import Data
from circuits.data.convert import as_integer
from circuits.engine.evaluators import dense
from circuits.engine.evaluators import fast as tables
from circuits.engine.evaluators.edits import Batch, Edit, choose
from circuits.engine.evaluators.evaluator import Evaluator
from circuits.engine.evaluators.hooks import Hooks
from circuits.engine.intervention import Intervention
from circuits.engine.result import MAX_ELEMENTS
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.checks import all_finite
from circuits.model.sites import Site
from circuits.runtime.progress import progress

_BATCH_ELEMENTS = 2**24


class RunJob:
    """A run's variants on their inputs. With `kept` false, logits are wanted only at answers."""

    def __init__(
        self,
        model: Model,
        data: Data,
        variants: Mapping[Any, list[Intervention]],
        read: Sequence[Site],
        batch_size: int | None,
        fast: bool,
        kept: bool = True,
    ) -> None:
        self.adapter, self.variants, self.read = Adapter(model), variants, read
        everything = [each for group in variants.values() for each in group]
        for site in dict.fromkeys([*read, *(site for each in everything for site in each.sites)]):
            site.check(self.adapter)
        size = _batch_size(batch_size, self.adapter.cfg, data.tokens.shape[1])
        _check_size(self.adapter, data, len(variants) * kept, read, size)
        self.data = data = self.adapter.prepare(data)

        by_length = fast and all(each.any_rows for each in everything)
        self.evaluator: Evaluator = Hooks(self.adapter, size, by_length)
        if fast and not read and tables.applies(self.adapter, data, everything):
            self.evaluator = tables.Fast(self.adapter, size, len(data))
            if batch_size is None:
                self.evaluator.widen_batches(data.tokens.shape[1])
        elif fast and dense.applies(self.adapter, data, everything, read):
            given = None if batch_size is None else size
            self.evaluator = dense.Dense(self.adapter, data, given, by_length, not kept)
        if not isinstance(self.evaluator, dense.Dense):
            self.adapter.check_weights()
        self.evaluator.interventions = everything

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self.adapter.evaluating():
                self.edits = {
                    key: [
                        Edit(each, plan, self.adapter)
                        for each in group
                        for plan in each.plans(self.data, self.evaluator)
                    ]
                    for key, group in self.variants.items()
                }
                yield
        except CircuitsError:
            # The dense pass lets NaN through, so its weights are scanned only to name the cause.
            self.adapter.check_weights()
            raise
        for edit in (edit for group in self.edits.values() for edit in group):
            if not edit.positions:
                raise CircuitsError(
                    f"[{edit.intervention}] never fired: no input has {edit.intervention.at}."
                )

    def outcomes(self) -> Iterator[tuple[Batch, Any, Tensor, Mapping[Site, Tensor]]]:
        """Each batch with each variant's key, logits and activations. Unedited ones that are
        listed first come first.
        """
        keys, groups = list(self.edits), list(self.edits.values())
        total = len(self.data) * len(keys)
        with progress("run", total, unit=" inputs") as bar:
            for batch in self.evaluator.batches(self.data):
                for group in groups:
                    choose(group, batch)
                self.evaluator.fetch_sources([edit for group in groups for edit in group], batch)
                for index, logits, seen in self.evaluator.forward_each(batch, groups, self.read):
                    if not all_finite(logits):
                        raise CircuitsError(
                            "The model's logits are NaN or infinite on these inputs."
                        )
                    yield batch, keys[index], logits, seen
                    bar.update(len(batch.data))

    def check_outputs(self, width: int) -> None:
        data = self.data
        if data.vocab is not None and len(data.vocab.outputs) != width:
            raise CircuitsError(
                f"The model has {width} outputs, but these inputs come from a task with "
                f"{len(data.vocab.outputs)}. Use the task that was loaded with the model."
            )
        if data.answers is not None:
            data.target.check(data.truth, width)

    def method(self, key: Hashable) -> dict[str, Any]:
        described = [repr(each) for each in dict.fromkeys(self.variants[key])]
        method = self.data.method | {"interventions": described, "evaluator": self.evaluator.name}
        if torch.is_autocast_enabled(device := self.adapter.device.type):
            method["precision"] = f"autocast to {torch.get_autocast_dtype(device)}"
        return method

    def fallback_rates(self, key: Hashable) -> dict[str, float]:
        return {
            f"{Site(edit.site.layer, edit.site.head)} from {edit.intervention.at}": (
                edit.fallbacks / edit.positions
            )
            for edit in self.edits[key]
            if edit.fallbacks is not None
        }


def _batch_size(given: object, cfg: Any, length: int) -> int:
    if given is None:
        per_position = max(cfg.d_vocab, 4 * cfg.d_model, cfg.n_heads * length)
        return max(1, min(2048, _BATCH_ELEMENTS // (length * per_position)))
    if (size := as_integer(given)) is None or size < 1:
        raise CircuitsError(f"batch_size must be a positive whole number, not {given!r}.")
    return size


def _check_size(
    adapter: Adapter, data: Data, variants: int, read: Sequence[Site], batch_size: int
) -> None:
    def require(size: int, what: str, remedy: str) -> None:
        if size > MAX_ELEMENTS:
            raise CircuitsError(
                f"This run's {what} would hold {size:,} numbers; "
                f"the limit is {MAX_ELEMENTS:,}. {remedy}."
            )

    def width(site: Site) -> int:
        if site.part == "pattern":
            return length
        if site.part == "neurons":
            return 1 if site.neuron is not None else getattr(cfg, "d_mlp", None) or 4 * cfg.d_model
        return cfg.d_model if site.head is None else cfg.d_head

    cfg, (n, length) = adapter.cfg, data.tokens.shape
    logits = adapter.n_outputs * (length if data.per_position else 1)
    results = n * variants * (logits + length * sum(map(width, read)))
    require(results, "results", "Run fewer inputs, variants or read sites at a time")
    attention = min(n, batch_size) * cfg.n_heads * length**2
    require(attention, "attention", "Use shorter inputs or a smaller batch_size")
