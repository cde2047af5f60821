"""Split a model into parts: its weights into OV and QK circuits, and its activations by writer."""

from circuits.decompose.activations import inputs, logit_difference, logits, scores, sources
from circuits.decompose.layers import Lens, lens
from circuits.decompose.matrices import TokenCircuit, composition, ov, qk
from circuits.decompose.split import Split

__all__ = [
    "Lens",
    "Split",
    "TokenCircuit",
    "composition",
    "inputs",
    "lens",
    "logit_difference",
    "logits",
    "ov",
    "qk",
    "scores",
    "sources",
]
