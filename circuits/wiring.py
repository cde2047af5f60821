"""Which heads matter, and which heads feed which, by patching from unrelated inputs."""

from collections.abc import Mapping
from typing import Any

import torch

from circuits import ablate, patch
from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.intervention import Intervention
from circuits.runs import run_each
from circuits.sites import heads, parse_head
from circuits.table import Table

__all__ = ["edges", "importance"]

MAX_EDGES = 2000


def importance(model: Any, data: Data, other: Data) -> Table:
    """The share of answers that change when a head is resampled from `other`."""
    changed = _changed(model, data, {head: ablate.resample(head, other) for head in heads(model)})
    axes = ("head", list(changed)), ("", ["answers changed"])
    method = data.method | {"resampled from": other.describe()}
    return Table.of("Answers changed by resampling a head", list(changed.values()), *axes, method)


def count_edges(model: Any) -> int:
    return 3 * model.cfg.n_heads**2 * model.cfg.n_layers * (model.cfg.n_layers - 1) // 2


def edges(model: Any, data: Data, other: Data) -> Table:
    """The share of answers that change when one path is patched from the same row of `other`.

    Rows are senders, and columns the query, key and value of each later head. Paths that back
    each other up can each look unimportant.
    """
    if not 0 < count_edges(model) <= MAX_EDGES:
        raise CircuitsError(
            f"This model has {count_edges(model):,} paths between heads; "
            f"a table takes 1 to {MAX_EDGES:,}. For single paths, use patch.path."
        )
    names, per_layer = heads(model), model.cfg.n_heads
    senders = names[:-per_layer]
    receivers = [f"{head}.{part}" for head in names[per_layer:] for part in "qkv"]
    paths = {
        f"{sender}>{receiver}": patch.path(sender, receiver, other)
        for sender in senders
        for receiver in receivers
        if parse_head(sender)[0] < parse_head(receiver[:-2])[0]
    }
    changed = _changed(model, data, paths)
    values = [[changed.get(f"{s}>{r}", torch.nan) for r in receivers] for s in senders]
    method = data.method | {"patched from": other.describe()}
    title = "Answers changed by patching one path"
    return Table.of(title, values, ("sender", senders), ("receiver", receivers), method)


def _changed(model: Any, data: Data, variants: Mapping[str, Intervention]) -> dict[str, float]:
    runs = run_each(model, data, {"": [], **{key: [each] for key, each in variants.items()}})
    clean = runs.pop("").predicted
    return {key: float((out.predicted != clean).double().mean()) for key, out in runs.items()}
