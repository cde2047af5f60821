"""Name the parts of a line that would be slow or hard to read if they were printed in place."""

from dataclasses import replace
from functools import cache
from itertools import count

from circuits.language import loops
from circuits.language.expr import Expr, Op, branches, is_op
from circuits.language.gathers import Gather
from circuits.language.inputs import TOKEN
from circuits.language.tree import with_children
from circuits.language.values import TRUTH
from circuits.language.variables import Variable


def with_steps(answer: Expr) -> Expr:
    """An equal expression with more variables, called `step_1` and so on.

    A loop within a gather gets one, which can be cached. So does a chain of choices that gives a
    truth, which can then have an `if` line for each.
    """
    taken = {expr.name for expr in answer.below() if isinstance(expr, Variable)}
    names = (name for n in count(1) if (name := f"step_{n}") not in taken)

    @cache
    def step(expr: Expr) -> Expr:
        body = line(expr)
        return Variable(next(names), body)

    def line(expr: Expr) -> Expr:
        if is_op(expr, "if"):
            condition, then, otherwise = expr.parts
            return Op("if", (part(condition, False), line(then), line(otherwise)))
        return within(expr, False)

    def part(expr: Expr, gathered: bool) -> Expr:
        is_chain = expr.type == TRUTH and len(list(branches(expr))) > 2 and not expr.reads_key
        is_slow = gathered and is_loop(expr) and not _searches_tokens(expr)
        return step(expr) if is_chain or is_slow else within(expr, gathered)

    @cache
    def within(expr: Expr, gathered: bool) -> Expr:
        if isinstance(expr, Variable):
            return replace(expr, expr=line(expr.expr), where=part(expr.where, False))
        return with_children(expr, lambda child: part(child, gathered or isinstance(expr, Gather)))

    return line(answer)


def is_loop(expr: Expr) -> bool:
    return isinstance(expr, Gather) and loops.is_loop(expr.how, expr.keys, expr.value)


def _searches_tokens(expr: Expr) -> bool:
    """Whether it prints as `x in tokens` or `tokens.count(x)`, which are short and quick."""
    if not isinstance(expr, Gather) or expr.value is not None:
        return False
    return loops.equal_to(expr.keys.where, TOKEN) is not None
