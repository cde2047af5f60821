"""Activation patching: give a site the activation that it has on a twin input."""

from circuits.patch.patches import activation, mean_path, path, twins
from circuits.patch.sweeping import sweep

__all__ = ["activation", "mean_path", "path", "sweep", "twins"]
