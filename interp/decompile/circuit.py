"""A program drawn as a circuit: which part reads which variable."""

from collections.abc import Iterator

from circuits.language.edge import EMBED
from circuits.language.expr import AtKey, conjuncts
from circuits.language.gathers import Gather
from circuits.language.variables import is_head
from circuits.model.sites import Site
from circuits.plot import Diagram, Flow
from circuits.program import POSITION, TOKEN, Expr, Program, Variable
from circuits.table import listing

_LEGEND = "The arrows are what the program claims; the tests below say how far that holds."


def diagram(program: Program) -> Diagram:
    """What a program claims about a model, for `plot.diagram`.

    >>> latest = program.variable("latest", program.pick(TOKEN, order="last"), at="L0H1")
    >>> [(flow.sender, flow.receiver) for flow in diagram(Program(latest)).flows]
    [('embed', 'L0H1.v'), ('L0H1', 'logits')]
    """
    flows: list[Flow] = []
    captions: dict[str, list[str]] = {}
    for variable in program.variables:
        flows += [Flow(sender, receiver) for sender, _, receiver in variable.route]
        for site in (s for s in variable.sites if s != EMBED):
            captions.setdefault(_box(site), []).append(variable.name)
            for port, expr in _inputs(variable) if is_head(site) else [("", variable.expr)]:
                flows += _arrows(expr, f"{site}{port}")
    flows += _arrows(program.answer, "logits")
    named = {box: "\n".join(names) for box, names in captions.items()}
    if program.mlps:
        named["logits"] = f"answer, with {listing(program.mlps)}"
    # One edge may carry several variables, and has an arrow for each.
    arrows = {(flow, flow.label): flow for flow in flows}
    return Diagram(list(arrows.values()), named, {"kind": _LEGEND})


def _inputs(variable: Variable) -> Iterator[tuple[str, Expr]]:
    """What a head reads, by port. A count's own condition is carried by the value."""
    own = [e for e in _own(variable.expr) if isinstance(e, Gather)]
    for gather in own:
        if gather.value is not None:
            yield ".v", gather.value
        if gather.keys.by is not None:
            yield ".k", gather.keys.by
        for test in conjuncts(gather.keys.where):
            related = gather.how == "pick" or any(_reads(e) for e in _at_query(test))
            for keyed in (e for e in _own(test) if isinstance(e, AtKey)):
                yield ".k" if related else ".v", keyed.parts[0]
            yield from ((".q", expr) for expr in _at_query(test))
    if not own:
        yield ".v", variable.expr


def _own(expr: Expr) -> list[Expr]:
    """Its parts, down to other variables and to the first gathers."""
    if isinstance(expr, Variable | Gather):
        return [expr]
    return [expr, *(inner for part in expr.parts for inner in _own(part))]


def _at_query(test: Expr) -> list[Expr]:
    if not test.reads_key:
        return [test]
    return [] if isinstance(test, AtKey) else [e for p in test.parts for e in _at_query(p)]


def _reads(expr: Expr) -> list[Expr]:
    """The token, the position and the variables that it reads, through steps without a site."""
    if (isinstance(expr, Variable) and (expr.sites or expr.route)) or expr in (TOKEN, POSITION):
        return [expr]
    return [source for part in expr.parts for source in _reads(part)]


def _arrows(expr: Expr, receiver: str) -> Iterator[Flow]:
    for source in _reads(expr):
        if not isinstance(source, Variable):
            yield Flow(EMBED, receiver)
            continue
        for site in source.sites:
            if _box(site) != _box(receiver):
                yield Flow(_box(site), receiver, source.name)


def _box(site: str) -> str:
    if site in (EMBED, "logits") or (parsed := Site.parse(site)).head is None:
        return site
    return str(Site(parsed.layer, parsed.head))
