"""Analyses of models that count each position's letter."""

from interp.histogram.diagnosis import Diagnosis, diagnose
from interp.histogram.learning import Trace, abruptness, midway, trace
from interp.histogram.phases import by_shape, same_phase
from interp.histogram.robustness import entanglement, noise

__all__ = [
    "Diagnosis",
    "Trace",
    "abruptness",
    "by_shape",
    "diagnose",
    "entanglement",
    "midway",
    "noise",
    "same_phase",
    "trace",
]
