"""The Python for one step of attention: a loop over the keys, or an index where that will do."""

import textwrap
from typing import Any

from circuits.language.attention import Keys
from circuits.language.expr import TRUE, Const, Expr, is_op, key, plus
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.printer import Binding, Code, Printer, helper
from circuits.language.values import NAME, NUMBER

_POINTWISE = "constant", "operator", "number", "rank", "name", "table"  # kinds
_FUNCTIONS = {
    "count": "sum",
    "seen": "any",
    "total": "sum",
    "all": helper("""
def only(values, default=None):
    return values[0] if len(set(values)) == 1 else default
"""),
    "first": helper("""
def first(values, default=None):
    return values[0] if values else default
"""),
    "last": helper("""
def last(values, default=None):
    return values[-1] if values else default
"""),
    "smallest": helper("""
def smallest(pairs, default=None):
    sized = [pair for pair in pairs if not isnan(pair[0])]
    return min(sized, key=lambda pair: pair[0])[1] if sized else default
"""),
    "largest": helper("""
def largest(pairs, default=None):
    sized = [pair for pair in pairs if not isnan(pair[0])]
    return max(sized, key=lambda pair: pair[0])[1] if sized else default
"""),
    "commonest": helper("""
def commonest(values):
    return max(dict.fromkeys(values), key=values.count, default=None)
"""),
    "rarest": helper("""
def rarest(values):
    return min(dict.fromkeys(values), key=values.count, default=None)
"""),
    "average": helper("""
def average_of(values):
    return sum(values) / len(values) if values else nan
"""),
}


def python(how: str, keys: Keys, value: Expr | None, printer: Printer, wrapped: bool) -> Code:
    """With `wrapped`, each clause of a loop gets a line."""
    at, index = printer.at, "k" if printer.at == "j" else "j"
    inside, at_key, visible = printer.moved(at, index), printer.moved(index, index), seen(printer)
    if value is None and (wanted := equal_to(keys.where, TOKEN)) is not None:
        text = inside.text(wanted, Binding.SUM)
        if how == "count":
            return f"{visible}.count({text})"
        return f"{text} in {visible}", Binding.COMPARISON
    place = equal_to(keys.where, POSITION)
    if place is not None and value is not None and not is_loop(how, keys, value):
        return _indexed(place, value, inside)

    loop = f"for {index} in {_positions(printer)}"
    if value is None:
        clauses, brackets = [inside.text(keys.where), loop], "{}"
    else:
        item = at_key.text(value)
        item = item if keys.by is None else f"({at_key.text(keys.by)}, {item})"
        test = [] if keys.where == TRUE else [f"if {inside.text(keys.where, Binding.OR)}"]
        clauses, brackets = [item, loop, *test], "[{}]"
    body = (
        "\n" + textwrap.indent("\n".join(clauses), "    ") + "\n" if wrapped else " ".join(clauses)
    )
    whole = value == TOKEN and keys.where == TRUE and keys.by is None
    arguments = [visible if whole else brackets.format(body)]
    if how == "pick" and value is not None and value.type != NAME:
        arguments.append(printer.nothing(value.type))
    return printer.call(_FUNCTIONS[keys.order if how == "pick" else how], *arguments)


def seen(printer: Printer) -> str:
    """The tokens that the query sees."""
    return "tokens" if printer.ahead else f"tokens[:{printer.at} + 1]"


def equal_to(where: Expr, of: Expr) -> Expr | None:
    """If the whole condition is that the key's `of` equals something at the query, that."""
    if is_op(where, "=="):
        for at_key, wanted in (where.parts, where.parts[::-1]):
            if at_key == key(of) and not wanted.reads_key:
                return wanted
    return None


def is_loop(how: str, keys: Keys, value: Expr | None) -> bool:
    """Whether it goes over the keys, where an index would not."""
    indexes = how == "pick" and keys.by is None and equal_to(keys.where, POSITION) is not None
    return not (indexes and value is not None and _takes_any_index(value))


def _indexed(place: Expr, value: Expr, printer: Printer) -> Code:
    """A pick of the one key at `place`, if the query sees a key there."""
    at, shift = printer.at, _shift(place)
    if shift == 0:
        return value.python(printer)
    if shift is not None:
        place = plus(POSITION, shift)
    index = printer.text(place, Binding.SUM)
    if place == Const(0):  # Every query sees it.
        return value.python(printer.moved(index, printer.key_at))
    if shift is not None and shift < 0:
        test = f"{at} >= {-shift}"
    elif shift is not None and printer.ahead:
        test = f"{index} < len(tokens)"
    elif (fixed := _integer(place)) is not None and fixed >= 0:
        test = f"len(tokens) > {fixed}" if printer.ahead else f"{at} >= {fixed}"
    else:  # No range holds a NaN or a fraction, nor an index that would count from the end.
        test = f"{index} in {_positions(printer)}"
        index = index if _is_int(place) else f"int({printer.text(place)})"
    text = printer.moved(index, printer.key_at).text(value, Binding.OR)
    return f"{text} if {test} else {printer.nothing(value.type)}", Binding.CHOICE


def _positions(printer: Printer) -> str:
    """The positions that the query sees."""
    return "range(len(tokens))" if printer.ahead else f"range({printer.at} + 1)"


def _takes_any_index(value: Expr) -> bool:
    """Whether its index shows only as `tokens[index]` or `variable(index)`, needing no brackets."""
    if value == TOKEN or value.kind == "variable":
        return True
    return value.kind in _POINTWISE and all(map(_takes_any_index, value.parts))


def _is_int(expr: Any) -> bool:
    """Whether its Python gives no float but NaN, so that it can serve as an index."""
    if expr.type != NUMBER:
        return True
    if expr.kind == "constant":
        return isinstance(expr.value, int)
    if expr.kind == "table":
        return all(isinstance(row[-1], int) for row in [*expr.entries, [expr.default]])
    if expr.kind == "gather":
        return expr.how != "average" and all(map(_is_int, expr.parts))
    return expr.kind in (*_POINTWISE, "fact", "variable") and all(map(_is_int, expr.parts))


def _shift(place: Expr) -> int | None:
    """If it is the query's position plus a whole number, that number."""
    if place == POSITION:
        return 0
    if not is_op(place, "+", "-") or place.parts[:-1] != (POSITION,):
        return None
    distance = _integer(place.parts[1])
    return distance if distance is None or is_op(place, "+") else -distance


def _integer(expr: Expr) -> int | None:
    return expr.value if isinstance(expr, Const) and isinstance(expr.value, int) else None
