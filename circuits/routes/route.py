"""A route, with its score and what it does."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from circuits.data import Inputs, as_data
from circuits.engine.intervention import Intervention
from circuits.language.edge import Edge
from circuits.routes.measuring import Effects
from circuits.routes.twins import patches
from circuits.runtime import notebook
from circuits.table import describe_method, number


@dataclass(frozen=True, eq=False, repr=False)
class Route:
    """Edges which, patched from the twins, make the model give the twins' answers.

    `score` is the share of changed answers that become the twin's, on pairs that the search did
    not see. `ceiling` is the same with every edge into the heads. A smallest route need not be the
    only one. If there is none, `edges` is empty and `reason` says why.
    """

    edges: tuple[Edge, ...]
    method: Mapping[str, Any]
    score: float = math.nan
    ceiling: float = math.nan
    reason: str = ""
    effects: Effects | None = None

    def patches(self, twins: Inputs) -> list[Intervention]:
        """Interventions for `run` that patch this route from any twins."""
        return patches(self.edges, as_data(twins))

    def _summary(self) -> str:
        if not self.edges:
            return f"No route: {self.reason}."
        score = f"twin's answer given: {number(self.score)} (every edge: {number(self.ceiling)})"
        return "\n".join([*map(repr, self.edges), score])

    def __repr__(self) -> str:
        return f"{self._summary()}\n({describe_method(self.method)})"

    def _repr_html_(self) -> str:
        tables = self.effects._repr_html_() if self.effects else ""
        return notebook.output(notebook.code(repr(self)), tables)

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values; what was not measured is null."""
        return {
            "edges": [edge.to_json() for edge in self.edges],
            "score": None if math.isnan(self.score) else self.score,
            "ceiling": None if math.isnan(self.ceiling) else self.ceiling,
            "reason": self.reason or None,
            "effects": self.effects and self.effects.to_json(),
            "method": dict(self.method),
        }
