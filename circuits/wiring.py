"""Which parts matter, and which feed which, by patching from unrelated inputs."""

from collections.abc import Mapping, Sequence

import torch

from circuits import ablate, patch, where
from circuits.data import Data, Inputs
from circuits.engine.intervention import Intervention
from circuits.engine.result import Result
from circuits.engine.runs import measure
from circuits.errors import CircuitsError
from circuits.graph.nodes import edges_between, parts, receivers_of
from circuits.language.edge import EMBED, LOGITS, Edge
from circuits.model import Adapter, Model
from circuits.model.sites import Site, heads, parse_head
from circuits.table import Table

__all__ = ["edges", "importance"]

MAX_EDGES = 2000
_AVERAGED = "replaced at the answers by the mean over the answers of"


def importance(
    model: Model, data: Inputs, other: Inputs, *, mlps: bool = False, averaged: bool = False
) -> Table:
    """The share of answers that change when a head, or with `mlps` an MLP, is resampled.

    Resampling from `other` keeps whatever depends on the position alone. `averaged` removes that
    too: at every answer, the part gives its one mean over the answers of `other`.

    >>> wiring.importance(model, data, task.sample(100, seed=1))["L1H3", "answers changed"] > 0.1
    True
    """
    data, other = map(Adapter(model).prepare, (data, other))
    names = parts(model) if mlps else heads(model)
    if averaged:
        cuts = {name: ablate.mean(name, other, where.ANSWER, pooled=True) for name in names}
    else:
        cuts = {name: ablate.resample(name, other) for name in names}
    kind, how = "part" if mlps else "head", "averaging" if averaged else "resampling"
    axes = (kind, names), ("", ["answers changed"])
    method = data.method | {_AVERAGED if averaged else "resampled from": other.describe()}
    shares = list(_changed(model, data, cuts).values())
    return Table.of(f"Answers changed by {how} a {kind}", shares, *axes, method)


def edges(
    model: Model,
    data: Inputs,
    other: Inputs,
    among: Sequence[str] | None = None,
    *,
    whole: bool = False,
    averaged: bool = False,
) -> Table:
    """The share of answers that change when one path is patched from the same row of `other`.

    Rows are senders, and columns the query, key and value of each later head. `whole` adds `embed`,
    the MLPs and `logits`. Paths that back each other up can each look unimportant. Where the rows
    differ in length, each input is patched from another of its own length, and left out if `other`
    has none. `among` limits the heads and MLPs, and `averaged` is as in `importance`.

    >>> wiring.edges(model, data[:20], data[20:40]).frame.shape
    (4, 12)
    """
    adapter = Adapter(model)
    if among is None:
        among = parts(model) if whole else heads(model)
    paths = paths_among(among, whole)
    if not 0 < len(paths) <= MAX_EDGES:
        raise CircuitsError(
            f"There are {len(paths):,} paths between these heads; a table takes 1 to "
            f"{MAX_EDGES:,}. Choose heads with among=, or use graph.search for all of them."
        )
    data, other = map(adapter.prepare, (data, other))
    if not averaged:
        data, other = same_lengths(data, other)

    def cut(edge: Edge) -> Intervention:
        if averaged:
            return patch.mean_path(edge.sender, edge.receiver, other, where.ANSWER)
        return patch.path(edge.sender, edge.receiver, other)

    cuts = {repr(edge): cut(edge) for edge in paths if not _side_by_side(adapter, edge)}
    changed = _changed(model, data, cuts)
    senders = [name for name in (EMBED, *among) if any(name == edge.sender for edge in paths)]
    receivers = list(dict.fromkeys(edge.receiver for edge in paths))
    values = [[changed.get(repr(Edge(s, r)), torch.nan) for r in receivers] for s in senders]
    method = data.method | {_AVERAGED if averaged else "patched from": other.describe()}
    title = f"Answers changed by {'averaging' if averaged else 'patching'} one path"
    return Table.of(title, values, ("sender", senders), ("receiver", receivers), method)


def paths_among(names: Sequence[str], whole: bool = True) -> list[Edge]:
    """The edges among these heads and MLPs, `embed` and `logits`; or else just among heads."""
    if whole:
        return edges_between([EMBED, *names], receivers_of([*dict.fromkeys(names), LOGITS]))
    for name in names:
        parse_head(name)
    return edges_between(names, receivers_of(dict.fromkeys(names)))


def _side_by_side(adapter: Adapter, edge: Edge) -> bool:
    """Whether the receiver is an MLP that runs beside this head, and so cannot read it."""
    if edge.sender == EMBED or edge.receiver == LOGITS:
        return False
    layer = Site.parse(edge.receiver).layer
    return edge.source.layer == layer and adapter.weights.mlp(layer).reads == "resid_pre"


def same_lengths(data: Data, other: Data) -> tuple[Data, Data]:
    """Rows paired as they are if their lengths agree; else each with the next of its length."""
    ours, theirs = data.lengths.cpu(), other.lengths.cpu()
    if not (data.padded or other.padded) or ours.equal(theirs):
        return data, other
    partners = torch.full_like(ours, -1)
    for length in ours.unique():
        rows, offered = ((sizes == length).nonzero()[:, 0] for sizes in (ours, theirs))
        if len(offered):
            partners[rows] = offered[(torch.arange(len(rows)) + 1) % len(offered)]
    paired = partners >= 0
    kept = data if paired.all() else data.where(paired, "with a partner of the same length")
    return kept, other[partners[paired]]


def _changed(model: Model, data: Data, variants: Mapping[str, Intervention]) -> dict[str, float]:
    if not (scored := int(data.scored.sum())):
        raise CircuitsError("None of these inputs has an answer.")
    changes = measure(model, data, variants, Result.changed)
    return {name: int(changed.sum()) / scored for name, changed in changes.items()}
