"""Variables in activations: whether a site holds one, how, and whether the model uses it."""

from circuits.probe.code import Code
from circuits.probe.fitting import fit, fit_jointly
from circuits.probe.twin import untrained_twin

__all__ = ["Code", "fit", "fit_jointly", "untrained_twin"]
