"""Turn results into Plotly figures. Plotly is imported on first use; its theme is left alone."""

from circuits.plot.charts import bars, lines, scatter
from circuits.plot.diagram import diagram
from circuits.plot.flows import Diagram, Flow
from circuits.plot.graph import circuit
from circuits.plot.grids import attention, heatmap
from circuits.plot.layers import layers
from circuits.plot.triangles import simplex

__all__ = [
    "Diagram",
    "Flow",
    "attention",
    "bars",
    "circuit",
    "diagram",
    "heatmap",
    "layers",
    "lines",
    "scatter",
    "simplex",
]
