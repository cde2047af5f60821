"""Variables in activations: whether a site holds one, how, and whether the model uses it."""

from circuits.probe.code import Code
from circuits.probe.fitting import fit, fit_jointly
from circuits.probe.scanning import Scan, scan
from circuits.probe.shapes import Shape, shape
from circuits.probe.subspaces.result import Subspace
from circuits.probe.subspaces.searching import subspace
from circuits.probe.twin import untrained_twin

__all__ = [
    "Code",
    "Scan",
    "Shape",
    "Subspace",
    "fit",
    "fit_jointly",
    "scan",
    "shape",
    "subspace",
    "untrained_twin",
]
