"""Circuits and tables of paths, as diagrams."""

from circuits.errors import CircuitsError
from circuits.graph import Circuit, Found
from circuits.graph.nodes import receivers_of
from circuits.plot.diagram import diagram
from circuits.plot.flows import Diagram, Flow, touched
from circuits.plot.layers import layers
from circuits.plot.style import Figure
from circuits.table import Table


def flows(found: Circuit | Found) -> list[Flow]:
    """A search's edges are as strong as their scores are large; a bare circuit's are all alike."""
    if isinstance(found, Circuit):
        return [Flow(*edge) for edge in found]
    largest = max(map(abs, found.scores.values()), default=0) or 1
    return [
        Flow(edge.sender, edge.receiver, strength=abs(score) / largest)
        for edge, score in found.scores.items()
    ]


def circuit(edges: Table | Circuit | Found, threshold: float = 0.05) -> Figure:
    """Draw a `Circuit` or a search's result by `layers`. Of the table of `wiring.edges`, draw by
    `diagram` each path whose effect is at least `threshold`; a larger effect is a wider line.

    >>> edges = wiring.edges(model, data[:20], data[20:40])
    >>> circuit(edges, threshold=0.1).layout.title.text
    'Paths that change at least 10% of answers'
    """
    if isinstance(edges, Circuit | Found):
        return layers(Diagram(flows(edges)))
    paths = _paths(edges)
    strong = Diagram([flow for flow in paths if flow.strength >= threshold])
    title = f"Paths that change at least {threshold:.0%} of answers"
    return diagram(strong, title, idle=touched(paths))


def _paths(table: object) -> list[Flow]:
    if isinstance(table, Table) and table.frame.index.name == "sender":
        effects = table.frame.stack().items()
        paths = [Flow(sender, receiver, strength=effect) for (sender, receiver), effect in effects]
        if set(table.frame.columns) <= set(receivers_of({flow.target for flow in paths})):
            return paths
    kind = "this table" if isinstance(table, Table) else f"a {type(table).__name__}"
    raise CircuitsError(
        f"Cannot draw {kind}. Give a Circuit, such as a ranking's .top(n), a search's result, or "
        "the table of wiring.edges."
    )
