"""Pictures of α-simplex probes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from circuits.plot.grids import colour_axis, trace
from circuits.plot.style import Figure, finish, text, texts
from circuits.simplex import Probe
from circuits.table import Table

_HEIGHT = 3**0.5 / 2
_DOT = {"color": "white", "size": 4, "line": {"color": "black", "width": 0.5}}
# The white edge keeps a cross visible on every band.
_CROSS = {"symbol": "x", "color": "#E8000B", "size": 10, "line": {"color": "white", "width": 1}}


def simplex(
    panels: Probe | Sequence[Probe | Table],
    title: str = "The answer over the α-simplex",
    ternary: bool = False,
    margin: bool = False,
) -> Figure:
    """Probes side by side on one ordered colour scale, with the α of real inputs as dots.

    Real inputs that are answered wrongly get a red cross. A table among the probes, such as a
    mixing matrix, is drawn as a heat map. `ternary` gives the three corners equal standing;
    `margin` shows the answer's lead instead of the answer.

    >>> model, task = models.load("histogram-dot-sftm")
    >>> panel = circuits.simplex.probe(model, task, "BCD", query="B", resolution=20)
    >>> simplex(panel, ternary=True).layout.title.text
    'The answer over the α-simplex'
    """
    panels = [panels] if isinstance(panels, Probe) else panels
    probes = [panel for panel in panels if isinstance(panel, Probe)]
    titles = [(p.answer if isinstance(p, Probe) else p).title for p in panels]
    figure = make_subplots(1, len(panels), subplot_titles=texts(titles), horizontal_spacing=0.07)
    shown = np.unique(np.concatenate([p.answer.frame.values.ravel() for p in probes]))
    shown = shown[~np.isnan(shown)]
    for column, panel in enumerate(panels, 1):
        place = {"row": 1, "col": column}
        if isinstance(panel, Probe):
            ranks = np.searchsorted(shown, panel.answer.frame.values).astype(np.float32)
            ranks[ranks == len(shown)] = np.nan
            _draw(figure, panel, panel.margin.frame.values if margin else ranks, ternary, place)
        else:
            figure.add_trace(trace(panel).update(coloraxis="coloraxis2"), **place)
            ticks = {"type": "category", "dtick": 1, "tickfont_size": 9}
            figure.update_xaxes(
                title=text(panel.frame.columns.name), tickangle=-90, **ticks, **place
            )
            figure.update_yaxes(autorange="reversed", **ticks, **place)
        figure.update_yaxes(scaleanchor=f"x{column if column > 1 else ''}", **place)
    for update in (figure.update_xaxes, figure.update_yaxes):
        update(constrain="domain", showgrid=False, zeroline=False, title_standoff=4)
    figure.update_annotations(font_size=13)
    bar = {"orientation": "h", "thickness": 12, "y": -0.2, "yanchor": "top", "x": 0, "len": 0.6}
    bar |= {"xanchor": "left", "title": {"text": "margin" if margin else "answer", "side": "right"}}
    colours = {"colorscale": "Viridis", "colorbar": bar}
    if not margin:
        colours |= _bands([probes[0].outputs[int(i)] for i in shown], bar)
    tables = [panel for panel in panels if isinstance(panel, Table)]
    weights = colour_axis(tables) if tables else None
    figure.update_traces(showlegend=False)
    for name in ("real input", "answered wrongly"):  # One entry each, for all the panels.
        for each in list(figure.select_traces({"name": name}))[:1]:
            each.showlegend = True
    legend = {"orientation": "h", "x": 1, "xanchor": "right", "y": -0.2, "yanchor": "top"}
    return finish(figure, title, 360, coloraxis=colours, coloraxis2=weights, legend=legend)


def _draw(figure: Figure, probe: Probe, grid: Any, ternary: bool, place: dict[str, int]) -> None:
    steps, names = np.linspace(0, 1, len(grid)), texts(probe.corners)
    if ternary:
        # The first corner is at the right, the second on top and the third at the left.
        x, y = np.meshgrid(steps, steps)
        column = np.rint((x - y / 2) * (len(grid) - 1)).astype(int)
        grid = np.where(column >= 0, np.take_along_axis(grid, column.clip(0), 1), np.nan)
        for name, at in zip(names, [(1, -0.06), (0.5, _HEIGHT + 0.06), (0, -0.06)], strict=True):
            figure.add_scatter(
                x=at[:1], y=at[1:], text=[name], mode="text", cliponaxis=False, **place
            )
    figure.add_heatmap(
        z=grid.astype(np.float32),
        x=steps,
        y=steps * (_HEIGHT if ternary else 1),
        coloraxis="coloraxis",
        hoverinfo="skip" if ternary else "x+y",
        **place,
    )
    marks = (probe.observed, "real input", _DOT), (probe.wrong, "answered wrongly", _CROSS)
    for points, name, marker in marks:
        if points is None or points.frame.empty:
            continue
        a, b, _ = points.frame.values.T
        figure.add_scatter(
            x=a + b / 2 * ternary,
            y=b * (_HEIGHT if ternary else 1),
            text=texts(points.frame.index),
            name=name,
            legendgroup=name,
            mode="markers",
            marker=marker,
            hovertemplate=name + "; true answer %{text}<extra></extra>",
            cliponaxis=False,
            **place,
        )
    span = [-0.1, 1.1] if ternary else [0, 1]
    figure.update_xaxes(title=f"α({names[0]})", range=span, visible=not ternary, **place)
    figure.update_yaxes(title=f"α({names[1]})", range=span, visible=not ternary, **place)


def _bands(names: Sequence[str], bar: dict[str, Any]) -> dict[str, Any]:
    """One flat colour for each answer, with its name in the middle of its band."""
    n = len(names)
    colours = sample_colorscale("Viridis", [i / max(1, n - 1) for i in range(n)])
    return {
        "colorscale": [((i + end) / n, c) for i, c in enumerate(colours) for end in (0, 1)],
        "cmin": -0.5,
        "cmax": n - 0.5,
        "colorbar": bar | {"tickvals": list(range(n)), "ticktext": texts(names)},
    }
