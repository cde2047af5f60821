"""Find the few edges by which a difference between inputs and twins reaches a head.

`routes.Edge` is `graph.Edge`, with a place.
"""

from circuits.language.edge import Edge
from circuits.routes.measuring import Effects, effects
from circuits.routes.route import Route
from circuits.routes.search import find, of_symbols

__all__ = ["Edge", "Effects", "Route", "effects", "find", "of_symbols"]
