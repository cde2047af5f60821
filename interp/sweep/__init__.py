"""Train and analyse a grid of models, on local cores or a Dask cluster."""

from interp.sweep.phase import phase_diagram
from interp.sweep.running import estimate, run
from interp.sweep.spec import read
from interp.sweep.store import load, to_csv

__all__ = ["estimate", "load", "phase_diagram", "read", "run", "to_csv"]
