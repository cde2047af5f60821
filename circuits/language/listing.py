"""Write a whole program as a Python module that needs only the standard library."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from circuits.language.expr import TRUE, Expr, branches, operands
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION
from circuits.language.loops import equal_to
from circuits.language.printer import HELPERS, Printer
from circuits.language.variables import Variable

_WIDTH, _LONGEST_RETURN = 80, 88  # within a function's body
_USED = {"answer", "answers", "tokens", "cache", "isnan", "nan", "each", "holds", "token"}
_USED |= {"any", "dict", "int", "len", "list", "max", "min", "range", "set", "str", "sum"}
_CHECK = """\
    for token in tokens:
        if token not in {}:
            raise ValueError(f'This program never saw the token {{token!r}}.')

"""


def is_reserved(name: str) -> bool:
    """Whether a printed program needs this name for something else."""
    return name in _USED or name in HELPERS or name in "ijk" or name.isupper()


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
    """A module with the function `answers(tokens)`. `readers` compute the answer, and
    tokens that are not `known` are refused.
    """
    printer, every = Printer(ahead, hoists=True), answer.below()
    uses = Counter(part for expr in every for part in expr.parts)
    variables = [expr for expr in every if isinstance(expr, Variable)]
    listed = {term for variable in variables for term in _listed(variable.expr, uses)}
    at_keys = {part for expr in every if isinstance(expr, Gather) for part in expr.below()[:-1]}
    functions = []
    for variable in variables:
        if variable not in listed:
            # What is read at every key would otherwise be computed again for every query.
            slow = variable in at_keys and any(map(_loops, variable.below()))
            text = _function(printer, variable, listed)
            functions.append(f"@cache\n{text}" if slow else text)
    functions.append(_function(printer, Variable("answer", answer), set(), ", ".join(readers)))
    fallback = "" if otherwise is None else f" or {otherwise!r}"
    functions.append(f"return [answer(i){fallback} for i in range(len(tokens))]")
    main = "def answers(tokens):\n    tokens = list(tokens)\n"
    main += (
        "\n" if known is None else _CHECK.format(printer.constant("TOKENS", _items(known), "{}"))
    )
    main += textwrap.indent("\n\n".join(functions), "    ")

    helpers = [text for name, text in HELPERS.items() if name in printer.called]
    needed = {name for text in helpers for name in re.findall(r"\b(?:isnan|nan)\b", text)}
    needed |= printer.called & {"nan"}
    imports = []
    if any(text.startswith("@cache") for text in functions):
        imports.append("from functools import cache")
    if needed:
        imports.append(f"from math import {', '.join(sorted(needed))}")
    top = "\n\n".join(filter(None, ["\n".join(imports), *printer.constants.values()]))
    return "\n\n\n".join(filter(None, [top, main, *helpers])) + "\n"


def _function(printer: Printer, variable: Variable, listed: set[Any], comment: str = "") -> str:
    expr, comment = variable.expr, comment or site_comment(variable)
    terms: Any = operands("+", expr)
    if listed.issuperset(terms):
        items = []
        for term in terms:
            text, note = f"    {printer.text(term.expr)},", f"  # {term.name}: {site_comment(term)}"
            items += [text + note] if len(text + note) <= _WIDTH else [f"  {note}", text]
        lines = ["return sum([", *items, "])"]
    else:
        lines = []
        for condition, value in branches(expr):
            if len(line := f"return {printer.text(value)}") > _LONGEST_RETURN:
                line = f"return {value._long_python(printer)}"
            if condition is not None:
                line = f"if {printer.text(condition)}:\n{textwrap.indent(line, '    ')}"
            lines.append(line)
    if variable.where != TRUE:
        lines.insert(0, f"if {printer.text(~variable.where)}:")
        lines.insert(1, f"    return {printer.nothing(variable.type)}")
    head = f"def {variable.name}(i):" + (f"  # {comment}" if comment else "")
    return "\n".join([head, textwrap.indent("\n".join(lines), "    ")])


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


def _listed(expr: Expr, uses: Counter[Expr]) -> list[Expr]:
    """The terms of a sum, if each is a variable that only this sum reads: they get a line each."""
    terms = operands("+", expr)
    single = all(
        isinstance(t, Variable) and uses[t] == 1 and t.route and t.where == TRUE for t in terms
    )
    return list(terms) if single else []
