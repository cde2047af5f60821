"""The look that every figure shares."""

import html
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float

Figure = Any  # plotly.graph_objects.Figure, which is too slow to import for a name

# Okabe and Ito's colours, which stay distinct with any common colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LETTER, _LINE = 8, 15  # pixels


def text(label: object) -> str:
    """Plotly reads some HTML in labels, and TeX between dollar signs; names must stay text."""
    return html.escape(str(label), quote=False).replace("$", "&#36;")


def texts(labels: Iterable[object]) -> list[str]:
    return [text(label) for label in labels]


def spaced(labels: Iterable[object], places: Float[np.ndarray, "point 2"], side: int) -> list[str]:
    """The labels of points that are drawn in at least `side` pixels each way, on axes of one
    scale. One that would touch an earlier one, or a point above its own, is blank.
    """
    pixels = places * 0.85 * side / (np.ptp(places, axis=0).max() or 1)
    kept: list[tuple[float, float, float]] = []
    shown = []
    for label, (x, y) in zip(map(str, labels), pixels.tolist(), strict=True):
        half = _LETTER * len(label) / 2 + 1
        free = all(abs(x - u) >= half + other or abs(y - v) >= _LINE for u, v, other in kept)
        across, up = (pixels - (x, y)).T
        free &= not ((abs(across) < half) & (up > 3) & (up < _LINE + 3)).any()
        kept += [(x, y, half)] * free
        shown.append(text(label) if free else "")
    return shown


def finish(figure: Figure, title: str, height: int = 360, **layout: Any) -> Figure:
    return figure.update_layout(
        template="plotly_white",
        title={"text": text(title), "font_size": 15, "x": 0.01},
        height=height,
        margin={"l": 60, "r": 20, "t": 64, "b": 50},
        colorway=COLOURS,
        **layout,
    )
