"""The Python for one step of attention: a loop over the keys, or an index where that will do."""

import textwrap

from circuits.language.attention import Keys
from circuits.language.expr import TRUE, Const, Expr, is_op, key
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.printer import Binding, Code, Printer, helper
from circuits.language.values import NAME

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
    if how == "pick" and value is not None and (indexed := _indexed(keys, value, inside)):
        return indexed, Binding.CHOICE

    loop = f"for {index} in range({'len(tokens)' if printer.ahead else f'{at} + 1'})"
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
    if is_op(where, "==") and where.parts[0] == key(of) and not where.parts[1].reads_key:
        return where.parts[1]
    return None


def _indexed(keys: Keys, value: Expr, printer: Printer) -> str | None:
    """A pick at a fixed offset, or at a fixed position."""
    place, at = equal_to(keys.where, POSITION), printer.at
    if place is None or keys.by is not None or not _holds_its_index_safely(value):
        return None
    if (fixed := _whole(place)) >= 0:
        target, test = str(fixed), f"len(tokens) > {fixed}" if printer.ahead else f"{at} >= {fixed}"
    elif is_op(place, "-") and place.parts[0] == POSITION and (back := _whole(place.parts[1])) > 0:
        target, test = f"{at} - {back}", f"{at} >= {back}"
    else:
        return None
    text = printer.moved(target, printer.key_at).text(value, Binding.OR)
    return f"{text} if {test} else {printer.nothing(value.type)}"


def _holds_its_index_safely(value: Expr) -> bool:
    """Whether its text is `tokens[index]` or `variable(index)`, where no index needs brackets."""
    return value == TOKEN or value.kind == "variable"


def _whole(expr: Expr) -> int:
    """A constant whole number, or else −1."""
    return expr.value if isinstance(expr, Const) and isinstance(expr.value, int) else -1
