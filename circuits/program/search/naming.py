"""Make variables of the candidates that an expression uses, and name each by what it is."""

from dataclasses import replace
from itertools import count

from circuits.language.edge import EMBED
from circuits.language.expr import AtKey, Const, Expr, Op, conjuncts, is_op, key
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.listing import is_reserved
from circuits.language.program import Program
from circuits.language.tree import rewrite, with_children
from circuits.language.variables import Variable
from circuits.program.search.pool import Pool


def with_variables(program: Program, pool: Pool) -> Program:
    """The program with a variable for each candidate in it, placed at the heads that offered it."""
    made: dict[Expr, Expr] = {}
    taken = {variable.name for variable in program.variables}

    def visit(expr: Expr, in_keys: bool) -> Expr:
        """The expression with its largest candidates named: a difference, and not its counts."""
        if isinstance(expr, Variable) or expr == TOKEN or (expr == POSITION and in_keys):
            return expr
        if expr not in pool:
            return rebuilt(expr, in_keys)
        if expr not in made:
            inner = rebuilt(expr, True, top=True)
            gathers = any(isinstance(node, Gather) for node in expr.below())
            sites = tuple(sorted(pool[expr].attention)) if gathers else (EMBED,)
            taken.add(name := _free(_stem(inner), taken))
            made[expr] = Variable(name, inner, sites)
        return made[expr]

    def rebuilt(expr: Expr, in_keys: bool, top: bool = False) -> Expr:
        if isinstance(expr, Gather):
            by, value = (None if e is None else visit(e, True) for e in (expr.keys.by, expr.value))
            keys = replace(expr.keys, where=visit(expr.keys.where, True), by=by)
            return Gather(expr.how, keys, value)
        if isinstance(expr, Op) and top:  # A difference, a remainder, or a guard and its pick.
            guard = expr.args[:1] if expr.op == "if" else ()
            return Op(expr.op, (*guard, *(rebuilt(e, True) for e in expr.args[len(guard) :])))
        return with_children(expr, lambda part: visit(part, in_keys))

    return replace(program, answer=visit(program.answer, False))


def bare(expr: Expr) -> Expr:
    """The expression with each variable replaced by its definition."""
    return rewrite(expr, lambda _, new: new.expr if isinstance(new, Variable) else new)


def unguarded(expr: Expr) -> Expr:
    return expr.args[1] if isinstance(expr, Op) and expr.op == "if" else expr


def counted(variable: Variable) -> list[Expr]:
    """The conditions that a variable asks of its keys and that are made from other variables."""
    if not isinstance(gather := variable.expr, Gather):
        return []
    tests = [test for test in conjuncts(gather.keys.where) if isinstance(test, AtKey)]
    asked = [test.parts[0] for test in tests]
    return [
        e for e in asked if isinstance(e, Op) and any(isinstance(v, Variable) for v in e.below())
    ]


def unused(stem: str, program: Program) -> str:
    return _free(stem, {variable.name for variable in program.variables})


def _free(stem: str, taken: set[str]) -> str:
    names = (stem if n == 1 else f"{stem}_{n}" for n in count(1))
    return next(name for name in names if name not in taken and not is_reserved(name))


def _stem(expr: Expr) -> str:
    expr = unguarded(expr)
    if is_op(expr, "%"):
        return "parity" if expr.parts[1] == Const(2) else "remainder"
    if not isinstance(expr, Gather):
        return "balance" if is_op(expr, "-") else "position"
    tests = [test for test in conjuncts(expr.keys.where) if isinstance(test, Op) and test.args[1:]]
    relations = {t.op for t in tests if t.args[0] != key(POSITION) and _varies(t.args[1])}
    if expr.how != "pick":
        stems = {"commonest": "most_frequent", "rarest": "least_frequent"}
        prefixes = {"==": "same_", ">": "larger_", "<": "smaller_"}
        prefix = next((word for op, word in prefixes.items() if op in relations), "")
        return stems.get(expr.how, prefix + expr.how)
    if expr.keys.by is not None:
        if steps := relations & {"<", ">"}:
            return "next_larger" if ">" in steps else "next_smaller"
        return {"smallest": "minimum", "largest": "maximum"}[expr.keys.order]
    if "==" in relations:
        return "matching" if expr.value == TOKEN else "beside_match"
    for test in (t for t in tests if t.op == "==" and t.args[0] == key(POSITION)):
        place = test.args[1]
        if isinstance(place, Const):
            return f"token_{place.value}"
        if place.parts[:1] == (POSITION,) and isinstance(back := place.parts[1], Const):
            return "previous" if back.value == 1 else f"back_{back.value}"
        return "aligned"
    return {"first": "earliest", "last": "latest", "all": "marked"}[expr.keys.order]


def _varies(expr: Expr) -> bool:
    return not isinstance(expr, Const)
