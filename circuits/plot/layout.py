"""The layout of every drawing of a graph: nodes in rows, and edges that go round them.

It knows nodes by their names alone, so they need not be parts of a model. Lengths are in pixels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from circuits.language.edge import Edge

Point = tuple[float, float]
GAP = 24  # between neighbours, for edges to pass
_LEAST_PITCH, _CLEARANCE, _LANE_STEP = 170, 6, 4
_BERTH = 36
_FROM_LANES, _FROM_BOXES = 8, 2  # the detour that is worth a pixel of distance, up to the berth


@dataclass(frozen=True)
class Box:
    """The room that a node needs. Nodes of one `level` share a row, with the lowest at the bottom.

    Those of one `column` stand above each other, and a row without columns is centred. `headroom`
    is more space below its row. A box without height is a dot, whose edges meet in its middle.
    """

    level: float
    width: float
    height: float = 0
    column: float | None = None
    headroom: float = 0


class Placement:
    """The `centres` of named boxes, and a path for each edge in turn.

    Rows that are a level or more apart are `spacing` apart.
    """

    def __init__(
        self, boxes: Mapping[str, Box], edges: Sequence[Edge], width: float, spacing: float
    ) -> None:
        self.boxes, self.width, self.height = boxes, width, 0.0
        self.centres: dict[str, Point] = {}
        rows: dict[float, list[str]] = {}
        levels = sorted({box.level for box in boxes.values()})
        for index, level in enumerate(levels):
            row = [name for name in boxes if boxes[name].level == level]
            if index:
                self.height += spacing * min(1, level - levels[index - 1])
                self.height += max(boxes[name].headroom for name in row)
            rows[self.height] = row
            self.centres |= {name: (self._across(name, row), self.height) for name in row}

        self.paths = [[self.centres[edge.sender], self.centres[edge.target]] for edge in edges]
        self._routed = list(zip(edges, self.paths, strict=True))
        for y, row in rows.items():
            self._pass_row(y, row)
        for name in (name for name in boxes if boxes[name].height):
            self._attach(name)

    def _across(self, name: str, row: Sequence[str]) -> float:
        if (column := self.boxes[name].column) is not None:
            columns = sorted({box.column for box in self.boxes.values() if box.column is not None})
            return self.width * (columns.index(column) + 0.5) / len(columns)
        widest = max(self.boxes[neighbour].width for neighbour in row)
        pitch = min(self.width / len(row), max(_LEAST_PITCH, widest + GAP))
        return self.width / 2 + pitch * (row.index(name) - (len(row) - 1) / 2)

    def _pass_row(self, y: float, row: Sequence[str]) -> None:
        """Give each edge that skips this row a lane, apart from other senders' if there is room.

        In a row of dots, an edge only steps aside from one that it would meet.
        """
        spans = [(self.centres[name][0], self.boxes[name].width / 2 + _CLEARANCE) for name in row]
        reach = 0.7 * max(self.boxes[name].height for name in row)

        def free(x: float) -> bool:
            return all(abs(x - centre) >= radius for centre, radius in spans)

        lanes = np.array([x for x in range(_LANE_STEP, int(self.width), _LANE_STEP) if free(x)])
        roomy = np.min([abs(lanes - centre) - radius for centre, radius in spans], 0).clip(
            0, _BERTH
        )
        owners: dict[float, str] = {}
        # Edges from lower down have less choice, since they come along lanes already.
        for edge, path in sorted(self._routed, key=lambda pair: self.boxes[pair[0].sender].level):
            (x0, y0), (x1, y1) = path[-2:]
            if not (lanes.size and y0 < y < y1):
                continue
            straight = x0 + (x1 - x0) * (y - y0) / (y1 - y0)
            if reach:
                others = [lane for lane, owner in owners.items() if owner != edge.sender]
                apart = abs(lanes[:, None] - others).min(1, initial=_BERTH)
                costs = abs(lanes - straight) - _FROM_LANES * apart - _FROM_BOXES * roomy
                lane = float(lanes[costs.argmin()])
                owners[lane] = edge.sender
                path[-1:-1] = [(lane, y - reach), (lane, y + reach)]
            elif not free(straight):
                path.insert(-1, (float(lanes[abs(lanes - straight).argmin()]), y))

    def _attach(self, name: str) -> None:
        """Edges leave the top of a box and reach its bottom side by side, so that none cross."""
        (x, y), box = self.centres[name], self.boxes[name]
        leaving = [path for edge, path in self._routed if edge.sender == name]
        arriving = [path for edge, path in self._routed if edge.target == name]
        for paths, end, bend, side in ((leaving, 0, 1, 1), (arriving, -1, -2, -1)):
            paths.sort(key=lambda path: path[bend][0])
            for index, path in enumerate(paths, 1):
                share = index / (len(paths) + 1) - 0.5
                path[end] = x + share * box.width, y + side * box.height / 2
