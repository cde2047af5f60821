"""A program's lines: what each reads, where it is needed, and whether its sites could compute it.

A line is a variable that has a site. One without only names a step of the line that reads it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from circuits.language.attention import Keys
from circuits.language.edge import EMBED
from circuits.language.expr import AtKey, Expr, is_op
from circuits.language.gathers import Gather, seen_symbol
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.tables import Lookup
from circuits.language.values import NAME, NUMBER
from circuits.language.variables import Variable
from circuits.model.sites import Site

_ORDER = {"resid_pre": 0, "q": 1, "k": 1, "v": 1, "z": 2, "pattern": 2, "attn": 2, "resid_mid": 3}
_ORDER |= {"neurons": 4, "mlp": 4, "resid_post": 5}
ANSWER = "answer"
"""The last line, which has no site. No variable can have its name."""
CARRYING = ("pick", "total", "average")
"""The gathers that bring values from their keys. The others tell the keys from all the rest."""


def turn(site: str) -> tuple[int, int]:
    """When a site's activation is made, in the order of the forward pass."""
    if site == EMBED:
        return -1, 0
    return (parsed := Site.parse(site)).layer, _ORDER[parsed.part]


def steps(expr: Expr) -> list[Expr]:
    """The expression and its parts, down to the variables that have sites."""
    if isinstance(expr, Variable) and expr.sites:
        return [expr]
    return list(dict.fromkeys([expr, *(step for part in expr.parts for step in steps(part))]))


def inputs(*exprs: Expr) -> list[Expr]:
    """The token, the position and the variables with sites that these read."""
    every = dict.fromkeys(step for expr in exprs for step in steps(expr))
    return [s for s in every if s in (TOKEN, POSITION) or (isinstance(s, Variable) and s.sites)]


def gathers(expr: Expr) -> list[Gather]:
    return [step for step in steps(expr) if isinstance(step, Gather)]


def sides(expr: Expr) -> tuple[list[Expr], list[Expr]]:
    """The largest parts of a condition on keys that are read at the query, and at the key."""
    if isinstance(expr, AtKey):
        return [], [expr.expr]
    if not expr.reads_key:
        return [expr], []
    if isinstance(expr, Keys):
        at_query, at_key = sides(expr.where)
        order = [POSITION] if expr.order in ("first", "last") else []
        return at_query + order, at_key + order + ([] if expr.by is None else [expr.by])
    both = [sides(part) for part in expr.parts]
    return [e for queries, _ in both for e in queries], [e for _, keys in both for e in keys]


@dataclass(frozen=True)
class Line:
    """`heads` are those among the variable's sites, with all of a layer's for its `attn`."""

    variable: Variable
    heads: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def has_value(self) -> Expr:
        """False where a name is None, or a number NaN."""
        variable = self.variable
        return variable.ne(None) if variable.type == NAME else variable.eq(variable)

    @cached_property
    def gathers(self) -> list[Gather]:
        return gathers(self.variable.expr)

    @cached_property
    def carrying(self) -> list[Gather]:
        return [gather for gather in self.gathers if gather.how in CARRYING]

    @cached_property
    def before_rounding(self) -> Expr | None:
        """The gathered number, if there is one, that the line compares, divides or looks up."""
        inside = {step for gather in self.gathers for step in gather.below()[:-1]}
        for step in steps(self.variable.expr):
            rounds = isinstance(step, Lookup) or is_op(
                step, "//", "%", "<", "<=", ">", ">=", "==", "!="
            )
            for part in step.parts if rounds and step not in inside else ():
                if part.type == NUMBER and gathers(part):
                    return part
        return None

    @cached_property
    def routed(self) -> list[Variable]:
        """The variables among its steps that state a route."""
        own = [self.variable, *steps(self.variable.expr)]
        named = [step for step in own if isinstance(step, Variable) and step.route]
        return [step for step in named if step == self.variable or not step.sites]

    @cached_property
    def reads(self) -> dict[str, list[Expr]]:
        """What a head needs at its `q`, `k` and `v`."""
        variable = self.variable
        if not self.gathers:  # The head would attend to its own position.
            return dict.fromkeys("qkv", inputs(variable.expr, variable.where, POSITION))
        at_query = [variable.where, *_outside_gathers(variable.expr)]
        at_query += [claim.queries for claim in variable.attention]
        at_key: list[Expr] = []
        for rule in (*(g.keys for g in self.gathers), *(c.rule for c in variable.attention)):
            queries, keys = sides(rule)
            at_query, at_key = at_query + queries, at_key + keys
        values = [gather.value for gather in self.gathers if gather.value is not None]
        return {"q": inputs(*at_query), "k": inputs(*at_key), "v": inputs(*values, *at_key)}

    def obstacles(self) -> Iterator[str]:
        """Why its sites could not compute it, whatever their weights."""
        variable = self.variable
        others = [site for site in variable.sites if turn(site)[1] != _ORDER["z"]]
        if self.gathers and others:
            yield f"{others[0]} sees one position, and the line looks at others"
        if any(gathers(part) for gather in self.gathers for part in gather.parts):
            yield "it takes more than one step of attention; give the earlier step its own site"
        first = min(variable.sites, key=turn)
        for read in (
            step for step in inputs(variable.expr, variable.where) if isinstance(step, Variable)
        ):
            if not any(_reaches(site, first, self.heads) for site in read.sites):
                yield f"{first} cannot read {read.name} from {', '.join(read.sites)}"
        for step in self.routed:
            if seen_symbol(step.expr) is None:
                yield f"{step.name} has a route, which can be tested only for `seen` of one token"
            for edge in step.route:
                if edge.target not in self.heads or turn(edge.sender) >= turn(edge.receiver):
                    yield f"the edge {edge} of {step.name} does not lead into its heads"


def _reaches(site: str, reader: str, heads: tuple[str, ...]) -> bool:
    """A query, key or value is read by its own head alone."""
    private = turn(site)[1] == _ORDER["v"] and site.partition(".")[0] not in heads
    return (turn(site) < turn(reader) or site == reader == EMBED) and not private


def _outside_gathers(expr: Expr) -> list[Expr]:
    if not gathers(expr):
        return [expr]
    parts = () if isinstance(expr, Gather) else expr.parts
    return [outside for part in parts for outside in _outside_gathers(part)]
