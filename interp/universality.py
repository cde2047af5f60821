"""Describe a counter's circuit in terms that do not depend on the names of symbols and heads."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from circuits import attention, force, heads, partition, patch, routes, rules, run, where
from circuits.language import patterns, places
from circuits.language.attention import Keys, Priority
from circuits.language.expr import Expr
from circuits.language.functions import Rank
from circuits.language.inputs import SIZES, TOKEN
from circuits.model import Model
from circuits.model.sites import parse_head
from interp.explain.routes import EXPLAINS
from models import UniqueCount

ATTENDS = 0.9
CARRIES = 0.5  # of a count, that patching a path must take off the answer


def signature(model: Model, task: UniqueCount, n: int = 2000) -> dict[str, str]:
    """`mechanisms` gives each group's size and kind, and `rules` each head's rules, both sorted.

    Two models with the same strings match up to relabelling. In a rule, `own` is a symbol of the
    head's own group, and `s` any other.
    """
    groups, found = partition.discover(model, task).groups, rules.discover(model, task, n // 2)
    kinds = [(len(g), _mechanism(model, task, h, g, found[h][-1], n)) for h, g in groups.items()]
    shapes = []
    for head, findings in found.items():
        texts = [
            _shape(each, task, groups.get(head, [])) for each in findings[:1] + findings[1:][-1:]
        ]
        shapes.append(f"L{parse_head(head)[0]} {' / '.join(texts)}")
    return {
        "mechanisms": ", ".join(f"{size} {kind}" for size, kind in sorted(kinds)),
        "rules": "; ".join(sorted(shapes)),
    }


def symbol_routes(model: Model, task: UniqueCount, n: int = 2000) -> dict[str, Any]:
    """For each symbol, the edges of its route, their score and the route's kind."""
    found = routes.of_symbols(model, task, n=n)
    columns: dict[str, Any] = {}
    for symbol in task.vocab.symbols:
        route = found.get(symbol)
        traced = route if route and route.edges else None
        columns[f"route.{symbol}"] = traced and "; ".join(map(repr, traced.edges))
        columns[f"route_score.{symbol}"] = traced and traced.score
        columns[f"route_kind.{symbol}"] = route_kind(traced) if traced else "none"
    return columns


def route_kind(route: routes.Route) -> str:
    """The edges without their heads' numbers, as in `L0 at ANS → L1.q`; `weak` for a low score."""
    if route.score < EXPLAINS:
        return "weak"
    return " + ".join(sorted({re.sub(r"(L\d+)H\d+", r"\1", repr(edge)) for edge in route.edges}))


def _mechanism(
    model: Model, task: UniqueCount, head: str, group: Sequence[str], rule: rules.Finding, n: int
) -> str:
    """One of the post's four mechanisms, or `other`."""
    data, earlier = task.sample(n), [h for h in heads(model) if h not in heads(model, -1)]
    if len(group) == 1:
        present, absent = (
            data.containing(group),
            task.sample(n, symbols=[*set(task.vocab.symbols) - set(group)]),
        )
        to_own, to_bos = (
            attention.mass(attention.record(model, inputs, of=head), head, key, where.ANSWER)
            for inputs, key in ((present, group[0]), (absent, "BOS"))
        )
        if to_own >= ATTENDS:
            return "detector-else-BOS" if to_bos >= ATTENDS else "detector-else-symbols"
    elif rule.rule and rule.rule.choices[0][0] == "last" and rule.survives:
        return "last-position"
    shifts = []
    for symbol in group if earlier else ():
        originals, twins = patch.twins(task, data[: n // 4], symbol)
        patched = run(model, originals, patch.path(earlier, f"{head}.q", twins))
        shifts.append(patched.shift(run(model, originals)))
    return "query" if shifts and max(shifts) <= -CARRIES else "other"


def _shape(finding: rules.Finding, task: UniqueCount, own: Sequence[str]) -> str:
    if finding.rule in (None, force.uniform()) or finding.confines or not finding.survives:
        return "none"
    roles: dict[str | int, str] = {
        symbol: "own" if symbol in own else "s" for symbol in task.vocab.symbols
    }
    return _anonymous(finding.rule.expr, roles)


def _anonymous(rule: Expr, roles: Mapping[str | int, str]) -> str:
    """The rule with each symbol's role for its name, and any set of symbols as `some symbols`."""
    if isinstance(rule, Priority):
        return ", else ".join(_anonymous(choice, roles) for choice in rule.choices)
    if isinstance(rule, Keys) and (isinstance(rule.by, Rank) or rule.by == SIZES["symbol"]):
        return "an order of preference"
    if patterns.source(rule):
        return "a match"
    if picked := patterns.picked(rule):
        which, keys = picked
        if (names := places.listed(keys, TOKEN)) and len(names) == 1:
            return patterns.PICKS[which].format(roles.get(names[0], names[0]))
        if names or places.left_out(keys):
            return patterns.PICKS[which].format("some symbols")
    return patterns.words(rule)
