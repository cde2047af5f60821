"""What a drawing of a graph shows, and the strokes that its edges are drawn with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from circuits.graph.nodes import depth
from circuits.language.edge import EMBED, LOGITS, Edge
from circuits.model.sites import Site
from circuits.plot.layout import Point
from circuits.plot.style import COLOURS

FILL, OUTLINE = "#eef2f6", "#5b6674"
_READINGS = {"q": "into the query", "k": "into the key", "v": "into the value", "": "read directly"}
COLOUR_OF = dict(zip(_READINGS, (*COLOURS[:3], OUTLINE), strict=True))


class Flow(Edge):
    """An `Edge` with what a diagram says of it, which plays no part in comparisons.

    `label` says in a few words what flows along it, if that is known. `strength`, from 0 to 1, sets
    its width.
    """

    label: str
    strength: float

    def __new__(cls, sender: str, receiver: str, label: str = "", strength: float = 1.0) -> "Flow":
        flow = tuple.__new__(cls, (sender, receiver))
        flow.label, flow.strength = label, strength
        return flow


@dataclass(frozen=True)
class Diagram:
    """The edges to draw. `captions` say in a few words what each node does."""

    flows: Sequence[Flow]
    captions: Mapping[str, str] = field(default_factory=dict)
    method: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        flows = [{"sender": f.sender, "receiver": f.receiver, **vars(f)} for f in self.flows]
        return {"flows": flows, "captions": dict(self.captions), "method": dict(self.method)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Diagram":
        return cls([Flow(**flow) for flow in saved["flows"]], saved["captions"], saved["method"])


def touched(edges: Sequence[Edge], others: Sequence[str] = ()) -> list[str]:
    """The nodes of these edges, and any `others`, in the order in which they run."""
    names = {name for edge in edges for name in (edge.sender, edge.target)}.union(others)
    return sorted(names, key=lambda name: (depth(name), head_number(name) or 0, name))


def head_number(node: str) -> int | None:
    return None if node in (EMBED, LOGITS) else Site.parse(node).head


def reaching_logits(flows: Sequence[Flow], most: int | None = None) -> list[Flow]:
    """From the logits down, always the strongest arrow that joins what is already there."""
    place = {flow: index for index, flow in enumerate(dict.fromkeys(flows))}
    into: dict[str, list[Flow]] = {}
    for flow in place:
        into.setdefault(flow.target, []).append(flow)
    joining, kept, fed = into.pop(LOGITS, []), list[Flow](), set[str]()
    while joining and len(kept) != most:
        # A box that nothing feeds would look as if it came from nowhere.
        flow = max(joining, key=lambda f: (f.target not in fed, f.strength, -place[f]))
        joining.remove(flow)
        joining += into.pop(flow.sender, [])
        kept.append(flow)
        fed.add(flow.target)
    return kept


def stroke(paths: Sequence[Sequence[Point]], port: str, width: float) -> Any:
    """One trace for these paths, in the colour of their port."""
    import plotly.graph_objects as go

    points = [point for path in paths for point in (*path, None)]
    x, y = ([point and round(point[axis], 1) for point in points] for axis in (0, 1))
    line, name = {"color": COLOUR_OF[port], "width": width}, _READINGS[port]
    return go.Scatter(
        x=x, y=y, mode="lines", line=line, name=name, legendgroup=name, showlegend=False
    )


def arrow(flow: Flow, path: Sequence[Point], width: float) -> Any:
    """A stroke with a head."""
    tip = {
        "symbol": "arrow",
        "angleref": "previous",
        "size": [0] * (len(path) - 1) + [8 + 1.5 * width],
    }
    return stroke([path], flow.port, width).update(mode="lines+markers", marker=tip)


def legend(flows: Sequence[Flow]) -> list[Any]:
    """An empty trace for each port in use."""
    ports = {flow.port for flow in flows}
    return [stroke([[]], port, 2).update(showlegend=True) for port in _READINGS if port in ports]
