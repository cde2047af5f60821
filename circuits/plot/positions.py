"""A traced answer as a diagram: layers up, positions across, and variables as nodes."""

import textwrap
from collections.abc import Sequence
from itertools import pairwise

import plotly.graph_objects as go

from circuits.model.sites import name_parts
from circuits.plot.flows import FILL, OUTLINE, Flow, arrow, legend
from circuits.plot.layout import Box, Placement
from circuits.plot.style import COLOURS, Figure, finish, text
from circuits.program import Trace
from circuits.program.dependence import TOKENS, Link
from circuits.program.lines import ANSWER, turn
from circuits.program.trace import Course, plain

_WIDTH, _LEFT, _ROW, _LETTER, _LINE = 740, 104, 88, 7.2, 14  # pixels
_MOST_COLUMNS, _LONGEST_VALUE = 15, 14
_BAND, _FADED, _PARTED, _GROUND = 28, "#8a94a1", "#fbe3d2", "#f7f8fa"
Node = tuple[str, int]
"""A row's name and a column."""


def trace(traced: Trace, title: str = "", doubtful: Sequence[str] = ()) -> Figure:
    """Only what the traced answer depends on. A node shows the program's value, and in orange the
    model's too where that differs. The `doubtful` variables are dashed.

    >>> from circuits.program import TOKEN, Program, Tracer, key, name, seen, variable
    >>> a = variable("a", seen(key(TOKEN).eq("a")), at="L1H3")
    >>> traced = Tracer(Program(name(a, "#")), model, data).trace(task.parse("aaaaaaaaaa"))
    >>> trace(traced).layout.yaxis.ticktext
    ('input', 'L1H3', 'output')
    """
    grid = _Grid(traced)
    boxes = {
        _key(node): Box(
            grid.rows.index(node[0]),
            max(min(24.0, grid.pitch - 4), _LETTER * max(map(len, lines)) + 6),
            _LINE * len(lines) + 8,
            column=node[1],
        )
        for node, lines in grid.labels.items()
    }
    flows = list(dict.fromkeys(map(grid.flow, traced.links)))
    placed = Placement(boxes, flows, grid.width, _ROW if len(grid.rows) < 6 else 0.8 * _ROW)
    arrows = [arrow(flow, path, 1.5) for flow, path in zip(flows, placed.paths, strict=True)]
    figure = go.Figure([*legend(flows), *(one.update(hoverinfo="skip") for one in arrows)])
    for node, lines in grid.labels.items():
        course, needed = grid.courses.get(node[0]), node in grid.places
        parted = course is not None and traced.marks(course, grid.places[node])
        _draw(figure, placed, _key(node), lines, needed, parted, node[0] in doubtful)
    _draw_axes(figure, grid, placed)
    key = {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0, "font_size": 11}
    title = title or f"What the answer at position {traced.position} depends on"
    finish(figure, title, int(placed.height) + 40 + 106, width=_WIDTH, legend=key)
    return figure.update_layout(
        margin={"l": _LEFT, "r": 10, "t": 62, "b": 44},
        title={"y": 1, "yanchor": "top", "pad_t": 10},
    )


class _Grid:
    """A trace's rows and columns, the position that each node shows, and their words."""

    def __init__(self, traced: Trace) -> None:
        self.columns = _columns(traced)
        self._column_of = {at: index for index, group in enumerate(self.columns) for at in group}
        self.courses = {**traced.variables, ANSWER: traced.answers}
        cells = [(ANSWER, traced.position), *((link.sender, link.start) for link in traced.links)]
        self.places = {self._node(name, at): at for name, at in cells}
        drawn = {name for name, _ in cells}
        used = [name for name in traced.variables if name in drawn]
        self.rows = [TOKENS, *sorted(used, key=self.stage), ANSWER]

        longest = max(_LONGEST_VALUE, *map(len, self.rows[1:]))
        self.spare = max(0.0, _LETTER * longest / 2 - 10)  # for a name in the first or last column
        self.width = _WIDTH - _LEFT - 10 - 2 * self.spare
        self.pitch = self.width / len(self.columns)

        self.labels, self.ticks = dict[Node, list[str]](), ["input"]
        for index, group in enumerate(self.columns):
            token = _fitted(traced.tokens[group[0]], self.pitch) if len(group) == 1 else "…"
            self.labels[TOKENS, index] = [token]
        for name in self.rows[1:]:
            own = {column: at for (row, column), at in sorted(self.places.items()) if row == name}
            words, named = _labels(traced, self.courses[name], own, self.pitch, self.columns)
            self.labels |= {(name, column): lines for column, lines in words.items()}
            sites = "output" if name == ANSWER else name_parts(self.courses[name].sites)
            self.ticks.append(_tick(sites if named else f"{name} {sites}"))

    def stage(self, name: str) -> tuple[int, int]:
        """When a variable is computed."""
        return min(map(turn, self.courses[name].sites))

    def flow(self, link: Link) -> Flow:
        ends = self._node(link.sender, link.start), self._node(link.receiver, link.end)
        return Flow(_key(ends[0]), _key(ends[1]) + f".{link.port}" * bool(link.port))

    def _node(self, name: str, position: int) -> Node:
        return name, self._column_of[position]


