"""Named expressions, with what they claim about a model: where, and by which attention."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxtyping import Shaped
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.language.attention import Attention, Keys, on_keys
from circuits.language.edge import EMBED, Edge
from circuits.language.expr import TRUE, Expr, HoldsExpr, require_expr, require_plain
from circuits.language.gathers import Gather
from circuits.language.interpreter import Computed, Interpreter
from circuits.language.printer import Code, Printer
from circuits.language.tree import Node
from circuits.language.values import NOTHING, TRUTH
from circuits.model.sites import Site, parse_head


@dataclass(frozen=True, repr=False)
class Attends(Node, kind="attends"):
    """The claim that, from the `queries`, a head attends by a rule."""

    head: str
    rule: Attention
    queries: Expr = TRUE

    def __post_init__(self) -> None:
        object.__setattr__(self, "head", str(Site(*parse_head(self.head))))
        object.__setattr__(self, "queries", _condition(self.queries, "Queries"))

    def __str__(self) -> str:
        start = "" if self.queries == TRUE else f"where {self.queries}, "
        return f"{start}{self.head} attends to {self.rule}"


@dataclass(frozen=True, repr=False, eq=False)
class Variable(Computed, kind="variable"):
    """A named expression, and the claim that the model computes it at `sites`.

    `attention` says how the heads among those attend. A `route` holds (sender, place, receiver)
    edges, as in `circuits.routes`, by which the value reaches them. It has a value only at the
    positions `where` a condition holds.
    """

    name: str
    expr: Expr
    sites: tuple[str, ...] = ()
    attention: tuple[Attends, ...] = ()
    route: tuple[Any, ...] = ()
    where: Expr = TRUE

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", self.name) or keyword.iskeyword(self.name):
            raise CircuitsError(f"A variable needs a plain Python name, not {self.name!r}.")
        vars(self).update(
            expr=require_plain(self.expr, f"The variable {self.name}"),
            sites=tuple(map(_site, self.sites)),
            route=tuple(Edge(_site(sender), at, _site(to)) for sender, at, to in self.route),
            where=_condition(self.where, "A variable's positions"),
        )
        if places := [edge.at for edge in self.route if edge.at not in ("symbols", "answer")]:
            raise CircuitsError(f"A route's place is symbols or answer, not {places[0]!r}.")
        if strays := [claim.head for claim in self.attention if claim.head not in self.sites]:
            raise CircuitsError(f"{self.name} says how {strays[0]} attends, but is not there.")

    @property
    def type(self) -> str:
        return self.expr.type

    @cached_property
    def parts(self) -> tuple[Expr, ...]:
        return (self.expr,) if self.where == TRUE else (self.expr, self.where)

    def compute(self, values: Interpreter) -> Shaped[Tensor, "n pos"]:
        if self.where == TRUE:
            return values(self.expr)
        return values(self.expr).where(values(self.where), NOTHING[self.type])

    def python(self, printer: Printer) -> Code:
        return f"{self.name}({printer.at})"


def variable(
    name: str,
    expr: Expr | HoldsExpr,
    at: str | Sequence[str] = (),
    attends: Expr | HoldsExpr | None = None,
    queries: Expr | HoldsExpr = TRUE,
    where: Expr | HoldsExpr = TRUE,
) -> Variable:
    """Name an expression, and claim that the model computes it `at` heads, an MLP or `embed`.

    From the `queries`, those heads are claimed to attend to `attends`: `Keys`, a condition on
    them, or a rule of `force`. By default that is a pick's own keys; for anything else no attention
    is claimed. Outside the positions `where` it exists, a name is None, a number NaN and a
    condition false.

    >>> from circuits.program import POSITION, TOKEN, key, pick
    >>> previous = variable("previous", pick(TOKEN, key(POSITION).eq(POSITION - 1)), at="L0H0")
    >>> print(previous.attention[0])
    L0H0 attends to each j where j == i - 1
    """
    expr, where = require_expr(expr, f"The variable {name}"), require_expr(where, "`where`")
    sites = tuple(map(_site, (at,) if isinstance(at, str) else at))
    if attends is None and isinstance(expr, Gather) and expr.how == "pick":
        attends = expr.keys
    if attends is None:
        return Variable(name, expr, sites, where=where)
    rule = on_keys(attends)
    rule = rule if isinstance(rule, Attention) else Keys(rule)
    stated = require_expr(queries, "`queries`") & where
    claims = tuple(Attends(site, rule, stated) for site in sites if is_head(site))
    return Variable(name, expr, sites, claims, where=where)


def is_head(site: str) -> bool:
    return site != EMBED and Site.parse(site).part == "z"


def _site(name: str) -> str:
    return name if name == EMBED else str(Site.parse(name))


def _condition(value: Any, what: str) -> Expr:
    if (expr := require_plain(value, what)).type != TRUTH:
        raise CircuitsError(f"{what} are chosen by a condition, not a {expr.type}.")
    return expr
