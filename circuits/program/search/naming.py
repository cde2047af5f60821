"""Name each variable by what it is."""

import re
from dataclasses import replace
from itertools import count

from circuits.language.expr import AtKey, Const, Expr, Op, conjuncts, is_op, key
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.listing import is_reserved
from circuits.language.loops import equal_to
from circuits.language.program import Program
from circuits.language.tables import Lookup
from circuits.language.tree import Node, rewrite
from circuits.language.values import NUMBER, TRUTH
from circuits.language.variables import Variable
from circuits.program.lines import gathers, steps

_LONGEST = 28  # characters
_TESTS = {"==": "is", "in": "is", "!=": "is_not", "<": "under", ">": "over"}


def named(program: Program) -> Program:
    taken: set[str] = set()
    names: dict[str, str] = {}
    sums = [step.parts[0] for step in program.answer.below() if is_op(step, "%")]
    terms = [term for step in sums if is_op(step, "+") for term in step.parts]
    carries = {term.name for term in terms if isinstance(term, Variable) and term.type == TRUTH}

    def renamed(_: Node, new: Node) -> Node:
        if not isinstance(new, Variable):
            return new
        if new.name not in names:
            stem = "carry" if new.name in carries else stem_of(new.expr)[-_LONGEST:]
            stem = new.name if new.name.startswith("group_") else stem.lstrip("_0123456789")
            numbered = (stem if n == 1 else f"{stem}_{n}" for n in count(1))
            names[new.name] = next(n for n in numbered if n not in taken and not is_reserved(n))
            taken.add(names[new.name])
        return replace(new, name=names[new.name])

    return rewrite(program, renamed)


def stem_of(expr: Expr) -> str:
    if isinstance(expr, Variable):
        return expr.name
    if isinstance(expr, Gather):
        return _picked(expr) if expr.how == "pick" else _counted(expr)
    if expr == POSITION:
        return "position"
    if is_op(expr, "%"):
        return f"{stem_of(expr.parts[0]).removeprefix('pair_')}_mod_{expr.parts[1]}"
    if is_op(expr, "+"):
        return "pair_sum"
    if is_op(expr, "-"):
        return "difference"
    if isinstance(expr, Op) and expr.op in _TESTS and isinstance(expr.args[0], Gather | Variable):
        values = [_spelt(arg) if isinstance(arg, Const) else "" for arg in expr.args[1:]]
        if all(values) and len(values) <= 2:
            return f"{stem_of(expr.args[0])}_{_TESTS[expr.op]}_{'_or_'.join(values)}"
    if expr.type == TRUTH:
        words = {"==": "equal", "!=": "unequal", "<": "is_less", ">": "is_more"}
        return words.get(expr.op, "condition") if isinstance(expr, Op) else "condition"
    compared = [step for step in steps(expr) if is_op(step, "<", ">", "<=", ">=")]
    if compared and expr.type != NUMBER and not any(is_op(step, "%") for step in steps(expr)):
        signed = len(compared) > 1 and all(step.parts[1] == Const(0) for step in compared)
        return "sign" if signed else "comparison"
    return "looked_up" if isinstance(expr, Lookup) else "result"


def _spelt(constant: Const) -> str:
    """As much of it as can be part of a Python name."""
    text = re.sub("^-(?=[0-9])", "minus ", str(constant.value).lower())
    return "_".join(re.findall("[a-z0-9]+", text))[:12]


def _counted(gather: Gather) -> str:
    if gather.how in ("commonest", "rarest"):
        return "most_frequent" if gather.how == "commonest" else "least_frequent"
    if gather.how == "total":
        if is_op(gather.keys.where, "or"):
            return "pair_sum"
        return "balance" if isinstance(gather.value, Lookup) else "running_sum"
    if isinstance(token := equal_to(gather.keys.where, TOKEN), Const) and _spelt(token):
        return f"{gather.how}_{_spelt(token)}"
    if isinstance(test := gather.keys.where, AtKey):
        return f"{'any' if gather.how == 'seen' else 'count'}_{stem_of(test.expr)}"
    if "==" in _relations(gather) and (place := _place(gather)):
        return f"equals_{place}"
    prefixes = {"==": "same_", ">": "larger_", "<": "smaller_"}
    return (
        next((word for op, word in prefixes.items() if op in _relations(gather)), "") + gather.how
    )


def _picked(gather: Gather) -> str:
    assert gather.value is not None
    stem = _key(gather)
    if gather.value == POSITION:
        return f"{stem}_position"
    if gather.value == TOKEN:
        return stem
    carried = stem_of(gather.value)
    return f"{carried}_at_{stem[6:]}" if stem.startswith("token_") else f"{stem}_{carried}"


def _key(gather: Gather) -> str:
    relations, order = _relations(gather), gather.keys.order
    if gather.keys.by is not None:
        if relations & {"<", ">"}:
            return "next_larger" if ">" in relations else "next_smaller"
        return "minimum" if order == "smallest" else "maximum"
    if place := _place(gather):
        return place
    if "==" in relations:
        same = AtKey(TOKEN).eq(TOKEN) in conjuncts(gather.keys.where)
        return "same_token" if same else "matching"
    return {"first": "earliest", "last": "latest", "all": "marked"}[order]


def _place(gather: Gather) -> str:
    """If it takes the key at one position, a word for that."""
    for place in (equal_to(test, POSITION) for test in conjuncts(gather.keys.where)):
        if isinstance(place, Const):
            return f"token_{place.value}"
        if place is not None and set(place.below()) & {TOKEN} | set(gathers(place)):
            return "indexed"
        if place is not None and is_op(place, "-") and isinstance(back := place.parts[1], Const):
            return "previous" if back.value == 1 else f"back_{back.value}"
        if place is not None and is_op(place, "-") and isinstance(place.parts[0], Const):
            return "mirror"
        if place is not None:
            return "own" if place == POSITION else "indexed"
    return ""


def _relations(gather: Gather) -> set[str]:
    """How something at the key, other than its position, is compared with the query."""
    tests = [t for t in conjuncts(gather.keys.where) if isinstance(t, Op) and len(t.args) == 2]
    return {t.op for t in tests if t.args[0] != key(POSITION) and not isinstance(t.args[1], Const)}
