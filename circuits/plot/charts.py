"""Bar, line and scatter charts of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from circuits.errors import CircuitsError
from circuits.plot.style import Figure, finish, spaced, text, texts
from circuits.table import Table

_MOST_LABELS = 40
_MARGINS = 130  # pixels, above and below the points
_MARKERS = ("circle-open", "square-open", "diamond-open", "x-thin-open", "cross-thin-open")


def bars(table: Table, columns: Sequence[str] | None = None, y_title: str = "") -> Figure:
    """A group of bars for each row, with one bar for each of `columns`.

    >>> figure = bars(run(model, data).by_answer(), ["accuracy"])
    >>> figure.data[0].type
    'bar'
    """
    frame = table.frame if columns is None else table.frame[list(columns)]
    # The values of many bars would be too small to read.
    labels = {
        c: list(cells) if len(frame) <= _MOST_LABELS else None for c, cells in table.cells().items()
    }
    figure = go.Figure(
        [
            go.Bar(x=texts(frame.index), y=frame[c].tolist(), name=text(c), text=labels[c])
            for c in frame
        ]
    )
    figure.update_traces(textposition="outside", cliponaxis=False)
    figure.update_xaxes(type="category", title=text(frame.index.name))
    return finish(figure, table.title, yaxis_title=text(y_title), showlegend=frame.shape[1] > 1)


def lines(table: Table, y_title: str = "", log_y: bool = False, log_x: bool = False) -> Figure:
    """A line for each row, across the columns. Numeric column labels give a numeric axis.

    >>> table = Table.of("Loss", [[3.0, 2.0]], ("model", ["mine"]), ("step", ["1", "2"]), {})
    >>> lines(table, y_title="loss").data[0].y
    (3.0, 2.0)
    """
    frame = table.frame
    figure = go.Figure(
        [
            go.Scatter(
                x=texts(frame.columns),
                y=row.tolist(),
                name=text(name),
                mode="lines+markers",
                connectgaps=log_y,
            )
            for name, row in frame.iterrows()
        ]
    )
    if len(frame.columns) > 40:
        figure.update_traces(mode="lines")
    for index, trace in enumerate(figure.data):  # Lines that coincide must all stay visible.
        trace.marker = {"symbol": _MARKERS[index % len(_MARKERS)], "size": 10, "line_width": 1.5}
    figure.update_xaxes(title=text(frame.columns.name), autotypenumbers="convert types")
    if log_x:
        figure.update_xaxes(type="log")
    elif len(frame.columns) <= 12 and not _crowded(frame.columns):
        figure.update_xaxes(tickvals=texts(frame.columns))
    figure.update_yaxes(
        title=text(y_title), type="log" if log_y else "linear", exponentformat="power"
    )
    return finish(figure, table.title, showlegend=len(frame) > 1)


def _crowded(labels: Any) -> bool:
    """Whether they are numbers, two of which would stand on top of each other."""
    places = np.sort(pd.to_numeric(labels, errors="coerce"))
    return len(places) > 1 and bool(np.diff(places).min() < np.ptp(places) / 20)


def scatter(table: Table, height: int = 520, ordered: bool = False) -> Figure:
    """A point for each row, placed by the first two columns on axes of one scale.

    A point is labelled if there is room; hovering names the others. `ordered` rows get a colour
    scale.

    >>> scatter(circuits.embeddings.directions(model, task.vocab)).data[0].hovertext[:2]
    ('a', 'b')
    """
    if table.frame.shape[1] < 2:
        raise CircuitsError(f"A scatter plot needs two columns; '{table.title}' has fewer.")
    x, y = table.frame.iloc[:, 0], table.frame.iloc[:, 1]
    labels = spaced(x.index, table.frame.to_numpy()[:, :2], height - _MARGINS)
    points = go.Scatter(x=x.tolist(), y=y.tolist(), text=labels, hovertext=texts(x.index))
    figure = go.Figure(points)
    figure.update_traces(mode="markers+text", textposition="top center", cliponaxis=False)
    if ordered:
        figure.update_traces(marker={"color": list(range(len(x))), "colorscale": "Viridis"})
    figure.update_xaxes(title=text(x.name))
    figure.update_yaxes(title=text(y.name), scaleanchor="x", ticklabelstandoff=14)
    return finish(figure, table.title, height=height)
