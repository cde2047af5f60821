import json
import math
import random
from itertools import combinations, pairwise

import numpy as np
import pytest

from circuits import CircuitsError, Table, plot
from circuits.graph import Edge
from circuits.plot.layout import Box, Placement


def inside(point, centre, box):
    x, y = np.abs(np.subtract(point, centre))
    return x < box.width / 2 and y < box.height / 2 - 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_edges_join_their_boxes_and_run_through_none(seed):
    rng = random.Random(seed)
    boxes = {
        f"{level}{name}": Box(level, rng.uniform(60, 200), 40)
        for level in range(5)
        for name in "abcd"[: rng.randint(1, 4)]
    }
    rising = [Edge(a, b) for a, b in combinations(boxes, 2) if boxes[a].level < boxes[b].level]
    edges = rng.sample(rising, 15)
    placed = Placement(boxes, edges, width=940, spacing=150)
    for edge, path in zip(edges, placed.paths, strict=True):
        for name, (x, y), side in ((edge.sender, path[0], 1), (edge.target, path[-1], -1)):
            assert abs(x - placed.centres[name][0]) < boxes[name].width / 2
            assert y == placed.centres[name][1] + 20 * side
        points = [point for a, b in pairwise(path) for point in np.linspace(a, b, 20)]
        assert not any(inside(p, placed.centres[n], boxes[n]) for p in points for n in boxes)
    assert len({path[-1] for path in placed.paths}) == len(edges)


def test_a_column_holds_across_rows_and_an_edge_steps_round_a_dot():
    columns = {"digit": 3, "sum": 3, "carry": 3, "sign": 11}
    boxes = {name: Box(i, 40, column=column) for i, (name, column) in enumerate(columns.items())}
    placed = Placement(boxes, [Edge("digit", "carry")], width=400, spacing=50)
    assert list(placed.centres.values()) == [(100, 0), (100, 50), (100, 100), (300, 150)]
    start, bend, end = placed.paths[0]
    assert (start, end) == ((100, 0), (100, 100)) and 20 < math.dist(bend, (100, 50)) < 40


def test_a_stored_diagram_keeps_an_arrow_for_each_variable_on_one_edge():
    flows = [
        {"sender": "L0H0", "receiver": "logits", "label": label, "strength": 1.0}
        for label in ("first", "last")
    ]
    saved = {"flows": flows, "captions": {"L0H0": "first\nlast"}, "method": {}}
    diagram = plot.Diagram.from_json(saved)
    assert json.dumps(diagram.to_json()) == json.dumps(saved)
    figure = plot.diagram(diagram)
    assert len({trace.x for trace in figure.data if trace.hovertext}) == 2
    assert {"first", "last"} <= {note.text for note in figure.layout.annotations}


def test_a_table_of_paths_shows_every_part_and_the_paths_that_matter():
    axes = ("sender", ["embed", "L0H0"]), ("receiver", ["L0H0.v", "L0.mlp", "logits"])
    figure = plot.circuit(Table.of("", [[0.5, 0.01, 0], [math.nan, 0.04, 0.25]], *axes, {}))
    widths = {trace.hovertext.strip(): trace.line.width for trace in figure.data if trace.hovertext}
    assert list(widths) == ["embed → L0H0.v: 0.500", "L0H0 → logits: 0.250"]
    assert sorted(widths, key=widths.get) == list(widths)[::-1] and len(figure.layout.shapes) == 4
    between_heads = Table.of("", [[0.5]], ("sender", ["L0H0"]), ("receiver", ["L1H0"]), {})
    with pytest.raises(CircuitsError, match="Cannot draw this table"):
        plot.circuit(between_heads)
