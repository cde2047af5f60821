"""Heat maps of tables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from circuits.plot.style import Figure, finish, text, texts
from circuits.table import Table

_MAX_LABELLED_CELLS, _LETTERS_ACROSS = 200, 70


def heatmap(table: Table, numbers: bool = True) -> Figure:
    """One table, with zero as white: blue is positive and red negative.

    With `numbers`, the cells of a small table show their values.

    >>> heatmap(decompose.composition(model, "v")).data[0].type
    'heatmap'
    """
    frame = table.frame
    figure = go.Figure(trace(table))
    if numbers and frame.size <= _MAX_LABELLED_CELLS:
        digits = 2 if frame.abs().max().max() < 10 else 0
        labels = [
            ["" if math.isnan(v) else f"{v:z.{digits}f}" for v in row] for row in frame.values
        ]
        figure.update_traces(text=labels, texttemplate="%{text}", xgap=1, ygap=1)
    figure.update_xaxes(type="category", title=text(frame.columns.name), showgrid=False)
    if sum(len(str(name)) + 1 for name in frame.columns) > _LETTERS_ACROSS:
        figure.update_xaxes(tickangle=-90)
    figure.update_yaxes(
        type="category", title=text(frame.index.name), autorange="reversed", showgrid=False
    )
    height = min(800, 160 + (36 if len(frame) <= 8 else 20) * len(frame))
    # The colour bar's labels need room too.
    return finish(figure, table.title, max(260, height), coloraxis=colour_axis([table]))


def attention(
    patterns: Mapping[str, Table] | Sequence[Table], title: str = "Attention", columns: int = 4
) -> Figure:
    """Tables side by side on one colour scale, such as those of `circuits.attention.patterns`.

    >>> figure = attention(circuits.attention.patterns(model, data[0]))
    >>> len(figure.data)  # one for each head
    8
    """
    tables = list(patterns.values() if isinstance(patterns, Mapping) else patterns)
    columns = min(columns, len(tables))
    rows = math.ceil(len(tables) / columns)
    figure = make_subplots(
        rows,
        columns,
        subplot_titles=texts(table.title for table in tables),
        horizontal_spacing=0.06,
        vertical_spacing=0.36 / rows,
    )
    for index, table in enumerate(tables):
        place = {"row": index // columns + 1, "col": index % columns + 1}
        down, across = (text(axis.name) for axis in table.frame.axes)
        figure.add_trace(trace(table), **place)
        figure.update_xaxes(title={"text": across, "standoff": 2}, tickangle=-90, **place)
        figure.update_yaxes(
            title=down if place["col"] == 1 else None, autorange="reversed", **place
        )
    every = {"dtick": 1} if max(max(table.frame.shape) for table in tables) <= 24 else {}
    for update in (figure.update_xaxes, figure.update_yaxes):
        update(type="category", tickfont_size=9, showgrid=False, **every)
    figure.update_annotations(font_size=13)
    return finish(figure, title, 70 + 270 * rows, coloraxis=colour_axis(tables))


def trace(table: Table) -> Any:
    frame = table.frame
    down, across = (text(axis.name) for axis in frame.axes)
    return go.Heatmap(
        z=frame.values.tolist(),
        x=texts(frame.columns),
        y=texts(frame.index),
        coloraxis="coloraxis",
        hovertemplate=f"{down} %{{y}}<br>{across} %{{x}}<br>%{{z:.4g}}<extra></extra>",
    )


def colour_axis(tables: Sequence[Table]) -> dict[str, Any]:
    values = np.nan_to_num(np.concatenate([table.frame.values.ravel() for table in tables]))
    reach, bar = float(np.abs(values).max()) or 1.0, {"thickness": 12}
    if values.min() >= 0:
        return {"colorscale": "Blues", "cmin": 0, "cmax": reach, "colorbar": bar}
    return {"colorscale": "RdBu", "cmin": -reach, "cmax": reach, "colorbar": bar}
