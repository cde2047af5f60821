"""A model's graph: every sender feeds every later receiver, at all positions together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.graph.nodes import edges_between
from circuits.language.edge import EMBED, LOGITS, PORTS, Edge
from circuits.model import Adapter, Model
from circuits.model.sites import Site

MAX_EDGES = 250_000

Mask = Bool[Tensor, " edge"]


@dataclass(frozen=True)
class GraphStage:
    """Nodes that run together: a layer's heads, its MLP, or the logits.

    Their receivers read the graph's first `n_senders` nodes. `nodes` and `edges` are their places
    among the graph's.
    """

    layer: int
    kind: str
    receivers: tuple[str, ...]
    n_senders: int
    nodes: slice
    edges: slice

    def of(self, values: Shaped[Tensor, "*any edge"]) -> Shaped[Tensor, "*any receiver sender"]:
        """A view of its edges' values."""
        return values[..., self.edges].unflatten(-1, (len(self.receivers), self.n_senders))


@dataclass(frozen=True)
class Graph:
    """The edges of every model of this shape. A `parallel` MLP does not read its layer's heads.

    >>> len(graph.Graph.of(model)), len(graph.Graph(layers=12, heads=12, mlps=True))
    (81, 32491)
    """

    layers: int
    heads: int
    mlps: bool = False
    parallel: bool = False

    def __post_init__(self) -> None:
        if not all(type(count) is int and count > 0 for count in (self.layers, self.heads)):
            raise CircuitsError("A graph's layers and heads are whole numbers from 1 up.")
        if not all(type(flag) is bool for flag in (self.mlps, self.parallel)):
            raise CircuitsError("A graph's mlps and parallel are true or false.")
        if (size := self._size) > MAX_EDGES:
            raise CircuitsError(
                f"The graph of {self.layers} layers of {self.heads} heads has {size:,} edges; the "
                f"limit is {MAX_EDGES:,}. Use patch.sweep and patch.path on chosen parts."
            )

    @classmethod
    def of(cls, model: Model) -> "Graph":
        """Refuses a model whose parts do not add to one stream."""
        return cls.seen_by(Adapter(model))

    @classmethod
    def seen_by(cls, adapter: Adapter) -> "Graph":
        cfg = adapter.cfg
        parallel = adapter.has_mlps and bool(getattr(cfg, "parallel_attn_mlp", False))
        graph = cls(cfg.n_layers, cfg.n_heads, adapter.has_mlps, parallel)
        adapter.check_weights()
        for layer in range(cfg.n_layers):
            adapter.weights.writer(layer)
        return graph

    def check_same(self, other: "Graph") -> None:
        if other != self:
            raise CircuitsError(f"This is a circuit of {self}, and not of {other}.")

    @property
    def _size(self) -> int:
        nodes, readers = self.heads + self.mlps, 3 * self.heads + self.mlps
        before = self.layers + nodes * self.layers * (self.layers - 1) // 2
        within = self.layers * self.heads * (self.mlps and not self.parallel)
        return readers * before + within + 1 + self.layers * nodes

    def __len__(self) -> int:
        return self._size

    def __str__(self) -> str:
        mlps = " and an MLP beside them" if self.parallel else " and an MLP" if self.mlps else ""
        return f"{self.layers} layers of {self.heads} heads{mlps}"

    @cached_property
    def stages(self) -> list[GraphStage]:
        stages: list[GraphStage] = []

        def add(layer: int, kind: str, receivers: list[str], unread: int = 0) -> None:
            node, edge = (stages[-1].nodes.stop, stages[-1].edges.stop) if stages else (1, 0)
            nodes = slice(node, node + (self.heads if kind == "heads" else 1))
            edges = slice(edge, edge + len(receivers) * (node - unread))
            stages.append(GraphStage(layer, kind, tuple(receivers), node - unread, nodes, edges))

        for layer in range(self.layers):
            add(layer, "heads", [f"L{layer}H{h}.{p}" for p in PORTS for h in range(self.heads)])
            if self.mlps:
                add(layer, "mlp", [f"L{layer}.mlp"], self.heads * self.parallel)
        add(self.layers - 1, LOGITS, [LOGITS])
        return stages

    @cached_property
    def nodes(self) -> list[str]:
        """In the order in which they run, from `embed` to `logits`."""
        ends = (Edge(EMBED, name).target for stage in self.stages for name in stage.receivers)
        return [EMBED, *dict.fromkeys(ends)]

    @cached_property
    def edges(self) -> list[Edge]:
        receivers = [receiver for stage in self.stages for receiver in stage.receivers]
        return edges_between(self.nodes, receivers, self.parallel)

    @cached_property
    def places(self) -> dict[Edge, int]:
        return {edge: place for place, edge in enumerate(self.edges)}

    @cached_property
    def ends(self) -> tuple[Int[Tensor, " edge"], Int[Tensor, " edge"]]:
        """The node that each edge starts from, and the one that it ends in."""
        places = {name: place for place, name in enumerate(self.nodes)}
        starts, ends = torch.tensor([[places[e.sender], places[e.target]] for e in self.edges]).T
        return starts, ends

    def node(self, name: str) -> str:
        """A node's name as the graph spells it, or an error."""
        if (node := _spelt(name)) not in self.nodes:
            raise CircuitsError(
                f"There is no node {name!r} in {self}. A node is embed, a head, an MLP or logits."
            )
        return node

    def edge(self, given: object) -> Edge:
        """From a sender and a receiver, or a text such as `"L0H1 -> L1H3.q"`."""
        ends = given.replace("→", "->").split("->") if isinstance(given, str) else given
        if isinstance(given, Mapping) and {"from", "to"} <= set(given):  # as in a report
            ends = given["from"], given["to"]
        if not isinstance(ends, tuple | list) or len(ends) != 2:
            raise CircuitsError(f"An edge is like ('L0H1', 'L1H3.q'), not {given!r:.60}.")
        if (edge := Edge(*map(_spelt, ends))) not in self.places:
            raise CircuitsError(
                f"There is no edge {edge} in {self}. An edge goes from embed, a head or an MLP to "
                "a later head's .q, .k or .v, a later MLP, or logits."
            )
        return edge

    def mask(self, edges: Iterable[Edge] = ()) -> Mask:
        mask = torch.zeros(len(self), dtype=torch.bool)
        mask[[self.places[edge] for edge in edges]] = True
        return mask

    def connected(self, mask: Mask) -> Mask:
        """The edges that lie on a path from `embed` to `logits`. Against a paired input, the
        others have no effect at all.
        """
        fed, used = torch.zeros(2, len(self.nodes), dtype=torch.bool)
        fed[0] = used[-1] = True
        grids = [
            (stage, stage.of(mask).unflatten(0, (-1, len(fed[stage.nodes]))).any(0))
            for stage in self.stages
        ]
        for stage, reads in grids:
            fed[stage.nodes] = (reads & fed[: stage.n_senders]).any(1)
        for stage, reads in reversed(grids):
            used[: stage.n_senders] |= reads[used[stage.nodes]].any(0)
        return mask & fed[self.ends[0]] & used[self.ends[1]]


def _spelt(name: object) -> str:
    text = str(name).strip().lower()
    return text if text in (EMBED, LOGITS) else str(Site.parse(str(name)))
