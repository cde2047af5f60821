"""Which heads matter, and which heads feed which, by patching from unrelated inputs."""

from collections.abc import Mapping, Sequence

import torch

from circuits import ablate, patch
from circuits.data import Data, Inputs
from circuits.errors import CircuitsError
from circuits.intervention import Intervention
from circuits.model import Adapter, Model
from circuits.runs import MAX_ELEMENTS, run, run_each
from circuits.sites import heads, parse_head
from circuits.table import Table

__all__ = ["edges", "importance"]

MAX_EDGES = 2000


def importance(model: Model, data: Inputs, other: Inputs) -> Table:
    """The share of answers that change when a head is resampled from `other`.

    >>> wiring.importance(model, data, task.sample(100, seed=1))["L1H3", "answers changed"] > 0.1
    True
    """
    data, other = map(Adapter(model).prepare, (data, other))
    changed = _changed(model, data, {head: ablate.resample(head, other) for head in heads(model)})
    axes = ("head", list(changed)), ("", ["answers changed"])
    method = data.method | {"resampled from": other.describe()}
    return Table.of("Answers changed by resampling a head", list(changed.values()), *axes, method)


def count_edges(model: Model) -> int:
    return 3 * model.cfg.n_heads**2 * model.cfg.n_layers * (model.cfg.n_layers - 1) // 2


def edges(model: Model, data: Inputs, other: Inputs, among: Sequence[str] | None = None) -> Table:
    """The share of answers that change when one path is patched from the same row of `other`.

    Rows are senders, and columns the query, key and value of each later head. Paths that back
    each other up can each look unimportant. Where the rows differ in length, each input is patched
    from another of its own length, and left out if `other` has none. `among` limits the heads.

    >>> wiring.edges(model, data[:20], data[20:40]).frame.shape
    (4, 12)
    """
    layers = {head: parse_head(head)[0] for head in (heads(model) if among is None else among)}
    count = 3 * sum(one < later for one in layers.values() for later in layers.values())
    if not 0 < count <= MAX_EDGES:
        raise CircuitsError(
            f"There are {count:,} paths between these heads; a table takes 1 to {MAX_EDGES:,}. "
            "Choose heads with among=, or use patch.path for single paths."
        )
    data, other = same_lengths(*map(Adapter(model).prepare, (data, other)))
    first, last = min(layers.values()), max(layers.values())
    senders = [head for head in layers if layers[head] < last]
    receivers = [f"{head}.{part}" for head in layers if layers[head] > first for part in "qkv"]
    paths = {
        f"{sender}>{receiver}": patch.path(sender, receiver, other)
        for sender in senders
        for receiver in receivers
        if layers[sender] < layers[receiver[:-2]]
    }
    changed = _changed(model, data, paths)
    values = [[changed.get(f"{s}>{r}", torch.nan) for r in receivers] for s in senders]
    method = data.method | {"patched from": other.describe()}
    title = "Answers changed by patching one path"
    return Table.of(title, values, ("sender", senders), ("receiver", receivers), method)


def same_lengths(data: Data, other: Data) -> tuple[Data, Data]:
    """Rows paired as they are if their lengths agree; else each with the next of its length."""
    ours, theirs = data.lengths.cpu(), other.lengths.cpu()
    if not (data.padded or other.padded) or ours.equal(theirs):
        return data, other
    partners = torch.full_like(ours, -1)
    for length in ours.unique():
        rows, offered = ((each == length).nonzero()[:, 0] for each in (ours, theirs))
        if len(offered):
            partners[rows] = offered[(torch.arange(len(rows)) + 1) % len(offered)]
    found = partners >= 0
    kept = data if found.all() else data.where(found, "with a partner of the same length")
    return kept, other[partners[found]]


def _changed(model: Model, data: Data, variants: Mapping[str, Intervention]) -> dict[str, float]:
    clean, names, shares = run(model, data), list(variants), {}
    if not (scored := int(data.scored.sum())):
        raise CircuitsError("None of these inputs has an answer.")
    together = max(1, MAX_ELEMENTS // 16 // clean.logits.numel())
    for start in range(0, len(names), together):
        group = {name: variants[name] for name in names[start : start + together]}
        for name, out in run_each(model, data, group).items():
            shares[name] = int(out.changed(clean).sum()) / scored
    return shares
