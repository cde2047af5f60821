"""The look that every figure shares."""

import html
from collections.abc import Iterable
from typing import Any

Figure = Any  # plotly.graph_objects.Figure, which is too slow to import for a name

# Okabe and Ito's colours, which stay distinct with any common colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def text(label: object) -> str:
    """Plotly reads some HTML in labels; names must stay text."""
    return html.escape(str(label), quote=False)


def texts(labels: Iterable[object]) -> list[str]:
    return [text(label) for label in labels]


def finish(figure: Figure, title: str, height: int = 360, **layout: Any) -> Figure:
    return figure.update_layout(
        template="plotly_white",
        title={"text": text(title), "font_size": 15, "x": 0.01},
        height=height,
        margin={"l": 60, "r": 20, "t": 64, "b": 50},
        colorway=COLOURS,
        **layout,
    )
