"""A large graph by layer, with its weak edges folded away."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from circuits.graph.nodes import depth
from circuits.language.edge import EMBED, LOGITS
from circuits.plot.flows import (
    FILL,
    OUTLINE,
    Diagram,
    Flow,
    head_number,
    legend,
    reaching_logits,
    stroke,
    touched,
)
from circuits.plot.layout import Box, Placement, Point
from circuits.plot.style import Figure, finish, text

_FOLDS, _SHOWN, _LISTED = (15, 30, 60, 125, 250), 60, 4
_WIDTH, _ROW, _NODE, _DOT = 820, 62, 40, 7  # pixels
_ASIDE = {"q": -4, "k": 0, "v": 4, "": 0}


def layers(circuit: Diagram, title: str = "The circuit") -> Figure:
    """A row for each layer. A slider unfolds weaker edges, and a node lists its own on hover.

    >>> flows = [plot.Flow("embed", "L0H0.v"), plot.Flow("L0H0", "logits")]
    >>> plot.layers(plot.Diagram(flows)).data[-1].text
    ('embed', 'L0H0', 'logits')
    """
    import plotly.graph_objects as go

    flows = _in_order(circuit.flows)
    folds = [*(size for size in _FOLDS if size < 0.8 * len(flows)), len(flows)]
    start = max((i for i, size in enumerate(folds) if size <= _SHOWN), default=0)
    names, first_shown = touched(flows), touched(flows[: folds[start]])
    boxes = {name: _box(name, name in first_shown) for name in names}
    deep = len({depth(name) // 1 for name in names if name != LOGITS}) > 6
    placed = Placement(boxes, flows, _WIDTH, _ROW if deep else 1.6 * _ROW)

    strongest = max((abs(flow.strength) for flow in flows), default=0) or 1
    widths = [0.7 + round(4 * (abs(flow.strength) / strongest) ** 0.5) for flow in flows]
    edges = list(zip(flows, placed.paths, widths, strict=True))
    traces: list[tuple[range, Any]] = []  # each with the folds in which it is shown
    for fold in reversed(range(len(folds))):  # Strong edges lie on top.
        lines = _lines(edges[folds[fold - 1] if fold else 0 : folds[fold]], faint=fold > start)
        traces += [(range(fold, len(folds)), line) for line in lines]
    traces += [(range(len(folds)), key) for key in legend(flows)]
    hovers = [_hover(circuit, name) for name in placed.centres]
    for fold, size in enumerate(folds):
        traces.append((range(fold, fold + 1), _nodes(placed, touched(flows[:size]), hovers)))

    figure = go.Figure([trace.update(visible=start in shown) for shown, trace in traces])
    steps = [
        {"label": str(size), "method": "restyle", "args": ["visible", [i in s for s, _ in traces]]}
        for i, size in enumerate(folds)
    ]
    if len(folds) > 1:
        shown = {"prefix": "Showing the strongest ", "suffix": f" of {len(flows):,} edges"}
        slider = {"active": start, "steps": steps, "currentvalue": shown | {"font_size": 13}}
        figure.update_layout(sliders=[slider | {"len": 0.5, "y": 0, "pad": {"t": 10}}])
    inner = [name for name in reversed(names) if name not in (EMBED, LOGITS)]
    ticks = {f"layer {int(depth(name))}": placed.centres[name][1] for name in inner}
    figure.update_xaxes(visible=False, range=[0, _WIDTH])
    figure.update_yaxes(tickvals=list(ticks.values()), ticktext=list(ticks), zeroline=False)
    figure.update_yaxes(range=[-_NODE, placed.height + _NODE], gridcolor="#f0f3f7")
    key = {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"}
    return finish(figure, title, int(placed.height) + 220, legend=key, hoverlabel={"align": "left"})


def _in_order(flows: Sequence[Flow]) -> list[Flow]:
    """Strongest first, but each joined to the logits by those before it."""
    joined = reaching_logits(flows, max(_FOLDS))
    return [*dict.fromkeys([*joined, *sorted(flows, key=lambda flow: -flow.strength)])]


def _box(name: str, shown: bool) -> Box:
    """A head keeps the column of its number, and the MLPs have the last."""
    column = math.inf if name.endswith(".mlp") else head_number(name)
    return Box(depth(name), _NODE if shown else _DOT, column=column)


def _lines(edges: Sequence[tuple[Flow, Sequence[Point], float]], faint: bool) -> list[Any]:
    """One trace for each port and width, since hundreds of traces are slow to draw."""
    groups: dict[tuple[float, str], list[list[Point]]] = {}
    for flow, path, width in edges:
        # Edges into one head's query, key and value run side by side.
        (x0, y0), (x1, y1), aside = path[0], path[-1], _ASIDE[flow.port]
        angle = math.atan2(y1 - y0, x1 - x0)
        moved = [(x + aside * math.sin(angle), y - aside * math.cos(angle)) for x, y in path]
        groups.setdefault((width, flow.port), []).append(moved)
    style = {"opacity": 0.25 if faint else 0.6, "line_shape": "spline", "hoverinfo": "skip"}
    return [stroke(groups[key], key[1], key[0]).update(**style) for key in sorted(groups)]


def _nodes(placed: Placement, shown: Sequence[str], hovers: Sequence[str]) -> Any:
    """Nodes that are not `shown` are dots."""
    import plotly.graph_objects as go

    names = list(placed.centres)
    return go.Scatter(
        x=[x for x, _ in placed.centres.values()],
        y=[y for _, y in placed.centres.values()],
        mode="markers+text",
        marker={
            "size": [_NODE if name in shown else _DOT for name in names],
            "color": [FILL if name in shown else "#aab3bf" for name in names],
            "line": {"color": OUTLINE, "width": [1 * (name in shown) for name in names]},
            "opacity": 1,
        },
        text=[name if name in shown else "" for name in names],
        textfont_size=10,
        hovertext=hovers,
        hoverinfo="text",
        hoverlabel={"bgcolor": "white"},
        showlegend=False,
    )


def _hover(circuit: Diagram, name: str) -> str:
    flows = sorted(circuit.flows, key=lambda flow: -flow.strength)
    reads = [f"{f.sender}{f' ({f.port})' if f.port else ''}" for f in flows if f.target == name]
    feeds = [flow.receiver for flow in flows if flow.sender == name]
    lines = circuit.captions.get(name, "").splitlines()
    for verb, ends in (("reads", reads), ("feeds", feeds)):
        more = f" and {len(ends) - _LISTED} more" if len(ends) > _LISTED else ""
        lines += [f"{verb} {', '.join(ends[:_LISTED])}{more}"] if ends else []
    wrapped = [text(part) for line in lines for part in textwrap.wrap(line, 70)]
    return "<br>".join([f"<b>{text(name)}</b>", *wrapped])
