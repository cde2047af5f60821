"""The rule language: where each query attends, as a function of the tokens."""

from circuits.data.convert import Array, as_integer, as_tensor
from circuits.errors import CircuitsError
from circuits.force.nodes import (
    AfterSameToken,
    AttentionBatch,
    Given,
    Mirror,
    Offset,
    Pick,
    Priority,
    Rule,
    SameToken,
    Unchanged,
    as_rule,
)
from circuits.language.tree import Constant
from circuits.where import At, as_where

Scene = AttentionBatch  # its released name


def to(keys: At) -> Rule:
    """A token, a position or any condition. Several matches share the attention evenly.

    >>> force.to(["a", "b"])
    <a or b>
    """
    return Pick("all", as_where(keys))


def uniform(keys: At = None) -> Rule:
    """Evenly over every visible position, or over those that meet a condition.

    >>> force.uniform(where.symbol())
    <symbols, evenly>
    """
    return Pick("evenly", as_where(keys))


def first(keys: At) -> Rule:
    """The earliest visible position that meets a condition.

    >>> force.first("a")
    <the first of a>
    """
    return Pick("first", as_where(keys))


def last(keys: At) -> Rule:
    """The latest visible position that meets a condition, the query's own included.

    >>> force.last(where.symbol(but="b"))
    <the last of symbols other than b>
    """
    return Pick("last", as_where(keys))


def offset(back: int) -> Rule:
    """The position that many before the query.

    >>> force.offset(3), force.offset(1) == force.PREVIOUS
    (<the position 3 back>, True)
    """
    if (steps := as_integer(back)) is None:
        raise CircuitsError(f"An offset is a whole number, not {back!r}.")
    return Offset(steps)


def mirror(mark: At) -> Rule:
    """From k positions after the first `mark`, the symbol k + 1 before it: reading backwards.

    >>> force.mirror("SEP")
    <the next symbol in reverse order, counting back from SEP>
    """
    return Mirror(as_where(mark))


def priority(*choices: Rule | At) -> Rule:
    """The first choice that is present.

    >>> force.priority("b", "BOS")
    <b, else BOS>
    """
    if not choices:
        raise CircuitsError("A priority list needs at least one choice.")
    return Priority.of([as_rule(choice) for choice in choices])


def given(pattern: Array) -> Rule:
    """A [query, key] pattern for every input, or [n, query, key] with one for each.

    >>> force.given([[1.0, 0.0], [0.5, 0.5]])
    <a given pattern>
    """
    weights = as_tensor(pattern, "A pattern")
    if weights.ndim not in (2, 3) or weights.shape[-1] != weights.shape[-2]:
        raise CircuitsError(f"A pattern is [pos, pos] or [n, pos, pos], not {list(weights.shape)}.")
    return Given(Constant(weights))


SELF: Rule = Offset(0)
"""The query's own position."""
PREVIOUS: Rule = Offset(1)
"""The position before the query."""
SAME_TOKEN: Rule = SameToken()  # type: ignore[call-arg]
"""Every visible copy of the query's token, itself included."""
AFTER_SAME_TOKEN: Rule = AfterSameToken()  # type: ignore[call-arg]
"""What follows earlier copies of the query's token: induction."""
UNCHANGED: Rule = Unchanged()  # type: ignore[call-arg]
"""What the head attends to anyway."""
