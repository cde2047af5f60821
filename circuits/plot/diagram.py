"""A small graph as boxes and labelled arrows, with the input at the bottom."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Float

from circuits.graph.nodes import depth
from circuits.plot.flows import COLOUR_OF, FILL, OUTLINE, Diagram, Flow, arrow, legend, touched
from circuits.plot.layout import GAP, Box, Placement, Point
from circuits.plot.style import Figure, finish, text

_WIDTH, _ROW, _WIDEST_BOX, _LETTER, _LINE = 740, 150, 384, 6.2, 14  # pixels
_TIP, _STEP = 16, 5  # an arrowhead's size; the distance between the places tried for a label
_HIDING = 20  # Covering words or an arrowhead is so much worse than crossing a line.


def diagram(
    circuit: Diagram, title: str = "The circuit", width: int = _WIDTH, idle: Sequence[str] = ()
) -> Figure:
    """Draw the parts that some arrow touches and any `idle` ones, for a `width` in pixels.

    >>> flows = [plot.Flow("embed", "L0H0.v", "tokens"), plot.Flow("L0H0", "logits", "a count")]
    >>> len(plot.diagram(plot.Diagram(flows)).layout.shapes)
    3
    """
    import plotly.graph_objects as go

    flows, (boxes, captions) = circuit.flows, _boxes(circuit, idle, width)
    figure, placed = go.Figure(legend(flows)), Placement(boxes, flows, width, _ROW)
    for name, (x, y) in placed.centres.items():
        w, h = boxes[name].width, boxes[name].height
        corners = {"x0": x - w / 2, "x1": x + w / 2, "y0": y - h / 2, "y1": y + h / 2}
        figure.add_shape(type="rect", fillcolor=FILL, line_color=OUTLINE, opacity=1, **corners)
        words = "<br>".join([f"<b>{text(name)}</b>", *map(text, captions[name])])
        figure.add_annotation(x=x, y=y, text=words, showarrow=False, font_size=11)

    weighted = any(flow.strength != 1 for flow in flows)
    for flow, path in zip(flows, placed.paths, strict=True):
        line_width = 0.8 + 2.7 * abs(flow.strength) if weighted else 2
        strength = "" if flow.strength == 1 else f": {flow.strength:.3f}"
        hover = {"hoverinfo": "text", "hovertext": text(f"{flow!r}{strength} {flow.label}")}
        figure.add_trace(arrow(flow, path, line_width).update(**hover))
    _add_labels(figure, flows, placed)

    ends = [name for name, (_, y) in placed.centres.items() if y in (0, placed.height)]
    margin = max((boxes[name].height for name in ends), default=0) / 2 + 10
    figure.update_xaxes(visible=False, range=[0, width], fixedrange=True)
    figure.update_yaxes(visible=False, range=[-margin, placed.height + margin], fixedrange=True)
    finish(figure, title, int(placed.height + 2 * margin) + 80, legend={"orientation": "h", "y": 0})
    # Words do not shrink with the figure, so it keeps the width that they were placed for.
    return figure.update_layout(margin={"l": 10, "r": 10, "t": 40, "b": 40}, width=width + 20)


def _boxes(
    circuit: Diagram, idle: Sequence[str], width: int
) -> tuple[dict[str, Box], dict[str, list[str]]]:
    """Each node's box, and the lines of its caption, wrapped to its share of the row."""
    names = touched(circuit.flows, idle)
    in_row = Counter(map(depth, names))
    crowding = Counter[float]()
    for flow in circuit.flows:
        crowding[depth(flow.target)] += 12 if flow.label else 6
    boxes, captions = {}, {}
    for name in names:
        room = min(_WIDEST_BOX, width / in_row[depth(name)]) - GAP
        letters = max(8, int((room - 10) / _LETTER))
        caption = circuit.captions.get(name, "").splitlines()
        lines = captions[name] = [line for part in caption for line in textwrap.wrap(part, letters)]
        boxes[name] = Box(
            level=2 * depth(name),  # An MLP needs a whole row.
            width=min(room, _LETTER * max(12, *map(len, [name, *lines])) + 10),
            height=_LINE * (len(lines) + 1) + 12,
            headroom=min(2 * _ROW, max(0, crowding[depth(name)] - 48)),
        )
    return boxes, captions


def _add_labels(figure: Figure, flows: Sequence[Flow], placed: Placement) -> None:
    """Each goes on its arrow where it covers least. Arrows between two boxes say a thing once."""
    taken = [(*placed.centres[name], box.width, box.height) for name, box in placed.boxes.items()]
    taken += [(*path[-1], _TIP, 2 * _TIP) for path in placed.paths]
    routed = list(zip(flows, placed.paths, strict=True))
    lines = [(flow.sender, flow.target, _along(path)) for flow, path in routed]
    labelled: set[tuple[str, str, str]] = set()
    for flow, path in routed:
        if not flow.label or (flow.sender, flow.target, flow.label) in labelled:
            continue
        labelled.add((flow.sender, flow.target, flow.label))
        words = textwrap.wrap(flow.label, 22)
        size = _LETTER * max(map(len, words)), _LINE * len(words)
        others = [points for *ends, points in lines if ends != [flow.sender, flow.target]]
        crossing = [(x, y, _STEP, _STEP) for points in others for x, y in points]
        places = np.array(_along(path))
        covered = _HIDING * _covered(places, size, taken) + _covered(places, size, crossing)
        # Among equals, the middle of the last leg is best.
        off_middle = np.linalg.norm(places - np.mean(path[-2:], 0), axis=1)
        x, y = places[np.lexsort((off_middle, covered.round()))[0]].tolist()
        taken.append((x, y, *size))
        font = {"size": 10, "color": COLOUR_OF[flow.port]}
        style = {"font": font, "bgcolor": "rgba(255,255,255,0.9)", "showarrow": False}
        figure.add_annotation(x=x, y=y, text="<br>".join(map(text, words)), borderpad=0, **style)


def _covered(
    places: Float[np.ndarray, "place 2"], size: Point, patches: Sequence[tuple[float, ...]]
) -> Float[np.ndarray, " place"]:
    """The area that a label would cover at each place. A patch is a centre and a size."""
    centres, sizes = np.hsplit(np.reshape(patches, (-1, 4)), 2)
    overlaps = (sizes + size) / 2 + 2 - abs(places[:, None] - centres)
    return overlaps.clip(0, np.minimum(sizes, size) + 2).prod(2).sum(1)


def _along(path: Sequence[Point]) -> list[Point]:
    legs = (np.linspace(a, b, 2 + int(math.dist(a, b) / _STEP)) for a, b in pairwise(path))
    return [(x, y) for leg in legs for x, y in leg.tolist()]
