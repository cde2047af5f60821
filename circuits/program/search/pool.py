"""The variables that the parts were seen to hold, from which a program is written."""

from dataclasses import dataclass
from functools import lru_cache

from circuits.language.expr import Expr, is_op
from circuits.language.functions import Rank
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION
from circuits.language.loops import equal_to
from circuits.language.measures import own_size
from circuits.language.tables import Lookup
from circuits.language.tree import rewrite
from circuits.language.values import NUMBER
from circuits.language.variables import Variable


@dataclass(frozen=True)
class Offer:
    """`price` is in operations. A `core` variable is among the few that account for its parts.
    One of a `family` may explain little singly: the token at a place, the sum of two, or a
    symbol's count.

    `explained` is the share of each part's output that it explains, beyond the token and position.
    """

    price: float
    core: bool
    family: str | None
    explained: dict[str, float]


FAMILIES = ("picks", "pairs", "counts")
Pool = dict[Variable, Offer]


def bare(expr: Expr) -> Expr:
    """With each variable replaced by its definition."""
    return rewrite(expr, lambda _, new: new.expr if isinstance(new, Variable) else new)


def reads_variable(expr: Expr) -> bool:
    return any(isinstance(part, Variable) for part in expr.below())


@lru_cache(maxsize=100_000)
def length(expr: Expr) -> float:
    """The operations in one line. The variables that it reads have lines of their own."""
    if isinstance(expr, Variable):
        return 0.25
    if (place := equal_to(expr, POSITION)) is not None:  # One key is the plainest choice of all.
        return 0.5 + length(place) / 4
    if isinstance(expr, Lookup):
        each = 1 / 2 if expr.type == NUMBER else 1 / 8  # Free weights would fit anything.
        return 1 + each * len(expr.entries) * len(expr.inputs) - (expr.type == NUMBER) * 0.75
    if isinstance(expr, Rank) or is_op(expr, "in"):
        return 0.5 + own_size(expr) / 4 + length(expr.parts[0])
    if isinstance(expr, Gather) and expr.how in ("commonest", "rarest"):
        return 2.5 + sum(map(length, expr.parts))
    return own_size(expr) + 0.25 * is_op(expr, "!=") + sum(map(length, expr.parts))
