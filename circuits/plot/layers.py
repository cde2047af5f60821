"""A large circuit by layer, with its weak edges folded away."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from circuits.plot.diagram import COLOUR_OF, PORTS, Diagram, Flow, Point, depth, reaching_logits
from circuits.plot.style import Figure, finish, text

_FOLDS, _SHOWN = (15, 30, 60, 125, 250), 60
_OFFSETS = {"q": -1, "k": 0, "v": 1, "": 0}
_LISTED, _WIDTHS = 4, 4
_ROW, _PIXELS = 62, 900


def layers(circuit: Diagram, title: str = "The circuit") -> Figure:
    """A row for each layer. A slider unfolds weaker edges, and a node lists its own on hover.

    >>> flows = [plot.Flow("embed", "L0H0.v"), plot.Flow("L0H0", "logits")]
    >>> plot.layers(plot.Diagram(flows)).data[-1].text
    ('embed', 'L0H0', 'logits')
    """
    import plotly.graph_objects as go

    flows, places = _in_order(circuit.flows), _places(circuit.flows)
    folds = [*(size for size in _FOLDS if size < 0.8 * len(flows)), len(flows)]
    start = max((i for i, size in enumerate(folds) if size <= _SHOWN), default=0)
    strongest = max((abs(flow.strength) for flow in flows), default=0) or 1

    traces: list[tuple[range, Any]] = []  # each with the folds in which it is shown
    for fold in reversed(range(len(folds))):  # Strong edges lie on top.
        added = flows[folds[fold - 1] if fold else 0 : folds[fold]]
        lines = _lines(added, places, strongest, faint=fold > start)
        traces += [(range(fold, len(folds)), line) for line in lines]
    for port in (port for port in PORTS if any(flow.port == port for flow in flows)):
        key = go.Scatter(x=[None], y=[None], mode="lines", line_color=COLOUR_OF[port])
        traces.append((range(len(folds)), key.update(name=PORTS[port], legendgroup=PORTS[port])))
    for fold, size in enumerate(folds):
        traces.append((range(fold, fold + 1), _nodes(circuit, flows[:size], places)))

    figure = go.Figure([trace.update(visible=start in shown) for shown, trace in traces])
    steps = [
        {"label": str(size), "method": "restyle", "args": ["visible", [i in s for s, _ in traces]]}
        for i, size in enumerate(folds)
    ]
    if len(folds) > 1:
        shown = {"prefix": "Showing the strongest ", "suffix": f" of {len(flows):,} edges"}
        slider = {"active": start, "steps": steps, "currentvalue": shown | {"font_size": 13}}
        figure.update_layout(sliders=[slider | {"len": 0.5, "y": 0, "pad": {"t": 10}}])
    rows = {int(y): _row_name(name) for name, (_, y) in places.items()}
    top = max(rows, default=0)
    figure.update_xaxes(visible=False, range=[0, 1])
    figure.update_yaxes(tickvals=list(rows), ticktext=list(rows.values()), zeroline=False)
    figure.update_yaxes(range=[-0.5, top + 0.5], gridcolor="#f0f3f7")
    legend = {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"}
    height = int(200 + top * (_ROW if top > 6 else 1.6 * _ROW))
    return finish(figure, title, height, legend=legend, hoverlabel={"align": "left"})


def _in_order(flows: Sequence[Flow]) -> list[Flow]:
    """Strongest first, but each joined to the logits by those before it."""
    joined = reaching_logits(flows, max(_FOLDS))
    return [*dict.fromkeys([*joined, *sorted(flows, key=lambda flow: -flow.strength)])]


def _row_name(node: str) -> str:
    return "" if node in ("embed", "logits") else f"layer {int(depth(node)[0])}"


def _places(flows: Sequence[Flow]) -> dict[str, Point]:
    """A head keeps the column of its number, shifted by layer so that edges do not coincide."""
    names = sorted({name for flow in flows for name in (flow.sender, flow.target)}, key=depth)
    levels = sorted({depth(name)[0] // 1 for name in names if name != "logits"})
    inner = [name for name in names if name not in ("embed", "logits")]
    heads = sorted({depth(name)[1] for name in inner if not name.endswith(".mlp")})
    columns = len(heads) + 1.3 * any(name.endswith(".mlp") for name in inner)
    places: dict[str, Point] = {}
    for name in names:
        level, head = depth(name)
        row = len(levels) if name == "logits" else levels.index(level // 1)
        shift = 0.2 * ((row * 0.618) % 1 - 0.5)
        if name.endswith(".mlp"):
            places[name] = (len(heads) + 0.65 + 3 * shift) / columns, row + 0.35
        elif name in inner:
            places[name] = (heads.index(head) + 0.5 + shift) / columns, row
        else:
            places[name] = 0.5, row
    return places


def _lines(
    flows: Sequence[Flow], places: dict[str, Point], strongest: float, faint: bool
) -> list[Any]:
    """One trace for each port and width, since hundreds of traces are slow to draw."""
    import plotly.graph_objects as go

    groups: dict[tuple[int, str], list[Point | tuple[None, None]]] = {}
    for flow in flows:
        width = round(_WIDTHS * (abs(flow.strength) / strongest) ** 0.5)
        (x0, y0), (x1, y1) = places[flow.sender], places[flow.target]
        # Edges into one head's query, key and value run side by side.
        dx, dy = (x1 - x0) * _PIXELS, (y1 - y0) * _ROW
        aside = _OFFSETS[flow.port] * 4 / math.hypot(dx, dy)
        x0, x1 = (x + aside * dy / _PIXELS for x in (x0, x1))
        y0, y1 = (y - aside * dx / _ROW for y in (y0, y1))
        # An edge bows a little, so that it does not seem to touch the nodes that it passes.
        bow = 0.012 * min(y1 - y0 - 1, 6) * (y1 - y0 > 1.5) * max(0, 1 - 4 * abs(x1 - x0))
        bow *= 1 if x0 + x1 < 1 else -1
        along = [step / 8 for step in range(9)] if bow else [0, 1]
        points = [
            (round(x0 + (x1 - x0) * t + 4 * bow * t * (1 - t), 4), round(y0 + (y1 - y0) * t, 3))
            for t in along
        ]
        groups.setdefault((width, flow.port), []).extend([*points, (None, None)])
    return [
        go.Scatter(
            x=[x for x, _ in points],
            y=[y for _, y in points],
            mode="lines",
            line={"color": COLOUR_OF[port], "width": 0.7 + width},
            opacity=0.25 if faint else 0.6,
            legendgroup=PORTS[port],
            showlegend=False,
            hoverinfo="skip",
        )
        for (width, port), points in sorted(groups.items(), key=lambda item: item[0])
    ]


def _nodes(circuit: Diagram, shown: Sequence[Flow], places: dict[str, Point]) -> Any:
    """Nodes that no shown edge touches are dots."""
    import plotly.graph_objects as go

    touched = {name for flow in shown for name in (flow.sender, flow.target)}
    return go.Scatter(
        x=[x for x, _ in places.values()],
        y=[y for _, y in places.values()],
        mode="markers+text",
        marker={
            "size": [40 if name in touched else 7 for name in places],
            "color": ["#eef2f6" if name in touched else "#aab3bf" for name in places],
            "line": {"color": "#5b6674", "width": [1 * (name in touched) for name in places]},
            "opacity": 1,
        },
        text=[name if name in touched else "" for name in places],
        textfont_size=10,
        hovertext=[_hover(circuit, name) for name in places],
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
