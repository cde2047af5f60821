"""The circuit as a graph of heads."""

from circuits.errors import CircuitsError
from circuits.graph import Circuit, Found
from circuits.model.sites import Site
from circuits.plot.diagram import Diagram, Flow
from circuits.plot.layers import layers
from circuits.plot.style import COLOURS, Figure, finish
from circuits.table import Table

_PORTS = {"q": ("query", -0.2), "k": ("key", 0.0), "v": ("value", 0.2)}


def flows(found: Circuit | Found) -> list[Flow]:
    """A search's edges are as strong as their scores are large; a bare circuit's are all alike."""
    if isinstance(found, Circuit):
        return [Flow(*edge) for edge in found]
    largest = max(map(abs, found.scores.values()), default=0) or 1
    return [Flow(*edge, strength=abs(score) / largest) for edge, score in found.scores.items()]


def circuit(edges: Table | Circuit | Found, threshold: float = 0.05) -> Figure:
    """Draw a `Circuit` or a search's result by `layers`. Of the table of `wiring.edges`, draw a
    line, as wide as its effect, for each path of at least `threshold`.

    >>> edges = wiring.edges(model, data[:20], data[20:40])
    >>> circuit(edges, threshold=0.1).layout.title.text
    'Paths that change at least 10% of answers'
    """
    import plotly.graph_objects as go

    if isinstance(edges, Circuit | Found):
        return layers(Diagram(flows(edges)))
    if not isinstance(edges, Table):
        raise CircuitsError(
            f"Cannot draw a {type(edges).__name__}. Give a Circuit, such as a ranking's .top(n), a "
            "search's result, or the table of wiring.edges."
        )
    figure, frame = go.Figure(), edges.frame
    for colour, (part, (label, offset)) in zip(COLOURS, _PORTS.items(), strict=False):
        legend = {"name": f"into the {label}", "legendgroup": part, "mode": "lines"}
        figure.add_scatter(x=[None], y=[None], line={"color": colour, "width": 4}, **legend)
        for (sender, receiver), effect in frame.stack().items():
            start, end = Site.parse(sender), Site.parse(receiver)
            if end.part == part and effect >= threshold:
                figure.add_scatter(
                    x=[start.head, (end.head or 0) + offset],
                    y=[start.layer + 0.06, end.layer - 0.06],
                    line={"color": colour, "width": 1 + 7 * effect},
                    opacity=0.75,
                    showlegend=False,
                    hovertemplate=f"{sender} → {receiver}: {effect:.3f}<extra></extra>",
                    **legend,
                )
    nodes = {
        (site.layer, site.head or 0) for site in map(Site.parse, [*frame.index, *frame.columns])
    }
    for layer, head in sorted(nodes):
        box = {"x0": head - 0.3, "x1": head + 0.3, "y0": layer - 0.08, "y1": layer + 0.08}
        name = {"text": f"L{layer}H{head}"}
        figure.add_shape(
            type="rect", fillcolor="#eef2f6", line_color="#5b6674", opacity=1, label=name, **box
        )
    top, right = (max(axis) for axis in zip(*nodes, strict=True))
    figure.update_xaxes(visible=False, range=[-0.5, right + 0.5])
    figure.update_yaxes(visible=False, range=[-0.15, top + 0.15])
    return finish(figure, f"Paths that change at least {threshold:.0%} of answers", 140 + 260 * top)
