"""The forward pass in QK/OV form, which `run`, the trainer and the verifier share."""

from circuits.qkov.applies import obstacle
from circuits.qkov.form import TokenTables, compilable

__all__ = ["TokenTables", "compilable", "obstacle"]
