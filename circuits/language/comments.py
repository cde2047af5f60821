"""What a printed program's comments say of a line: its sites, and how their heads attend."""

import textwrap
from collections.abc import Sequence

from circuits.language.attention import Attention, Keys, OfHead
from circuits.language.expr import TRUE, Expr, all_of, conjuncts
from circuits.language.gathers import Gather
from circuits.language.inputs import POSITION
from circuits.language.loops import equal_to
from circuits.language.printer import Printer
from circuits.language.variables import Variable


class _InFull(Printer):
    """Cuts no literal short, since heads may differ only in the tokens that they serve."""

    def constant(self, stem: str, items: Sequence[str], brackets: str) -> str:
        return f"{brackets[0]}{', '.join(items)}{brackets[1]}"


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


def clauses(variable: Variable) -> list[str]:
    """Its sites, and then the heads of each rule of attention that the line does not imply."""
    gathers = [expr for expr in (variable.expr, *variable.expr.parts) if isinstance(expr, Gather)]
    own = gathers[0] if len(gathers) == 1 else None
    everywhere = conjuncts(variable.where)
    heads_of: dict[tuple[Attention, Expr], dict[str, None]] = {}
    for claim in variable.attention:
        queries = all_of(*(test for test in conjuncts(claim.queries) if test not in everywhere))
        heads_of.setdefault((claim.rule, queries), {})[claim.head] = None
    if own is not None and own.how == "pick" and list(heads_of) == [(own.keys, TRUE)]:
        heads_of = {}

    described = {head for heads in heads_of.values() for head in heads}
    others = [site for site in variable.sites if site not in described]
    said = [site_comment(variable) if variable.route else ", ".join(others)]
    for (rule, queries), heads in heads_of.items():
        start = "" if queries == TRUE else f", from each i where {_InFull().text(queries)}"
        said.append(f"{', '.join(heads)}{start}{_attending(rule, own)}")
    return [_printable(clause) for clause in said if clause]


def comment_lines(text: str, width: int) -> list[str]:
    """Text as comments. A line ends only at a space, so a word may exceed the width."""
    lines = textwrap.wrap(
        _printable(text), width - 2, break_long_words=False, break_on_hyphens=False
    )
    return [f"# {line}" for line in lines]


def _attending(rule: Attention, own: Gather | None) -> str:
    text = "the line's keys" if own is not None and rule == own.keys else _InFull().text(rule)
    if isinstance(rule, OfHead):
        return f": {text}"
    evenly = (
        isinstance(rule, Keys)
        and (rule.order == "all" or rule.ties)
        and equal_to(rule.where, POSITION) is None
    )
    return f", attending {'evenly ' if evenly else ''}to {text}"


def _printable(text: str) -> str:
    """With line breaks and control characters escaped, so that nothing can end a comment."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
