"""A circuit: an immutable set of a graph's edges."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from operator import and_, or_, sub
from typing import Any

from circuits import files
from circuits.data import Inputs
from circuits.engine.intervention import Intervention
from circuits.errors import CircuitsError
from circuits.graph.edges import Graph, Mask
from circuits.graph.keeping import keep, replacement
from circuits.language.edge import EMBED, LOGITS, Edge
from circuits.model import Model
from circuits.where import At

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Circuit:
    """Edges of a `graph`. `|`, `&` and `-` combine circuits, `~` gives the rest, and `<=` compares.

    One that was made `of_nodes` holds all the edges among its `chosen` nodes, and two such combine
    by their nodes. `plot.circuit` draws one.

    >>> circuit = graph.Circuit.of(model, [("embed", "L1H3.v"), "L1H3 -> logits"])
    >>> len(circuit), circuit.nodes, circuit <= graph.Circuit.of_nodes(model, ["L1H3"])
    (2, ['L1H3'], True)
    """

    graph: Graph
    edges: frozenset[Edge]
    chosen: frozenset[str] | None = None

    @classmethod
    def of(cls, model: Model | Graph, edges: Iterable[object] = ()) -> "Circuit":
        """Each edge is a sender and a receiver, or a text such as `"L0H1 -> L1H3.q"`."""
        graph = _graph(model)
        return cls(graph, frozenset(map(graph.edge, [edges] if isinstance(edges, str) else edges)))

    @classmethod
    def of_nodes(cls, model: Model | Graph, nodes: Iterable[str]) -> "Circuit":
        """All the edges among these heads and MLPs, `embed` and `logits`."""
        graph, ends = _graph(model), {EMBED, LOGITS}
        kept = ends | set(map(graph.node, [nodes] if isinstance(nodes, str) else nodes))
        edges = frozenset(e for e in graph.edges if e.sender in kept and e.target in kept)
        return cls(graph, edges, frozenset(kept - ends))

    @classmethod
    def whole(cls, model: Model | Graph) -> "Circuit":
        """Every edge."""
        graph = _graph(model)
        return cls(graph, frozenset(graph.edges))

    @classmethod
    def from_mask(cls, graph: Graph, mask: Mask) -> "Circuit":
        return cls(graph, frozenset(graph.edges[place] for place in mask.nonzero()[:, 0].tolist()))

    @property
    def mask(self) -> Mask:
        """Which of `graph.edges` it has."""
        return self.graph.mask(self.edges)

    @property
    def nodes(self) -> list[str]:
        """The heads and MLPs that its edges touch, in the order in which they run."""
        touched = {name for edge in self.edges for name in (edge.sender, edge.target)}
        return [name for name in self.graph.nodes[1:-1] if name in touched]

    def connected(self) -> "Circuit":
        """Its edges that lie on a path from `embed` to `logits`."""
        return Circuit.from_mask(self.graph, self.graph.connected(self.mask))

    def without(self, *nodes: str) -> "Circuit":
        """Less every edge from or to these nodes."""
        gone = set(map(self.graph.node, nodes))
        if self.chosen is not None and not gone & {EMBED, LOGITS}:
            return Circuit.of_nodes(self.graph, self.chosen - gone)
        kept = (edge for edge in self.edges if not gone & {edge.sender, edge.target})
        return Circuit(self.graph, frozenset(kept))

    def keep(
        self, source: Inputs, against: str = "pairs", at: At = None, seed: int = 0
    ) -> Intervention:
        """The intervention that leaves only this circuit.

        Along every other edge goes the sender's output on the same row of `source` (`"pairs"`), on
        a random row of it (`"resampling"`), or its mean over it at each position (`"means"`).
        Outside `at`, every edge is kept.
        """
        return keep(self.graph, self.mask, replacement(self.graph, source, against, at, seed))

    def __len__(self) -> int:
        return len(self.edges)

    def __iter__(self) -> Iterator[Edge]:
        return (edge for edge in self.graph.edges if edge in self.edges)

    def __contains__(self, item: object) -> bool:
        if isinstance(item, str) and "->" not in item and "→" not in item:
            name = self.graph.node(item)
            return any(name in (edge.sender, edge.target) for edge in self.edges)
        return self.graph.edge(item) in self.edges

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and (self.graph, self.edges) == (other.graph, other.edges)

    def __hash__(self) -> int:
        return hash((self.graph, self.edges))

    def __or__(self, other: "Circuit") -> "Circuit":
        return self._combined(other, or_)

    def __and__(self, other: "Circuit") -> "Circuit":
        return self._combined(other, and_)

    def __sub__(self, other: "Circuit") -> "Circuit":
        return self._combined(other, sub)

    def __invert__(self) -> "Circuit":
        return Circuit.of_nodes(self.graph, self.graph.nodes) - self

    def __le__(self, other: "Circuit") -> bool:
        self._check_alike(other)
        return self.edges <= other.edges

    def _combined(self, other: "Circuit", how: Callable[[Any, Any], Any]) -> "Circuit":
        self._check_alike(other)
        if self.chosen is not None and other.chosen is not None:
            return Circuit.of_nodes(self.graph, how(self.chosen, other.chosen))
        return Circuit(self.graph, how(self.edges, other.edges))

    def _check_alike(self, other: object) -> None:
        if not isinstance(other, Circuit):
            raise CircuitsError(f"Expected a Circuit, not {other!r:.60}. Use Circuit.of.")
        self.graph.check_same(other.graph)

    def __repr__(self) -> str:
        shown = [repr(edge) for _, edge in zip(range(6), self, strict=False)]
        listing = f": {', '.join(shown + ['…'] * (len(self) > 6))}" if shown else ""
        size = f"{len(self):,} of {len(self.graph):,} edges, {len(self.nodes)} heads and MLPs"
        return f"Circuit({size}{listing})"

    def to_json(self) -> dict[str, Any]:
        """Plain values, with a `format_version`."""
        head = {"format_version": FORMAT_VERSION, "graph": asdict(self.graph)}
        if self.chosen is not None:
            return head | {"nodes": self.nodes}
        return head | {"edges": [edge.to_json() for edge in self]}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Circuit":
        """The circuit that `to_json` saved."""
        try:
            graph = Graph(**saved["graph"])
            if ("nodes" in saved) == ("edges" in saved):
                raise CircuitsError("A circuit lists either its edges or its nodes.")
            if "nodes" in saved:
                return cls.of_nodes(graph, saved["nodes"])
            return cls.of(graph, [(edge["from"], edge["to"]) for edge in saved["edges"]])
        except (KeyError, TypeError):
            raise CircuitsError(
                'A circuit has a "graph", and "edges" like {"from": "L0H1", "to": "logits"}.'
            ) from None

    def save(self, path: files.PathLike) -> None:
        """As one JSON file."""
        path = files.as_path(path)
        files.write_files(path.parent, {path.name: files.to_json(self.to_json())})

    @classmethod
    def load(cls, path: files.PathLike) -> "Circuit":
        """From a file that `save` or `interp circuit` wrote."""
        path = files.as_path(path)
        saved = files.read_json(path)
        files.check_version(saved, FORMAT_VERSION, path)
        try:
            return cls.from_json(saved)
        except CircuitsError as error:
            raise CircuitsError(f"{path}: {error}") from None


def _graph(model: Model | Graph) -> Graph:
    return model if isinstance(model, Graph) else Graph.of(model)
