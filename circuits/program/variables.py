"""Named expressions, with what they claim about a model: where, and by which attention."""

import keyword
import re
from dataclasses import dataclass

from circuits.errors import CircuitsError
from circuits.language.tree import Node
from circuits.model.sites import Site, parse_head
from circuits.program.syntax import TRUE, TRUTH, Expr, Keys, require_plain

EMBED = "embed"


@dataclass(frozen=True, repr=False)
class Attention(Node, kind="program.attention"):
    """From the `queries`, the head attends to its `keys`: evenly, or in proportion to `weights`."""

    head: str
    keys: Keys = Keys()  # noqa: RUF009
    queries: Expr = TRUE
    weights: Expr | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "head", str(Site(*parse_head(self.head))))
        if require_plain(self.queries, "`queries`").type != TRUTH:
            raise CircuitsError(f"Queries are chosen by a condition, not a {self.queries.type}.")

    def __str__(self) -> str:
        start = "" if self.queries == TRUE else f"where {self.queries}, "
        weighted = "" if self.weights is None else ", with fitted weights"
        return f"{start}{self.head} attends to {self.keys}{weighted}"


@dataclass(frozen=True, repr=False, eq=False)
class Variable(Expr, kind="program.variable"):
    """A named expression, and the claim that the model computes it at `sites`.

    `attention` says how the heads among those attend. A `route` holds (sender, place, receiver)
    edges, as in `circuits.routes`, by which the value reaches them.
    """

    name: str
    expr: Expr
    sites: tuple[str, ...] = ()
    attention: tuple[Attention, ...] = ()
    route: tuple[tuple[str, str, str], ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", self.name) or keyword.iskeyword(self.name):
            raise CircuitsError(f"A variable needs a plain Python name, not {self.name!r}.")
        require_plain(self.expr, f"The variable {self.name}")
        object.__setattr__(self, "sites", tuple(map(_site, self.sites)))
        route = tuple((_site(sender), place, _site(to)) for sender, place, to in self.route)
        object.__setattr__(self, "route", route)
        if places := [place for _, place, _ in route if place not in ("symbols", "answer")]:
            raise CircuitsError(f"A route's place is symbols or answer, not {places[0]!r}.")
        if strays := [each.head for each in self.attention if each.head not in self.sites]:
            raise CircuitsError(f"{self.name} says how {strays[0]} attends, but is not there.")

    @property
    def type(self) -> str:
        return self.expr.type

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (self.expr,)


def is_head(site: str) -> bool:
    return site != EMBED and Site.parse(site).part == "z"


def _site(name: str) -> str:
    return name if name == EMBED else str(Site.parse(name))
