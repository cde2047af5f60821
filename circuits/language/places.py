"""Named conditions on positions: the expression that each is, and the words for one."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import or_

from circuits.language.expr import (
    TRUE,
    AtKey,
    Expr,
    all_of,
    conjuncts,
    is_op,
    key,
    membership,
    operands,
)
from circuits.language.functions import choose
from circuits.language.gathers import EARLIER, UP_TO, seen
from circuits.language.inputs import (
    FROM_END,
    IS_ANSWERED,
    IS_SYMBOL,
    POSITION,
    TOKEN,
    TOKEN_ID,
    Marked,
    OwnCondition,
)
from circuits.language.printer import Printer
from circuits.language.values import TRUTH

_LISTED = TOKEN, TOKEN_ID, POSITION, FROM_END


def tokens(names: Sequence[str | int]) -> Expr:
    texts = [name for name in names if isinstance(name, str)]
    return _any_of({TOKEN: texts, TOKEN_ID: [name for name in names if isinstance(name, int)]})


def positions(indices: Sequence[int]) -> Expr:
    forwards = [index for index in indices if index >= 0]
    return _any_of({POSITION: forwards, FROM_END: [index for index in indices if index < 0]})


def symbols(but: Sequence[str] = ()) -> Expr:
    return IS_SYMBOL & ~TOKEN.among(*but) if but else IS_SYMBOL


def before(mark: Expr, among: Expr = TRUE) -> Expr:
    return _limited(among, ~seen(key(mark) & UP_TO))


def after(mark: Expr, among: Expr = TRUE) -> Expr:
    return _limited(among, seen(key(mark) & EARLIER))


def _limited(among: Expr, side: Expr) -> Expr:
    """Not `&`, which would let `among` decide how the positions pair up with a reference's."""
    return side if among == TRUE else choose(side, among, False)


def _any_of(listed: dict[Expr, Sequence[str | int]]) -> Expr:
    return reduce(or_, [fact.among(*values) for fact, values in listed.items() if values])


def listed(condition: Expr, *facts: Expr) -> list[str | int] | None:
    """If it only lists values of these facts, those values."""
    members = [membership(test) for test in operands("or", condition)]
    if all(member and member[0] in facts for member in members):
        return [value for member in members if member for value in member[1]]
    return None


def names_tokens(condition: Expr) -> bool:
    return bool(listed(condition, TOKEN, TOKEN_ID))


def left_out(condition: Expr) -> list[str | int] | None:
    """If it picks the symbols, perhaps but for some, those that it leaves out."""
    first, *rest = conjuncts(condition) or [TRUE]
    if first != IS_SYMBOL or len(rest) > 1:
        return None
    return listed(~rest[0], TOKEN) if rest else []


def words(condition: Expr) -> str:
    """Such as `symbols before SEP`. What has no name is given in Python."""
    if condition in (TRUE, IS_ANSWERED):
        return "every position" if condition == TRUE else "the answer position"
    if names := listed(condition, TOKEN, TOKEN_ID):
        return " or ".join(f"token {n}" if isinstance(n, int) else str(n) for n in names)
    if (indices := listed(condition, POSITION, FROM_END)) and not _before_the_start(condition):
        return "position " + ", ".join(map(str, indices))
    if (but := left_out(condition)) is not None:
        return f"symbols other than {', '.join(map(str, but))}" if but else "symbols"
    if side := _side(condition):
        return side
    if is_op(condition, "and"):
        tests = conjuncts(condition)
        split = -2 if left_out(all_of(*tests[-2:])) else -1  # `symbols other than` is one phrase.
        return f"({_bracketed(all_of(*tests[:split]))} and {_bracketed(all_of(*tests[split:]))})"
    if is_op(condition, "or"):
        return f"({' or '.join(map(words, condition.parts))})"
    if is_op(condition, "not") or listed(~condition, *_LISTED) or _side(~condition):
        inner = words(~condition)
        return f"anything but ({inner})" if is_op(~condition, "if") else f"anything but {inner}"
    if isinstance(condition, Marked | OwnCondition):
        return str(condition)
    return f"positions p where {Printer().moved('p', 'j').text(condition)}"


def _before_the_start(condition: Expr) -> bool:
    """In words, a negative position counts from the end, and `POSITION` never does."""
    tests = operands("or", condition)
    return any(float(index) < 0 for test in tests for index in listed(test, POSITION) or ())


def _bracketed(condition: Expr) -> str:
    several = len(listed(condition, TOKEN, TOKEN_ID) or ()) > 1
    return f"({words(condition)})" if several else words(condition)


def _side(condition: Expr) -> str | None:
    among = condition.parts[1] if is_op(condition, "if") else TRUE
    marks = [part.expr for part in condition.below() if isinstance(part, AtKey)]
    for mark, side in product(marks, (before, after)):
        if mark.type == TRUTH and condition == side(mark, among):
            return f"{'positions' if among == TRUE else words(among)} {side.__name__} {words(mark)}"
    return None
