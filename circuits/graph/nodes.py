"""The order in which nodes run, and the edges that it allows among any of them."""

import math
from collections.abc import Iterable, Sequence

from circuits.errors import CircuitsError
from circuits.language.edge import EMBED, LOGITS, PORTS, Edge
from circuits.model import Adapter, Model, sites
from circuits.model.sites import Site


def parts(model: Adapter | Model) -> list[str]:
    """A model's heads and MLPs, in the order in which they run."""
    return sorted([*sites.heads(model), *sites.mlps(model)], key=depth)


def depth(node: str) -> float:
    """When a node runs: a head at its layer's number, and the MLP half a layer later."""
    if node in (EMBED, LOGITS):
        return -1.0 if node == EMBED else math.inf
    site = Site.parse(node)
    return site.layer + (0.5 if site.head is None else 0.0)


def receivers_of(nodes: Iterable[str]) -> list[str]:
    """A head's query, key and value; an MLP or the logits receive as a whole."""
    receivers = []
    for node in nodes:
        part = LOGITS if node == LOGITS else Site.parse(node).part
        if part not in ("z", "mlp", LOGITS):
            raise CircuitsError(f"Expected a head such as L1H0 or an MLP, not {node}.")
        receivers += [f"{node}.{port}" for port in PORTS] if part == "z" else [node]
    return receivers


def edges_between(
    senders: Iterable[str], receivers: Sequence[str], parallel: bool = False
) -> list[Edge]:
    """For each receiver in turn, the edge from each sender that runs before it.

    A `parallel` MLP reads the same stream as its layer's heads.
    """
    depths = {sender: depth(sender) for sender in senders}
    edges = []
    for receiver in receivers:
        reads_at = depth(receiver)
        if parallel and receiver != LOGITS:
            reads_at = math.floor(reads_at)
        edges += [Edge(sender, receiver) for sender in depths if depths[sender] < reads_at]
    return edges
