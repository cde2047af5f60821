"""Write a whole program as a Python module that needs only the standard library."""

import io
import re
import textwrap
import tokenize
from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from operator import or_

from circuits.language.comments import clauses, comment_lines
from circuits.language.expr import TRUE, Expr, Op, branches, conjuncts
from circuits.language.gathers import Gather
from circuits.language.inputs import position_bound
from circuits.language.printer import Binding, Printer, enclosed
from circuits.language.steps import is_loop, with_steps
from circuits.language.values import TRUTH
from circuits.language.variables import Variable

MAX_CODE_LENGTH = 5000
"""The most that `code_length` may be for a decompiled `program.py`."""

_WIDTH, _LONGEST_RETURN = 96, 88  # within `lines`, and within a variable's body
_MANY = 10  # names
_NUMBERED = re.compile("(.*?)(0|[1-9][0-9]{0,8})")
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


def code_length(source: str) -> int:
    """How many characters of a Python module are code. Docstrings count, and comments do not."""
    pieces = tokenize.generate_tokens(io.StringIO(source).readline)
    return len(source) - sum(len(p.string) for p in pieces if p.type == tokenize.COMMENT)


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
    printer, defined, traced = _defined(answer, ahead, readers)
    returned = f"return answer, {enclosed(traced, '{}', _LONGEST_RETURN - 16)}"
    body = "\n\n".join([*defined.values(), returned])
    lines = "def lines(tokens):\n" + textwrap.indent(body, "    ")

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


def functions(
    answer: Expr, ahead: bool, readers: Sequence[str] = (), comments: bool = True
) -> tuple[dict[str, str], list[str]]:
    """Each function of `lines(tokens)` by its name, and the constants that they use."""
    printer, defined, _ = _defined(answer, ahead, readers, comments)
    return defined, list(printer.constants.values())


def _defined(
    answer: Expr, ahead: bool, readers: Sequence[str], comments: bool = True
) -> tuple[Printer, dict[str, str], list[str]]:
    """The printer that wrote the functions, those, and their entries for `trace`."""
    named = {expr.name: expr for expr in answer.below() if isinstance(expr, Variable)}
    answer = with_steps(answer)
    every = answer.below()
    printer = Printer(ahead, hoists=True, taken=named)
    at_keys = {part for expr in every if isinstance(expr, Gather) for part in expr.below()[:-1]}
    defined, traced = {}, []
    for variable in (expr for expr in every if isinstance(expr, Variable)):
        # What is read at every key would otherwise be computed again for every query.
        slow = variable in at_keys and any(map(is_loop, variable.below()))
        comment = []
        if variable.name in named:  # A step is the listing's own: it has no site and no trace.
            comment = clauses(named[variable.name]) if comments else []
            traced.append(_traced(printer, variable))
        defined[variable.name] = _function(printer, variable, comment, slow)
    comment = [", ".join(readers)] if readers else []
    defined["answer"] = _function(printer, Variable("answer", answer), comment, cached=False)
    return printer, defined, traced


def _function(printer: Printer, variable: Variable, comment: Sequence[str], cached: bool) -> str:
    """A short comment goes beside the `def`, and a long one above it, a clause to a line."""
    head = [f"def {variable.name}(i):"]
    if cached:
        printer.called.add("cache")
        head.insert(0, "@cache")
    if len(beside := f"{head[-1]}  # {'; '.join(comment)}") > _WIDTH:
        head[:0] = [line for clause in comment for line in comment_lines(clause, _WIDTH)]
    elif comment:
        head[-1] = beside
    body = _returns(printer, variable.expr)
    if variable.where != TRUE:
        nothing = printer.nothing(variable.type)
        body = f"if {printer.text(_outside(variable.where))}:\n    return {nothing}\n{body}"
    return "\n".join([*head, textwrap.indent(body, "    ")])


def _outside(where: Expr) -> Expr:
    """`i < 9` for `not (i >= 9)`. Only a position is sure not to be NaN."""
    opposite = {">=": "<", "<=": ">"}
    bounds = [(position_bound(test), test.parts) for test in conjuncts(where)]
    if any(bound not in opposite for bound, _ in bounds):
        return ~where
    return reduce(or_, (Op(opposite[bound], parts) for bound, parts in bounds))


def _returns(printer: Printer, expr: Expr) -> str:
    """Statements that return its value, with an `if` for each choice."""
    lines = []
    for condition, value in branches(expr):
        if condition is not None:
            lines += [
                f"if {printer.text(condition)}:",
                textwrap.indent(_returns(printer, value), "    "),
            ]
        elif len(line := f"return {printer.text(value)}") > _LONGEST_RETURN:
            lines.append(f"return {value._long_python(printer)}")
        else:
            lines.append(line)
    return "\n".join(lines)


def _traced(printer: Printer, variable: Variable) -> str:
    """Its entry for `trace`, which shows None where other lines read a truth as False."""
    if variable.type != TRUTH or variable.where == TRUE:
        return f"{variable.name!r}: {variable.name}"
    exists = printer.text(variable.where, Binding.OR)
    return f"{variable.name!r}: lambda i: {variable.name}(i) if {exists} else None"


def _items(names: Sequence[str]) -> list[str]:
    """A set's items, compactly: numbered names as ranges, and many words as text to split."""
    numbers: dict[str, set[int]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        numbers.setdefault(match[1], set()).add(int(match[2]))
    items, spelt = [], set()
    for prefix, group in numbers.items():
        for _, pairs in groupby(enumerate(sorted(group)), lambda pair: pair[1] - pair[0]):
            if len(run := [number for _, number in pairs]) >= _MANY:
                start = f"{prefix!r} + " if prefix else ""
                items.append(f"*({start}str(k) for k in range({run[0]}, {run[-1] + 1}))")
                spelt |= {f"{prefix}{number}" for number in run}
    words = [name for name in names if name not in spelt and name.split() == [name]]
    if len(words) >= 2 * _MANY:
        rows = textwrap.wrap(" ".join(words), 80, break_long_words=False, break_on_hyphens=False)
        items += [f"*{row!r}.split()" for row in rows]
        spelt |= set(words)
    return [*items, *(repr(name) for name in names if name not in spelt)]
