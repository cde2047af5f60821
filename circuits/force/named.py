"""The named rules. Each builds an expression; `circuits.language.patterns` says which."""

from circuits.data.convert import Array, as_integer, as_tensor
from circuits.errors import CircuitsError
from circuits.force.rule import Rule, as_rule
from circuits.language import patterns
from circuits.language.attention import NATURAL, Given, Keys, Priority, Within
from circuits.language.expr import Expr
from circuits.language.inputs import SIZES
from circuits.language.tree import Constant
from circuits.model.sites import Site, parse_head
from circuits.where import At, as_where, symbol


def _condition(keys: At) -> Expr:
    """On the key's position, or on the query and the key together."""
    return keys if isinstance(keys, Expr) and keys.reads_key else as_where(keys).expr


def to(keys: At) -> Rule:
    """A token, a position or any condition. Several matches share the attention evenly.

    >>> force.to(["a", "b"])
    <a or b>
    """
    return Rule.of(patterns.to(_condition(keys)))


def uniform(keys: At = None) -> Rule:
    """Evenly over every visible position, or over those that meet a condition.

    >>> force.uniform(where.symbol())
    <symbols, evenly>
    """
    return Rule.of(patterns.evenly(_condition(keys)))


def first(keys: At) -> Rule:
    """The earliest visible position that meets a condition.

    >>> force.first("a")
    <the first of a>
    """
    return Rule.of(patterns.to(_condition(keys), "first"))


def last(keys: At) -> Rule:
    """The latest visible position that meets a condition, the query's own included.

    >>> force.last(where.symbol(but="b"))
    <the last of symbols other than b>
    """
    return Rule.of(patterns.to(_condition(keys), "last"))


def offset(back: int) -> Rule:
    """The position that many before the query.

    >>> force.offset(3), force.offset(1) == force.PREVIOUS
    (<the position 3 back>, True)
    """
    if (steps := as_integer(back)) is None:
        raise CircuitsError(f"An offset is a whole number, not {back!r}.")
    return Rule.of(patterns.offset(steps))


def mirror(mark: At) -> Rule:
    """From k positions after the first `mark`, the symbol k + 1 before it: reading backwards.

    >>> force.mirror("SEP")
    <the next symbol in reverse order, counting back from SEP>
    """
    return Rule.of(patterns.mirror(as_where(mark).expr))


def priority(*choices: Rule | At) -> Rule:
    """The first choice that is present.

    >>> force.priority("b", "BOS")
    <b, else BOS>
    """
    if not choices:
        raise CircuitsError("A priority list needs at least one choice.")
    return Rule.of(Priority.of([as_rule(choice).expr for choice in choices]))


def given(pattern: Array) -> Rule:
    """A [query, key] pattern for every input, or [n, query, key] with one for each.

    >>> force.given([[1.0, 0.0], [0.5, 0.5]])
    <a given pattern>
    """
    weights = as_tensor(pattern, "A pattern")
    if weights.ndim not in (2, 3) or weights.shape[-1] != weights.shape[-2]:
        raise CircuitsError(f"A pattern is [pos, pos] or [n, pos, pos], not {list(weights.shape)}.")
    return Rule.of(Given(Constant(weights)))


def within(keys: Rule | At) -> Rule:
    """The head's own attention, confined to some keys and renormalised.

    >>> force.within(where.before("SEP"))
    <its own attention, within positions before SEP>
    """
    if not isinstance(chosen := as_rule(keys).expr, Keys):
        raise CircuitsError(f"Attention is confined to some keys, and '{keys}' gives weights.")
    return Rule.of(Within(chosen))


def _by_size(which: str, among: At, by: str) -> Rule:
    if by not in SIZES:
        raise CircuitsError(f"Tokens are ordered by 'number' or by 'symbol', not {by!r}.")
    keys = symbol() if among is None else as_where(among)
    return Rule.of(patterns.by_size(which, keys.expr, SIZES[by]))


def largest(among: At = None, by: str = "number") -> Rule:
    """Every copy of the largest visible symbol: by its `number`, or as a `symbol` alphabetically.

    >>> force.largest()
    <the largest number>
    """
    return _by_size("largest", among, by)


def smallest(among: At = None, by: str = "number") -> Rule:
    """Like `largest`.

    >>> force.smallest(where.before("SEP"))
    <the smallest number among positions before SEP>
    """
    return _by_size("smallest", among, by)


def next_larger(among: At = None, by: str = "number") -> Rule:
    """The smallest visible symbol that is larger than the query's.

    >>> force.next_larger()
    <the next larger number>
    """
    return _by_size("next larger", among, by)


def next_smaller(among: At = None, by: str = "number") -> Rule:
    """The largest visible symbol that is smaller than the query's.

    >>> force.next_smaller(by="symbol")
    <the next smaller symbol in alphabetical order>
    """
    return _by_size("next smaller", among, by)


def preference(*names: str) -> Rule:
    """Like `priority` over tokens, but as quick for a long list as for a short one.

    >>> force.preference("c", "a", "b")
    <the token that it most prefers, in the order c > a > b>
    """
    if not names:
        raise CircuitsError("An order of preference needs at least one token.")
    return Rule.of(patterns.preference(names))


def match(head: str, fetches: Rule, side: str = "key", at: At = None) -> Rule:
    """Keys where the token that an earlier `head` fetched is the query's own token.

    `fetches` is that head's rule, and `at` the queries for which it holds. With `side="query"`,
    it is the keys that hold the token which was fetched to the query.

    >>> force.match("L0H0", force.PREVIOUS)
    <the position after a copy of its token, as fetched by L0H0 (induction)>
    """
    if side not in ("key", "query"):
        raise CircuitsError(f"The fetched token is at the 'key' or the 'query', not {side!r}.")
    name, queries = str(Site(*parse_head(head))), as_where(at).expr
    return Rule.of(patterns.match_with_head(name, as_rule(fetches).expr, side, queries))


SELF = offset(0)
"""The query's own position."""
PREVIOUS = offset(1)
"""The position before the query."""
SAME_TOKEN = Rule.of(patterns.SAME_TOKEN)
"""Every visible copy of the query's token, itself included."""
AFTER_SAME_TOKEN = Rule.of(patterns.AFTER_SAME_TOKEN)
"""What follows earlier copies of the query's token: induction."""
UNCHANGED = Rule.of(NATURAL)
"""What the head attends to anyway."""
