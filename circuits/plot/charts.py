"""Bar and line charts of a table."""

from collections.abc import Sequence

from circuits.plot.style import Figure, finish, text, texts
from circuits.table import Table

_MARKERS = ("circle-open", "square-open", "diamond-open", "x-thin-open", "cross-thin-open")


def bars(table: Table, columns: Sequence[str] | None = None, y_title: str = "") -> Figure:
    """A group of bars for each row, with one bar for each of `columns`.

    >>> figure = bars(run(model, data).by_answer(), ["accuracy"])
    >>> figure.data[0].type
    'bar'
    """
    import plotly.graph_objects as go

    frame = table.frame if columns is None else table.frame[list(columns)]
    cells = table.cells()
    figure = go.Figure(
        [
            go.Bar(x=texts(frame.index), y=frame[c].tolist(), name=text(c), text=list(cells[c]))
            for c in frame
        ]
    )
    figure.update_traces(textposition="outside", cliponaxis=False)
    figure.update_xaxes(type="category", title=text(frame.index.name))
    return finish(figure, table.title, yaxis_title=text(y_title), showlegend=frame.shape[1] > 1)


def lines(table: Table, y_title: str = "", log_y: bool = False) -> Figure:
    """A line for each row, across the columns. Numeric column labels give a numeric axis.

    >>> table = Table.of("Loss", [[3.0, 2.0]], ("model", ["mine"]), ("step", ["1", "2"]), {})
    >>> lines(table, y_title="loss").data[0].y
    (3.0, 2.0)
    """
    import plotly.graph_objects as go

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
    if len(frame.columns) <= 12:
        figure.update_xaxes(tickvals=texts(frame.columns))
    figure.update_yaxes(
        title=text(y_title), type="log" if log_y else "linear", exponentformat="power"
    )
    return finish(figure, table.title, showlegend=len(frame) > 1)
