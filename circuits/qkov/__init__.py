"""Token tables: a position-free model's QK and OV circuits, multiplied out for every token.

The `"fast"` evaluator, the trainer and the verifier run on them.
"""

from circuits.qkov.applies import obstacle
from circuits.qkov.tables import TokenTables, compilable

__all__ = ["TokenTables", "compilable", "obstacle"]
