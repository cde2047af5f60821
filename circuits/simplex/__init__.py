"""The α-simplex probe: bypass a head's attention, and feed the model any mixture of its values."""

from circuits.simplex.mixture import Mixture, mixture
from circuits.simplex.probe import Probe, probe
from circuits.simplex.spacing import Spacing, fit_ratio, spacing

__all__ = ["Mixture", "Probe", "Spacing", "fit_ratio", "mixture", "probe", "spacing"]
