"""Named patterns of attention: the expression that each is, and the words for one.

A pattern is recognised by building it again from its own parts, so the words cannot be another's.
"""

from collections.abc import Sequence
from itertools import product

from circuits.language import places
from circuits.language.attention import EVENLY, NATURAL, Attention, Keys, Priority, Weighted, Within
from circuits.language.expr import TRUE, AtKey, Const, Expr, is_op, key, plus
from circuits.language.functions import Rank
from circuits.language.gathers import UP_TO, Gather, Heaviest, pick
from circuits.language.inputs import IS_SYMBOL, POSITION, SIZES, TOKEN
from circuits.language.interpreter import reads_only_key
from circuits.language.tree import with_children
from circuits.language.values import NAME, TRUTH
from circuits.language.variables import Variable
from circuits.table import listing

BY_SIZE = ("largest", "smallest", "next larger", "next smaller")
INDEXED = ", for a query at i"
PICKS = {"all": "{}", "evenly": "{}, evenly", "first": "the first of {}", "last": "the last of {}"}


def to(condition: Expr, order: str = "all") -> Keys:
    return Keys(condition if condition.reads_key else _at_key(condition), order)


def evenly(condition: Expr = TRUE) -> Attention:
    return Weighted(to(condition), EVENLY)


def offset(back: int) -> Keys:
    return Keys(key(POSITION).eq(plus(POSITION, -back)))


def mirror(mark: Expr) -> Keys:
    centre = pick(POSITION, key(mark) & UP_TO, "first")
    return Keys(key(POSITION).eq(2 * centre - POSITION - 1) & key(IS_SYMBOL))


def by_size(which: str, among: Expr, size: Expr) -> Keys:
    step = {"next larger": key(size) > size, "next smaller": key(size) < size}.get(which, TRUE)
    order = "largest" if which in ("largest", "next smaller") else "smallest"
    return Keys(_at_key(among) & step, order, size, ties=True)


def preference(names: Sequence[str]) -> Keys:
    return Keys(TRUE, "smallest", Rank(TOKEN, tuple(names)), ties=True)


def fetched(attention: Attention) -> Expr:
    """The token that a head brings to each position, if it attends like this."""
    if attention == (previous := offset(1)):
        return Gather("pick", previous, TOKEN)
    return Heaviest(attention)


def match(brought: Expr, side: str) -> Keys:
    """Where what was `brought` to the key, or to the query, is the other's token."""
    return Keys(key(brought).eq(TOKEN) if side == "key" else key(TOKEN).eq(brought))


def match_with_head(head: str, fetches: Attention, side: str, at: Expr) -> Keys:
    return match(Variable("fetched", fetched(fetches), (head,), where=at), side)


def _at_key(condition: Expr) -> Expr:
    return TRUE if condition == TRUE else key(condition)


PREVIOUS_TOKEN = fetched(offset(1))
SAME_TOKEN = match(TOKEN, "key")
INDUCTION = match(PREVIOUS_TOKEN, "key")
AFTER_SAME_TOKEN = Keys(INDUCTION.where & UP_TO)
_FIXED = {
    SAME_TOKEN: "copies of its own token",
    INDUCTION: "what follows copies of its token",
    AFTER_SAME_TOKEN: "what follows earlier copies of its token",
    offset(0): "itself",
    offset(1): "the previous position",
    offset(-1): "the next position",
}


def picked(attention: Expr) -> tuple[str, Expr] | None:
    """If it takes `all`, the `first` or the `last` of some keys, or them `evenly`: which, and the
    condition that those keys meet.
    """
    if isinstance(attention, Weighted) and attention.by == EVENLY:
        inner = picked(attention.keys)
        return ("evenly", inner[1]) if inner and inner[0] == "all" else None
    if not isinstance(attention, Keys) or attention.by is not None:
        return None
    if attention.where != TRUE and not reads_only_key(attention.where):
        return None
    return attention.order, _as_at_query(attention.where)


def _as_at_query(test: Expr) -> Expr:
    if isinstance(test, AtKey):
        return test.expr
    return with_children(test, _as_at_query) if test.reads_key else test


def source(attention: Expr) -> tuple[Variable, str] | None:
    """If it matches the token with a variable of one head: that, and at which side it is read."""
    variables = [part for part in attention.below() if isinstance(part, Variable) and part.sites]
    for variable, side in product(variables, ("key", "query")):
        if variable.type == NAME and attention == match(variable, side):
            return variable, side
    return None


def is_induction(attention: Expr) -> bool:
    """Whether it looks for its own token in what an earlier head fetched from just before."""
    matched = source(attention)
    return matched is not None and (matched[0].expr, matched[1]) == (PREVIOUS_TOKEN, "key")


def words(attention: Expr) -> str:
    """Such as `b, else BOS`. What has no name is given in Python."""
    if isinstance(attention, Priority):
        return ", else ".join(map(words, attention.choices))
    if choice := picked(attention):
        return PICKS[choice[0]].format(places.words(choice[1]))
    if isinstance(attention, Within) and not (attention.more or attention.by):
        return f"{NATURAL}, within {limits(attention.keys)}"
    if isinstance(attention, Keys):
        return _FIXED.get(attention) or _named(attention) or f"{attention}{INDEXED}"
    return str(attention)


def limits(keys: Keys) -> str:
    """Keys that pass one of several tests, as in `BOS and positions i - 9 and i - 4`."""
    if keys.order != "all" or not is_op(keys.where, "or"):
        return words(keys)
    indices, others = [], []
    for test in keys.where.parts:
        if is_op(test, "==") and test.parts[0] == key(POSITION) and not test.parts[1].reads_key:
            indices.append(test.parts[1])
        else:
            others.append(words(Keys(test)))
    if indices:
        suffix = "" if all(isinstance(index, Const) for index in indices) else INDEXED
        noun = "positions" if len(indices) > 1 else "position"
        others.append(f"{noun} {listing([*map(_index, indices)])}{suffix}")
    return listing(others)


def _index(index: Expr) -> str:
    """Its Python, with `position(SEP)` for where a token stands."""
    text = str(index)
    for name in (name for part in index.below() for name in part._names):
        text = text.replace(str(pick(POSITION, key(TOKEN).eq(name))), f"position({name})")
    return text


def _named(keys: Keys) -> str | None:
    if matched := source(keys):
        variable, side = matched
        head = ", ".join(variable.sites)
        if side == "query":
            return f"copies of the token that {head} fetched to it"
        if is_induction(keys):
            return f"the position after a copy of its token, as fetched by {head} (induction)"
        return f"positions to which {head} fetched its own token"
    if isinstance(keys.by, Rank) and keys == preference(names := [*map(str, keys.by.order)]):
        return f"the token that it most prefers, in the order {' > '.join(names)}"

    parts = [part for part in keys.below() if not part.reads_key]
    conditions = [TRUE, *(part for part in parts if part.type == TRUTH)]
    for steps in (part.value for part in parts if isinstance(part, Const)):
        if isinstance(steps, int) and keys in (offset(steps), offset(-steps)):
            return f"the position {steps} {'back' if keys == offset(steps) else 'ahead'}"
    for mark in (condition for condition in conditions if keys == mirror(condition)):
        return f"the next symbol in reverse order, counting back from {places.words(mark)}"
    for (by, size), which, among in product(SIZES.items(), BY_SIZE, conditions):
        if keys.by == size and keys == by_size(which, among, size):
            order = "" if by == "number" else " in alphabetical order"
            limit = "" if among == IS_SYMBOL else f" among {places.words(among)}"
            return f"the {which} {by}{order}{limit}"
    return None
