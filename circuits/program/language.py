"""The functions with which a program is written by hand."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from circuits.program.syntax import (
    TRUE,
    Const,
    Expr,
    Gather,
    Keys,
    Lookup,
    Op,
    as_expr,
    as_value,
)
from circuits.program.variables import Attention, Variable, is_head


def pick(value: Expr, where: Expr = TRUE, order: str = "all", by: Expr | None = None) -> Expr:
    """`value` at the `first` or `last` key, or at the `smallest` or `largest` by a number.

    With the order `all`, it is the value on which the keys agree. Where there is none, a name is
    None, a number NaN, and a condition false.

    >>> from circuits.program import TOKEN, key
    >>> print(pick(TOKEN, key(TOKEN).ne("2"), "last"))
    last([tokens[j] for j in range(i + 1) if tokens[j] != '2'])
    """
    return Gather("pick", Keys(where, order, by), value)


def count(where: Expr = TRUE) -> Expr:
    """How many keys meet the condition.

    >>> print(count(program.key(program.TOKEN).eq("a")))
    tokens[:i + 1].count('a')
    """
    return Gather("count", Keys(where))


def seen(where: Expr) -> Expr:
    """Whether any key meets the condition.

    >>> print(seen(program.key(program.TOKEN).eq("a")))
    'a' in tokens[:i + 1]
    """
    return Gather("seen", Keys(where))


def commonest(value: Expr, where: Expr = TRUE) -> Expr:
    """The name that most keys hold; of several, the earliest.

    >>> print(commonest(program.TOKEN))
    commonest(tokens[:i + 1])
    """
    return Gather("commonest", Keys(where), value)


def rarest(value: Expr, where: Expr = TRUE) -> Expr:
    """Of the names that the keys hold, the one that fewest hold; of several, the earliest.

    >>> print(rarest(program.TOKEN))
    rarest(tokens[:i + 1])
    """
    return Gather("rarest", Keys(where), value)


def number(name: Expr) -> Expr:
    """The whole number that a name spells, or NaN, with which every comparison is false.

    >>> print(number(program.TOKEN) + 1)
    number(tokens[i]) + 1
    """
    return Op("number", (name,))


def rank(name: Expr, order: Sequence[str]) -> Expr:
    """A name's place in a list, from 0; or NaN.

    >>> print(rank(program.TOKEN, "ba"))
    rank(tokens[i], ['b', 'a'])
    """
    return Op("rank", (name, *map(Const, order)))


def name(value: Expr | int, prefix: str = "") -> Expr:
    """The name of a number, such as `7` or, with a prefix, `#7`.

    >>> print(name(program.POSITION, "#"))
    name(i, '#')
    """
    return Op("name", (as_expr(value), Const(prefix)))


def choose(condition: Expr, then: Any, otherwise: Any) -> Expr:
    """One of two values. A Python set or list stands for a set of outputs.

    >>> print(choose(program.TOKEN.eq("a"), {"b", "a"}, {"b"}))
    ['a', 'b'] if tokens[i] == 'a' else ['b']
    """
    return Op("if", (condition, as_expr(then), as_expr(otherwise)))


def members(conditions: Mapping[str, Expr], otherwise: Iterable[str] = ()) -> Expr:
    """The set of the outputs whose condition holds; if there is none, `otherwise`.

    >>> print(members({"a": program.POSITION > 2}))
    [each for each, holds in [('a', i > 2)] if holds]
    """
    pairs = [each for output in sorted(conditions) for each in (Const(output), conditions[output])]
    return Op("members", (*pairs, as_expr(list(otherwise))))


def table(inputs: Expr | Sequence[Expr], entries: Mapping[Any, Any], default: Any = None) -> Expr:
    """Look up one expression, or several by a tuple of their values.

    >>> print(table(program.POSITION % 2, {0: "even"}, "odd"))
    {0: 'even'}.get(i % 2, 'odd')
    """
    several = not isinstance(inputs, Expr)
    rows = [(*(given if several else [given]), result) for given, result in entries.items()]
    listed = (inputs,) if isinstance(inputs, Expr) else tuple(inputs)
    return Lookup(listed, tuple(tuple(map(as_value, row)) for row in rows), as_value(default))


def variable(
    name: str,
    expr: Expr,
    at: str | Sequence[str] = (),
    attends: Keys | Expr | None = None,
    queries: Expr = TRUE,
) -> Variable:
    """Name an expression, and claim that the model computes it `at` heads, an MLP or `embed`.

    From the `queries`, those heads are claimed to attend to `attends`: `Keys`, or a condition on
    them. By default that is a pick's own keys; for anything else no attention is claimed.

    >>> from circuits.program import POSITION, TOKEN, key
    >>> previous = variable("previous", pick(TOKEN, key(POSITION).eq(POSITION - 1)), at="L0H0")
    >>> print(previous.attention[0])
    L0H0 attends to each j where j == i - 1
    """
    sites = (at,) if isinstance(at, str) else tuple(at)
    if attends is not None and not isinstance(attends, Keys):
        attends = Keys(attends)
    if attends is None and isinstance(expr, Gather) and expr.how == "pick":
        attends = expr.keys
    sites = Variable(name, expr, sites).sites
    heads = [each for each in sites if is_head(each)]
    attention = [Attention(head, attends, queries) for head in heads] if attends else []
    return Variable(name, expr, sites, tuple(attention))