def _draw_axes(figure: Figure, grid: _Grid, placed: Placement) -> None:
    """With a band behind the rows that are computed at the same time."""
    heights = sorted({y for _, y in placed.centres.values()})
    stages: dict[tuple[int, int], list[float]] = {}
    for name, y in zip(grid.rows[1:-1], heights[1:-1], strict=True):
        stages.setdefault(grid.stage(name), []).append(y)
    for own_heights in stages.values():
        ends = min(own_heights) - _BAND, max(own_heights) + _BAND
        figure.add_hrect(*ends, fillcolor=_GROUND, line_width=0, layer="below", opacity=1)

    across = [placed.centres[_key((TOKENS, index))][0] for index in range(len(grid.columns))]
    numbers = [str(group[0]) if len(group) == 1 else "" for group in grid.columns]
    axis = {"showgrid": False, "zeroline": False, "fixedrange": True, "tickfont_size": 11}
    figure.update_xaxes(range=[-grid.spare, grid.width + grid.spare], **axis)
    figure.update_xaxes(tickvals=across, ticktext=numbers, tickangle=0)
    figure.update_xaxes(title={"text": "position", "standoff": 4, "font_size": 12})
    figure.update_yaxes(range=[-14, placed.height + 26], **axis)
    figure.update_yaxes(tickvals=heights, ticktext=grid.ticks)


def _columns(traced: Trace) -> list[list[int]]:
    """The positions of each column. A long input has runs of them folded into one."""
    computed = {link.end for link in traced.links} | {traced.position}
    read = {link.start for link in traced.links}
    every = range(max(computed | read) + 1)
    ranked = sorted(
        every, key=lambda at: (at not in computed, at not in read, min(at, every[-1] - at))
    )
    for kept in range(_MOST_COLUMNS, 0, -1):
        alone, columns = set(ranked[:kept]), list[list[int]]()
        for at in every:
            if at in alone or not columns or at - 1 in alone:
                columns.append([])
            columns[-1].append(at)
        if len(columns) <= _MOST_COLUMNS:
            break
    return columns


def _labels(
    traced: Trace,
    course: Course,
    places: dict[int, int],
    pitch: float,
    columns: Sequence[Sequence[int]],
) -> tuple[dict[int, list[str]], bool]:
    """The lines of a row's nodes by column, and whether there is room for its name in each."""
    room = pitch * min((right - left for left, right in pairwise(places)), default=len(columns))
    named = room >= _LETTER * len(course.name) + 10
    room, labels = min(room, _LETTER * _LONGEST_VALUE), {}
    for column, at in places.items():
        values = [plain(course.program.get(at))]
        if traced.marks(course, at):
            values.append(f"≠ {plain(course.model[at])}")
        values = [_fitted(value, room) for value in values] if len(columns[column]) == 1 else ["…"]
        labels[column] = [course.name, *values] if named else values
    return labels, named


def _fitted(word: str, room: float) -> str:
    letters = max(2, int((room - 2) / _LETTER))
    return word if len(word) <= letters else f"{word[: letters - 1]}…"


def _tick(words: str) -> str:
    return "<br>".join(map(text, textwrap.wrap(words, 14, max_lines=4, placeholder="…")))


def _key(node: Node) -> str:
    return f"{node[0]}@{node[1]}"


def _draw(
    figure: Figure,
    placed: Placement,
    name: str,
    lines: Sequence[str],
    needed: bool,
    parted: bool,
    doubtful: bool,
) -> None:
    (x, y), box = placed.centres[name], placed.boxes[name]
    if needed:
        figure.add_shape(
            type="rect",
            x0=x - box.width / 2,
            x1=x + box.width / 2,
            y0=y - box.height / 2,
            y1=y + box.height / 2,
            fillcolor=_PARTED if parted else FILL,
            line={"color": COLOURS[1] if parted else OUTLINE, "width": 1.2},
            line_dash="dot" if doubtful else "solid",
            opacity=1,
        )
    font = {"size": 11, "color": None if needed else _FADED}
    figure.add_annotation(x=x, y=y, text="<br>".join(map(text, lines)), showarrow=False, font=font)
