"""The histogram paper's phase diagram, from a sweep's table."""

from bisect import bisect_left

import pandas as pd

from circuits import CircuitsError, Table, plot
from circuits.plot.style import Figure
from models.built.histogram import least_sizes

_MIXER, _D, _P = (f"architecture.{name}" for name in ("mixer", "d_model", "d_mlp"))


def phase_diagram(results: pd.DataFrame) -> Figure:
    """Mean accuracy by (d, p). Right of the line and above it, a construction's bounds are met.

    >>> cell = {"architecture.mixer": "dot", "architecture.d_model": 8, "architecture.d_mlp": 4}
    >>> cell |= {"task.n_symbols": 32, "task.length": 10, "accuracy": 0.9}
    >>> phase_diagram(pd.DataFrame([cell])).data[0].z
    ([0.9],)
    """
    if "accuracy" not in results:
        raise CircuitsError("No cell of this sweep has finished. See its `error` column.")
    varying = [name for name in results if "." in name and results[name].nunique() > 1]
    if _MIXER not in results or set(varying) - {_MIXER, _D, _P, "task.bos"}:
        raise CircuitsError(
            "A phase diagram needs histogram cells that differ in mixer, d, p and seed alone."
        )
    ds, ps = (sorted(results[name].unique().tolist()) for name in (_D, _P))
    tables = []
    for mixer, rows in results.groupby(_MIXER, sort=False):
        grid = rows.pivot_table("accuracy", _P, _D).reindex(index=ps, columns=ds).values
        tables.append(Table.of(mixer, grid, ("p", [*map(str, ps)]), ("d", [*map(str, ds)]), {}))
    figure = plot.attention(tables, "Accuracy by embedding width d and hidden width p", columns=3)
    figure.update_yaxes(autorange=True).update_xaxes(tickangle=0)
    figure.update_layout(coloraxis={"colorscale": "Viridis", "cmax": 1})
    if len(ds) * len(ps) <= 64:
        for trace in figure.data:
            labels = [["" if pd.isna(v) else f"{100 * v:.0f}" for v in row] for row in trace.z]
            trace.update(text=labels, texttemplate="%{text}")
    size, length = (int(results[f"task.{name}"].iloc[0]) for name in ("n_symbols", "length"))
    for index, table in enumerate(tables):
        points, top = list[tuple[float, float]](), len(ps) - 0.5
        for d, p in least_sizes(table.title, size, length):
            x, y = bisect_left(ds, d) - 0.5, bisect_left(ps, p) - 0.5
            points, top = [*points, (x, top), (x, y)], y
        path = "M" + "L".join(f"{x},{y}" for x, y in [*points, (len(ds) - 0.5, top)])
        line = {"color": "#D55E00", "width": 3}
        figure.add_shape(
            type="path", path=path, line=line, opacity=1, row=index // 3 + 1, col=index % 3 + 1
        )
    return figure
