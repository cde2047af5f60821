"""Pictures of variables in activations: a scan, a code, and a code's shape."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits import geometry
from circuits.plot.charts import bars
from circuits.plot.grids import trace
from circuits.plot.style import COLOURS, Figure, finish, text, texts
from circuits.probe import Code, Scan, Shape
from circuits.table import number

_MOST_POINTS, _MOST_LABELS, _MOST_CIRCLES, _MOST_LABELLED_COLUMNS = 20_000, 24, 8, 16
_TRIANGLE = torch.tensor([[0, 0], [1, 0], [0.5, 3**0.5 / 2]], dtype=torch.float64)


def scan(scanned: Scan) -> Figure:
    """Readable above used, each beside its control. The numbers are percentages.

    A score is coloured from chance, which is white, to 1.

    >>> scanned = probe.scan(model, data, data.holds("b").any(1), heads(model, 1), at="ANS")
    >>> len(scan(scanned).data)
    4
    """
    from plotly.subplots import make_subplots

    tables, frame = scanned.tables, scanned.readable.frame
    chances = {label: fitted.chance for (_, label), fitted in scanned.codes.items()}
    chance = np.array([chances.get(label, 0) for label in frame.columns])
    panel, gap = 30 + 19 * len(frame), 110
    figure = make_subplots(
        2,
        2,
        subplot_titles=[text(table.title).replace(": ", "<br>", 1) for table in tables],
        shared_yaxes=True,
        horizontal_spacing=0.03,
        vertical_spacing=gap / (2 * panel + gap),
    )
    for index, table in enumerate(tables):
        cells, floor = table.frame.to_numpy(), chance if index < 2 else 0
        heat = trace(table).update(
            z=((cells - floor) / (1 - floor)).clip(0, 1).tolist(),
            text=[["" if math.isnan(v) else _percentage(v) for v in row] for row in cells],
            texttemplate="%{text}" if cells.shape[1] <= _MOST_LABELLED_COLUMNS else None,
            textfont_size=9,
            hovertemplate="%{y} at %{x}<br>%{text}%<extra></extra>",
            hoverongaps=False,
            coloraxis="coloraxis" if index < 2 else "coloraxis2",
            xgap=1,
            ygap=1,
        )
        figure.add_trace(heat, row=index // 2 + 1, col=index % 2 + 1)
    figure.update_xaxes(type="category", title={"text": "position", "standoff": 2}, tickangle=0)
    figure.update_yaxes(type="category", autorange="reversed", dtick=1)
    for update in (figure.update_xaxes, figure.update_yaxes):
        update(showgrid=False, tickfont_size=10)
    figure.update_annotations(font_size=12)
    scale = {"cmin": 0, "cmax": 1, "showscale": False}
    return finish(
        figure,
        f"Where {scanned.name} can be read, and where it is used (%)",
        2 * panel + gap + 140,
        coloraxis=scale | {"colorscale": "Blues"},
        coloraxis2=scale | {"colorscale": "Oranges"},
    ).update_layout(margin_t=90, title_y=1, title_yanchor="top", title_pad_t=14)


def _percentage(share: float) -> str:
    """Never rounded up to 100. An R² far below zero says no more than zero does."""
    return "<0" if share < 0 else str(min(round(100 * share), 99 + (share == 1)))


def code(fitted: Code) -> Figure:
    """What a code reads on held-out inputs, beside what the untrained twin's does.

    Classes get a bar each, and a number is drawn against its true value. Vectors are coloured by
    their true values, on those values' two main directions; three probabilities, in their simplex.

    >>> fitted = probe.fit(model, data, data.holds("b").double().sum(1), "L1.attn", at="ANS")
    >>> len(code(fitted).data)
    2
    """
    from plotly.subplots import make_subplots

    if fitted.classes is not None:
        return bars(fitted.by_value(), ["read rightly", "untrained"], "share of held-out cells")
    step = math.ceil(len(fitted.held_out.true) / _MOST_POINTS)
    true = fitted.held_out.true[::step]
    panels = {
        f"Read from the model: R² {number(fitted.score)}": fitted.held_out.read[::step],
        f"Untrained twin: R² {number(fitted.untrained)}": fitted.twin.read[::step],
    }
    if true.shape[1] > 1:
        panels = {"True values": true} | panels
    figure = make_subplots(
        1,
        len(panels),
        subplot_titles=list(panels),
        horizontal_spacing=0.06 if true.shape[1] < 3 else 0.02,
    )
    if true.shape[1] > 1:
        _draw_vectors(figure, true, list(panels.values()))
    else:
        for column, read in enumerate(panels.values(), 1):
            points = {"x": true[:, 0].numpy(), "y": read[:, 0].numpy(), "mode": "markers"}
            figure.add_scatter(**points, marker={"size": 4, "opacity": 0.5}, row=1, col=column)
        figure.update_xaxes(title="true value").update_yaxes(title="read", matches="y")
    figure.update_annotations(font_size=13)
    return finish(figure, f"Reading {fitted.title}, on held-out inputs", 400, showlegend=False)


def _draw_vectors(figure: Figure, true: Float[Tensor, "cell size"], panels: list[Tensor]) -> None:
    simplex = true.shape[1] == 3 and true.min() >= 0 and (true.sum(1) - 1).abs().max() < 1e-2
    centre = 0 if simplex else true.mean(0)
    axes = _TRIANGLE if simplex else geometry.principal(true - centre)[0][:3].T
    shades = true if simplex else (true - centre) @ axes
    shades = (shades - shades.amin(0)) / (shades.amax(0) - shades.amin(0)).clamp(min=1e-12)
    rgb = (230 * torch.nn.functional.pad(shades, (0, 3 - shades.shape[1]), value=0.5)).int()
    marker = {"size": 2, "color": [f"#{r:02x}{g:02x}{b:02x}" for r, g, b in rgb.tolist()]}
    for column, values in enumerate(panels, 1):
        place = {"row": 1, "col": column}
        if simplex:
            x, y = _TRIANGLE[[0, 1, 2, 0]].T.tolist()
            line = {"color": "#999", "width": 1}
            figure.add_scatter(x=x, y=y, mode="lines", line=line, hoverinfo="skip", **place)
        x, y = ((values - centre) @ axes[:, :2]).T.float().numpy()
        figure.add_scatter(x=x, y=y, mode="markers", marker=marker, hoverinfo="skip", **place)
        figure.update_yaxes(scaleanchor=f"x{column if column > 1 else ''}", **place)
    if simplex:
        for corner, (x, y) in enumerate(_TRIANGLE.tolist()):
            name = {"text": f"p{corner} = 1", "showarrow": False}
            figure.add_annotation(x=x, y=y + (0.07 if y else -0.07), **name, row=1, col=1)
        figure.update_xaxes(visible=False, range=[-0.12, 1.12], constrain="domain")
        figure.update_yaxes(visible=False, range=[-0.14, 1], constrain="domain")
    else:
        figure.update_xaxes(title="direction 1", matches="x")
        figure.update_yaxes(title="direction 2", col=1)


def shape(shaped: Shape) -> Figure:
    """A code's vectors on their two main directions, coloured in the order of their values.

    Circles are drawn below the spectrum, each in its own plane and without the others' waves.

    >>> fitted = probe.fit(model, data, data.holds("b").any(1), "L1.attn", at="ANS")
    >>> shape(probe.shape(model, data, fitted)).data[0].text
    ('False', 'True')
    """
    from plotly.subplots import make_subplots

    title = f"The code of {shaped.code.title}"
    if not shaped.frequencies:
        figure, frame = (
            make_subplots(subplot_titles=[text(shaped.summary)]),
            shaped.directions.frame,
        )
        places = np.pad(frame.to_numpy(), ((0, 0), (0, 1)))
        _draw_values(figure, shaped, places, 1, 1, joined=shaped.kind == "curve")
        figure.update_layout(dict(zip(("xaxis_title", "yaxis_title"), frame.columns, strict=False)))
        return finish(figure.update_annotations(font_size=13), title, 480, showlegend=False)

    shares = shaped.spectrum.frame.iloc[:, 0]
    strongest = sorted(shaped.frequencies, key=lambda k: -shares[str(k)])[:_MOST_CIRCLES]
    drawn, width = sorted(strongest), len(strongest)
    figure = make_subplots(
        2,
        width,
        specs=[[{"colspan": width}, *[None] * (width - 1)], [{}] * width],
        subplot_titles=[text(shaped.summary), *(f"frequency {k}" for k in drawn)],
        horizontal_spacing=0.02,
        vertical_spacing=0.2,
    )
    colours = [COLOURS[0] if int(k) in shaped.waves else "#999" for k in shares.index]
    labels = [k if int(k) in shaped.waves else "" for k in shares.index]
    spectrum: dict[str, Any] = {"text": labels, "textposition": "outside", "cliponaxis": False}
    figure.add_bar(
        x=list(map(int, shares.index)), y=shares.tolist(), marker_color=colours, **spectrum
    )
    figure.update_traces(constraintext="none")
    figure.update_layout(xaxis_title="frequency", yaxis_title="share of variance")
    for column, k in enumerate(drawn, 1):
        _draw_values(figure, shaped, shaped.circle(k).numpy(), 2, column)
    figure.update_xaxes(visible=False, row=2).update_yaxes(visible=False, row=2)
    return finish(figure.update_annotations(font_size=13), title, 560, showlegend=False)


def _draw_values(
    figure: Figure, shaped: Shape, places: np.ndarray, row: int, col: int, joined: bool = False
) -> None:
    names = texts(shaped.values)
    step = math.ceil(len(names) / _MOST_LABELS)
    labels = ["" if index % step else name for index, name in enumerate(names)]
    figure.add_scatter(
        x=places[:, 0].tolist(),
        y=places[:, 1].tolist(),
        text=None if step > 1 and shaped.frequencies else labels,  # Circles are drawn small.
        hovertext=names,
        hoverinfo="text",
        mode="lines+markers+text" if joined else "markers+text",
        textposition="top center",
        cliponaxis=False,
        line={"color": "#bbb", "width": 1},
        marker={"color": list(range(len(names))), "colorscale": "Viridis", "size": 7},
        row=row,
        col=col,
    )
    figure.update_yaxes(scaleanchor=figure.data[-1].xaxis, row=row, col=col)
