"""A circuit as boxes and labelled arrows, with the input at the bottom."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from circuits.model.sites import Site
from circuits.plot.style import COLOURS, Figure, finish, text

Point = tuple[float, float]
_WIDTH, _ROW, _LETTER, _LINE = 940, 150, 6.2, 14  # pixels
PORTS = {"q": "into the query", "k": "into the key", "v": "into the value", "": "read directly"}
COLOUR_OF = dict(zip(PORTS, (*COLOURS[:3], "#5b6674"), strict=True))


@dataclass(frozen=True)
class Flow:
    """An arrow of a circuit's diagram, from `embed`, a head or an MLP.

    It ends in a head's `.q`, `.k` or `.v`, an MLP or `logits`. `label` says in a few words what
    flows along it, if that is known. `strength`, from 0 to 1, sets its width.
    """

    sender: str
    receiver: str
    label: str = ""
    strength: float = field(default=1.0, compare=False)

    @property
    def port(self) -> str:
        return self.receiver[-1] if self.receiver.endswith((".q", ".k", ".v")) else ""

    @property
    def target(self) -> str:
        """The box that it ends in."""
        return self.receiver[:-2] if self.port else self.receiver


@dataclass(frozen=True)
class Diagram:
    """`captions` say in a few words what each box does."""

    flows: Sequence[Flow]
    captions: Mapping[str, str] = field(default_factory=dict)
    method: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Diagram":
        return cls([Flow(**flow) for flow in saved["flows"]], saved["captions"], saved["method"])


def diagram(circuit: Diagram, title: str = "The circuit", width: int = _WIDTH) -> Figure:
    """Draw only the parts that some arrow touches, laid out for a `width` in pixels.

    >>> flows = [plot.Flow("embed", "L0H0.v", "tokens"), plot.Flow("L0H0", "logits", "a count")]
    >>> len(plot.diagram(plot.Diagram(flows)).layout.shapes)
    3
    """
    import plotly.graph_objects as go

    figure, layout = go.Figure(), _Layout(circuit, width)
    taken: list[tuple[Point, Point]] = []
    for name, (x, y) in layout.boxes.items():
        lines, (w, h) = layout.lines[name], layout.sizes[name]
        box = {"x0": x - w / 2, "x1": x + w / 2, "y0": y - h / 2, "y1": y + h / 2}
        figure.add_shape(type="rect", fillcolor="#eef2f6", line_color="#5b6674", opacity=1, **box)
        words = "<br>".join([f"<b>{text(name)}</b>", *map(text, lines)])
        figure.add_annotation(x=x, y=y, text=words, showarrow=False, font_size=11)
        taken.append(((x, y), (w, h)))

    named: set[str] = set()
    labelled: set[tuple[str, str, str]] = set()
    last_legs = {flow: layout.route(flow)[-2:] for flow in circuit.flows}
    for flow in circuit.flows:
        xs, ys = zip(*(points := layout.route(flow)), strict=True)
        colour = COLOUR_OF[flow.port]
        figure.add_scatter(
            x=xs,
            y=ys,
            mode="lines+markers",
            line={"color": colour, "width": 0.8 + 1.2 * flow.strength},
            marker={"symbol": "arrow", "angleref": "previous", "size": [0] * (len(xs) - 1) + [11]},
            name=PORTS[flow.port],
            legendgroup=flow.port or "direct",
            showlegend=flow.port not in named,
            hoverinfo="text",
            hovertext=text(f"{flow.sender} → {flow.receiver} {flow.label}"),
        )
        named.add(flow.port)
        if flow.label and (flow.sender, flow.target, flow.label) not in labelled:
            labelled.add((flow.sender, flow.target, flow.label))
            lines = textwrap.wrap(flow.label, 22)
            size = _LETTER * max(map(len, lines)), _LINE * len(lines)
            others = [
                leg
                for f, leg in last_legs.items()
                if (f.sender, f.target) != (flow.sender, flow.target)
            ]
            crossing = [
                (point, (5.0, 5.0)) for leg in others for point in _along(leg[0], leg[1], 60)
            ]
            x, y = _free_place(points[-2], points[-1], size, taken + crossing)
            taken.append(((x, y), size))
            style = {"font": {"size": 10, "color": colour}, "bgcolor": "rgba(255,255,255,0.9)"}
            words = "<br>".join(map(text, lines))
            figure.add_annotation(x=x, y=y, text=words, showarrow=False, borderpad=0, **style)

    figure.update_xaxes(visible=False, range=[0, width], fixedrange=True)
    figure.update_yaxes(visible=False, range=[-25, layout.height + 25], fixedrange=True)
    finish(figure, title, int(layout.height) + 130, legend={"orientation": "h", "y": 0})
    return figure.update_layout(margin={"l": 10, "r": 10, "t": 40, "b": 40})


def reaching_logits(flows: Sequence[Flow], most: int | None = None) -> list[Flow]:
    """From the logits down, always the strongest arrow that joins what is already there."""
    into: dict[str, list[Flow]] = {}
    for flow in dict.fromkeys(flows):
        into.setdefault(flow.target, []).append(flow)
    place = {flow: index for index, flow in enumerate(dict.fromkeys(flows))}
    joining, kept, fed = into.pop("logits", []), list[Flow](), set[str]()
    while joining and len(kept) != most:
        # A box that nothing feeds would look as if it came from nowhere.
        flow = max(joining, key=lambda f: (f.target not in fed, f.strength, -place[f]))
        joining.remove(flow)
        joining += into.pop(flow.sender, [])
        kept.append(flow)
        fed.add(flow.target)
    return kept


def depth(name: str) -> tuple[float, int]:
    if name in ("embed", "logits"):
        return (-1 if name == "embed" else float("inf")), 0
    site = Site.parse(name)
    return site.layer + (0.5 if site.head is None else 0), site.head or 0


class _Layout:
    """A row for each depth. An arrow that skips a row passes it in its sender's own lane."""

    def __init__(self, circuit: Diagram, whole: int) -> None:
        self.flows = flows = circuit.flows
        names = sorted({name for flow in flows for name in (flow.sender, flow.target)}, key=depth)
        depths = sorted({depth(name)[0] for name in names})
        self.row = {name: depths.index(depth(name)[0]) for name in names}
        # Crowded gaps are taller, to make room for their labels.
        labels = [
            sum(bool(f.label) and self.row[f.target] == r for f in flows)
            for r in range(len(depths))
        ]
        heights = [0] + [_ROW + 12 * max(0, count - 4) for count in labels[1:]]
        self.height = sum(heights)
        self.boxes: dict[str, Point] = {}
        self.lanes: dict[tuple[str, int], Point] = {}
        self.lines: dict[str, list[str]] = {}
        self.sizes: dict[str, Point] = {}
        for row in range(len(depths)):
            here, y = [name for name in names if self.row[name] == row], sum(heights[: row + 1])
            passing = {f.sender for f in flows if self.row[f.sender] < row < self.row[f.target]}
            room = min(360.0, (whole - 40 * len(passing)) / len(here))
            captions = "\n".join(circuit.captions.get(name, "") for name in here)
            widest = max(map(len, captions.split("\n")))
            room = min(room, max(170.0, _LETTER * (widest + 5)))
            left = (whole - room * len(here)) / 2
            for index, name in enumerate(here):
                letters = max(8, int(room / _LETTER) - 3)
                caption = circuit.captions.get(name, "").splitlines()
                lines = [line for each in caption for line in textwrap.wrap(each, letters)]
                self.boxes[name], self.lines[name] = (left + room * (index + 0.5), y), lines
                width = _LETTER * max(12, *map(len, [name, *lines])) + 10
                self.sizes[name] = min(width, room - 8), _LINE * (len(lines) + 1) + 12
            ordered = sorted(passing, key=lambda name: self.boxes[name][0])
            sides = ordered[: (len(ordered) + 1) // 2][::-1], ordered[(len(ordered) + 1) // 2 :]
            for edge, step, senders in ((left, -18, sides[0]), (whole - left, 18, sides[1])):
                for index, sender in enumerate(senders):
                    self.lanes[sender, row] = edge + step * (index + 0.5), y

    def route(self, flow: Flow) -> list[Point]:
        (x0, y0), (x1, y1) = self.boxes[flow.sender], self.boxes[flow.target]
        points = [(x0, y0 + self.sizes[flow.sender][1] / 2)]
        for row in range(self.row[flow.sender] + 1, self.row[flow.target]):
            x, y = self.lanes[flow.sender, row]
            points += [(x, y - 35), (x, y + 35)]
        # Arrows arrive side by side, in the order that they come from.
        arriving = sorted((f for f in self.flows if f.target == flow.target), key=self._from)
        width, height = self.sizes[flow.target]
        offset = width * ((arriving.index(flow) + 1) / (len(arriving) + 1) - 0.5)
        return [*points, (x1 + offset, y1 - height / 2)]

    def _from(self, flow: Flow) -> float:
        below = flow.sender, self.row[flow.target] - 1
        return self.lanes.get(below, self.boxes[flow.sender])[0]


def _free_place(
    start: Point, end: Point, size: Point, taken: Sequence[tuple[Point, Point]]
) -> Point:
    """The place along an arrow at which a label covers least."""

    def covered(place: Point) -> float:
        total = 0.0
        for centre, other in taken:
            x, y = ((size[i] + other[i]) / 2 + 2 - abs(place[i] - centre[i]) for i in (0, 1))
            total += max(0, x) * max(0, y)
        return total

    places = _along(start, end, 30)[4:-4]
    middle = places[len(places) // 2]
    return min(places, key=lambda place: (round(covered(place)), math.dist(place, middle)))


def _along(start: Point, end: Point, steps: int) -> list[Point]:
    (x0, y0), (x1, y1) = start, end
    return [(x0 + (x1 - x0) * i / steps, y0 + (y1 - y0) * i / steps) for i in range(steps + 1)]
