"""Split a model into parts: its weights into OV and QK circuits, and its activations by writer."""

from circuits.decompose.activations import inputs, logits, scores, sources
from circuits.decompose.matrices import TokenCircuit, composition, ov, qk
from circuits.decompose.split import Split

__all__ = [
    "Split",
    "TokenCircuit",
    "composition",
    "inputs",
    "logits",
    "ov",
    "qk",
    "scores",
    "sources",
]
