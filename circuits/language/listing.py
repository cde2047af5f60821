"""Write a whole program as a Python module that needs only the standard library."""

import re
import textwrap
from collections.abc import Sequence

from circuits.language.expr import TRUE, Expr, branches
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION
from circuits.language.loops import equal_to
from circuits.language.printer import Binding, Printer, enclosed
from circuits.language.values import TRUTH
from circuits.language.variables import Variable

_LONGEST_RETURN = 88  # within a function's body
_USED = {"answer", "answers", "tokens", "cache", "isnan", "nan", "each", "holds", "token"}
_USED |= {"any", "dict", "int", "len", "list", "max", "min", "range", "set", "str", "sum"}
_ENTRIES = """\
def answers(tokens):
    tokens = {listed}(tokens)
    answer, _ = lines(tokens)
    return [answer(i){fallback} for i in range(len(tokens))]


def trace(tokens):
    tokens = {listed}(tokens)
    _, variables = lines(tokens)
    rows = {{key: map(line, range(len(tokens))) for key, line in variables.items()}}
    return {{key: [x if x == x else None for x in row] for key, row in rows.items()}}  # not NaN"""
_CHECK = """\
def checked(tokens):
    tokens = list(tokens)
    for token in tokens:
        if token not in {}:
            raise ValueError(f'This program never saw the token {{token!r}}.')
    return tokens"""


def is_reserved(name: str) -> bool:
    """Whether a printed program needs this name for something else."""
    return name in _USED or name in "ijk" or name.isupper()


def site_comment(variable: Variable) -> str:
    """Where the model computes it."""
    if not variable.route:
        return ", ".join(variable.sites)
    senders: dict[tuple[str, str], list[str]] = {}
    for sender, place, receiver in variable.route:
        senders.setdefault((place, receiver), []).append(sender)
    receivers: dict[str, list[str]] = {}
    for (place, receiver), group in senders.items():
        start = f"{' '.join(group)} at {place}"
        receivers.setdefault(start, []).append(receiver)
    return "; ".join(f"{start} -> {' '.join(group)}" for start, group in receivers.items())


def source(
    answer: Expr,
    ahead: bool,
    otherwise: str | None,
    readers: Sequence[str],
    known: Sequence[str] | None,
) -> str:
    """A module with `answers(tokens)` and `trace(tokens)`. `readers` compute the answer, and
    tokens that are not `known` are refused.

    The variables are local to `lines(tokens)`, so their names cannot hide the module's own.
    """
    every = answer.below()
    variables = [expr for expr in every if isinstance(expr, Variable)]
    printer = Printer(ahead, hoists=True, taken={variable.name for variable in variables})
    at_keys = {part for expr in every if isinstance(expr, Gather) for part in expr.below()[:-1]}
    functions = []
    for variable in variables:
        # What is read at every key would otherwise be computed again for every query.
        slow = variable in at_keys and any(map(_loops, variable.below()))
        functions.append(_function(printer, variable, site_comment(variable), slow))
    functions.append(_function(printer, Variable("answer", answer), ", ".join(readers), False))
    traced = [_traced(printer, variable) for variable in variables]
    functions.append(f"return answer, {enclosed(traced, '{}', _LONGEST_RETURN - 16)}")
    lines = "def lines(tokens):\n" + textwrap.indent("\n\n".join(functions), "    ")

    fallback = "" if otherwise is None else f" or {otherwise!r}"
    entries = [_ENTRIES.format(listed="list" if known is None else "checked", fallback=fallback)]
    if known is not None:
        entries.append(_CHECK.format(printer.constant("TOKENS", _items(known), "{}")))
    helpers = printer.helpers()
    needed = {name for text in helpers for name in re.findall(r"\b(?:isnan|nan)\b", text)}
    needed |= printer.called & {"nan"}
    imports = ["from functools import cache"] if "cache" in printer.called else []
    if needed:
        imports.append(f"from math import {', '.join(sorted(needed))}")
    constants = "\n\n".join(printer.constants.values())
    return (
        "\n\n\n".join(filter(None, ["\n".join(imports), lines, constants, *entries, *helpers]))
        + "\n"
    )


def _function(printer: Printer, variable: Variable, comment: str, cached: bool) -> str:
    lines = []
    if variable.where != TRUE:
        lines.append(f"if {printer.text(~variable.where)}:")
        lines.append(f"    return {printer.nothing(variable.type)}")
    for condition, value in branches(variable.expr):
        if len(line := f"return {printer.text(value)}") > _LONGEST_RETURN:
            line = f"return {value._long_python(printer)}"
        if condition is not None:
            line = f"if {printer.text(condition)}:\n{textwrap.indent(line, '    ')}"
        lines.append(line)
    head = [f"def {variable.name}(i):" + (f"  # {comment}" if comment else "")]
    if cached:
        printer.called.add("cache")
        head.insert(0, "@cache")
    return "\n".join([*head, textwrap.indent("\n".join(lines), "    ")])


def _traced(printer: Printer, variable: Variable) -> str:
    """Its entry for `trace`, which shows None where other lines read a truth as False."""
    if variable.type != TRUTH or variable.where == TRUE:
        return f"{variable.name!r}: {variable.name}"
    exists = printer.text(variable.where, Binding.OR)
    return f"{variable.name!r}: lambda i: {variable.name}(i) if {exists} else None"


def _items(names: Sequence[str]) -> list[str]:
    """A set's items, with a long run of numbers as a range."""
    numbers = {int(name) for name in names if re.fullmatch("0|[1-9][0-9]{0,8}", name)}
    run = range(min(numbers, default=0), max(numbers, default=0) + 1)
    if len(numbers) < 10 or len(run) > len(numbers):
        return [*map(repr, names)]
    spelt = set(map(str, run))
    return [f"*(str(k) for k in {run})", *(repr(name) for name in names if name not in spelt)]


def _loops(expr: Expr) -> bool:
    return isinstance(expr, Gather) and equal_to(expr.keys.where, POSITION) is None
