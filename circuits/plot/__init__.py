"""Turn results into Plotly figures. Plotly is imported on first use; its theme is left alone."""

import lazy_loader

# Each name is imported on first use, from where __init__.pyi says.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

__all__ = [
    "Diagram",
    "Flow",
    "attention",
    "bars",
    "circuit",
    "code",
    "diagram",
    "heatmap",
    "layers",
    "lines",
    "scan",
    "scatter",
    "shape",
    "simplex",
    "trace",
]
