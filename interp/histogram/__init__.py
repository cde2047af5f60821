"""Analyses of models that count each position's letter."""

from interp.histogram.diagnosis import Diagnosis, diagnose
from interp.histogram.robustness import entanglement, noise

__all__ = ["Diagnosis", "diagnose", "entanglement", "noise"]
