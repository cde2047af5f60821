"""Format version 1 had its own kinds for conditions, for rules and for programs."""

from typing import Any

from circuits.language import patterns, places
from circuits.language.attention import NATURAL, Given, Keys, Priority, Weighted
from circuits.language.expr import TRUE, AtKey, Const, Expr, Op
from circuits.language.functions import Name, Number, Rank
from circuits.language.gathers import Gather
from circuits.language.inputs import IS_ANSWERED, POSITION, SIZES, TOKEN, Marked
from circuits.language.program import Program
from circuits.language.tables import Lookup, Members
from circuits.language.tree import Builders
from circuits.language.variables import Attends, Variable


def _operation(op: str, args: tuple[Any, ...]) -> Expr:
    match op:
        case "token" | "position":
            return TOKEN if op == "token" else POSITION
        case "key":
            return AtKey(*args)
        case "number":
            return Number(*args)
        case "name":
            return Name(args[0], args[1].value)
        case "rank":
            return Rank(args[0], tuple(name.value for name in args[1:]))
        case "members":
            return Members(tuple(name.value for name in args[:-1:2]), args[1::2], args[-1].value)
    return Op(op, args)


def _pick(which: str, keys: Expr) -> Expr:
    return patterns.evenly(keys) if which == "evenly" else patterns.to(keys, which)


def _attends(head: str, keys: Keys, queries: Expr, weights: Expr | None) -> Attends:
    return Attends(head, keys if weights is None else Weighted(keys, weights), queries)


VERSION_1: Builders = {
    "anywhere": lambda: TRUE,
    "answer": lambda: IS_ANSWERED,
    "tokens": places.tokens,
    "symbols": places.symbols,
    "positions": places.positions,
    "side": lambda which, mark, among: {"before": places.before, "after": places.after}[which](
        mark, among
    ),
    "marked": Marked,
    "and": lambda left, right: left & right,
    "or": lambda left, right: left | right,
    "not": lambda inner: ~inner,
    "pick": _pick,
    "priority": lambda rules: Priority.of(rules),
    "offset": patterns.offset,
    "mirror": patterns.mirror,
    "same token": lambda: patterns.SAME_TOKEN,
    "after same token": lambda: patterns.AFTER_SAME_TOKEN,
    "unchanged": lambda: NATURAL,
    "given": lambda weights: Given(weights),
    "by size": lambda which, among, by: patterns.by_size(which, among, SIZES[by]),
    "preference": patterns.preference,
    "match": patterns.match_with_head,
    "program": lambda answer, otherwise, ahead, mlps: Program(answer, otherwise, ahead, mlps),
    "program.constant": Const,
    "program.operation": _operation,
    "program.table": Lookup,
    "program.keys": lambda where, order, by: Keys(where, order, by),
    "program.gather": Gather,
    "program.attention": _attends,
    "program.variable": lambda name, expr, sites, attention, route: Variable(
        name, expr, sites, attention, route
    ),
}
