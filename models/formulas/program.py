"""A program is named values and a deciding formula."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from circuits.errors import CircuitsError
from models.formulas.expression import Expression, ordered, write
from models.formulas.syntax import Formula

KEYWORDS = frozenset(("not", "and", "or", "true", "false", "min", "max", "if", "then", "else"))


@dataclass(frozen=True, repr=False)
class Program:
    """A word is accepted when `formula` holds at its last position."""

    formula: Any  # a Formula, which is checked
    definitions: Mapping[str, Expression] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.formula, Formula):
            raise CircuitsError("A program ends in a formula (true or false), not in a number.")
        for name, node in self.definitions.items():
            if (
                not re.fullmatch(r"[^\W\d]\w*", name)
                or name in KEYWORDS
                or not isinstance(node, Expression)
            ):
                raise CircuitsError(f"{name!r} cannot be defined: give a plain name an expression.")

    @property
    def depth(self) -> int:
        """The modal depth: the deepest nesting of #."""
        return self.formula.depth

    @property
    def nodes(self) -> list[Expression]:
        return ordered([*self.definitions.values(), self.formula])

    @property
    def symbols(self) -> list[str]:
        return sorted(node.value for node in self.nodes if node.op == "symbol")

    def __repr__(self) -> str:
        return write(self.definitions, self.formula)
