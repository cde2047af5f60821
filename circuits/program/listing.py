"""Write a whole program as a Python module that needs only the standard library."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from circuits.program.helpers import HELPERS
from circuits.program.printer import Printer, equal_to
from circuits.program.rewriting import branches
from circuits.program.syntax import POSITION, Expr, Gather, operands
from circuits.program.variables import Variable

_WIDTH = 80  # within a function's body
RESERVED = frozenset(HELPERS) | {"answer", "answers", "tokens", "cache", "isnan", "nan"}
RESERVED |= {"each", "holds", "list", "token"}
RESERVED |= {"any", "dict", "int", "len", "max", "min", "range", "set", "str", "sum"}


def site_comment(variable: Variable) -> str:
    """Where the model computes it."""
    if not variable.route:
        return ", ".join(variable.sites)
    senders: dict[tuple[str, str], list[str]] = {}
    for sender, place, receiver in variable.route:
        senders.setdefault((place, receiver), []).append(sender)
    receivers: dict[str, list[str]] = {}
    for (place, receiver), its in senders.items():
        start = f"{' '.join(its)} at {place}"
        receivers.setdefault(start, []).append(receiver)
    return "; ".join(f"{start} -> {' '.join(its)}" for start, its in receivers.items())


def source(answer: Expr, ahead: bool, otherwise: str | None, readers: Sequence[str]) -> str:
    """A module with the function `answers(tokens)`. `readers` compute the answer."""
    printer, every = Printer(ahead, hoists=True), answer.below()
    uses = Counter(part for each in every for part in each.parts)
    listed = {t for each in every if isinstance(each, Variable) for t in _listed(each.expr, uses)}
    at_keys = {part for each in every if isinstance(each, Gather) for part in each.below()[:-1]}
    functions = []
    for each in every:
        if isinstance(each, Variable) and each not in listed:
            # What is read at every key would otherwise be computed again for every query.
            slow = each in at_keys and any(map(_loops, each.below()))
            text = _function(printer, each, listed)
            functions.append(f"@cache\n{text}" if slow else text)
    functions.append(_function(printer, Variable("answer", answer), set(), ", ".join(readers)))
    fallback = "" if otherwise is None else f" or {otherwise!r}"
    functions.append(f"return [answer(i){fallback} for i in range(len(tokens))]")
    main = "def answers(tokens):\n    tokens = list(tokens)\n\n"
    main += textwrap.indent("\n\n".join(functions), "    ")

    helpers = [text for name, text in HELPERS.items() if name in printer.called]
    needed = {name for text in helpers for name in re.findall(r"\b(?:isnan|nan)\b", text)}
    needed |= printer.called & {"nan"}
    imports = []
    if any(each.startswith("@cache") for each in functions):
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
            line = printer.statement(value)
            if condition is not None:
                line = f"if {printer.text(condition)}:\n{textwrap.indent(line, '    ')}"
            lines.append(line)
    head = f"def {variable.name}(i):" + (f"  # {comment}" if comment else "")
    return "\n".join([head, textwrap.indent("\n".join(lines), "    ")])


def _loops(expr: Expr) -> bool:
    return isinstance(expr, Gather) and equal_to(expr.keys.where, POSITION) is None


def _listed(expr: Expr, uses: Counter[Expr]) -> list[Expr]:
    """The terms of a sum, if each is a variable that only this sum reads: they get a line each."""
    terms = operands("+", expr)
    single = all(isinstance(t, Variable) and uses[t] == 1 and t.route for t in terms)
    return list(terms) if single else []
