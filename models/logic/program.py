"""A program is named values and a deciding formula; and its text."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from circuits.errors import CircuitsError
from models.logic.syntax import COMPARISONS, Expression, Formula, ordered

KEYWORDS = frozenset(("not", "and", "or", "true", "false", "min", "max", "if", "then", "else"))
_BINDS = {"if": 0, "or": 1, "and": 2, "not": 3, "+": 5, "*": 6}
_BINDS |= dict.fromkeys((*COMPARISONS, "position"), 4)


@dataclass(frozen=True, repr=False)
class Program:
    """A word is accepted when `formula` holds at its last position."""

    formula: Any  # a Formula, which is checked
    definitions: Mapping[str, Expression] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.formula, Formula):
            raise CircuitsError("A program ends in a formula (true or false), not in a number.")
        for name, node in self.definitions.items():
            if (
                not re.fullmatch(r"[^\W\d]\w*", name)
                or name in KEYWORDS
                or not isinstance(node, Expression)
            ):
                raise CircuitsError(f"{name!r} cannot be defined: give a plain name an expression.")

    @property
    def depth(self) -> int:
        """The modal depth: the deepest nesting of #."""
        return self.formula.depth

    @property
    def nodes(self) -> list[Expression]:
        return ordered([*self.definitions.values(), self.formula])

    @property
    def symbols(self) -> list[str]:
        return sorted(node.value for node in self.nodes if node.op == "symbol")

    def __repr__(self) -> str:
        return write(self.definitions, self.formula)


def write(definitions: Mapping[str, Expression], last: Expression) -> str:
    """Text that parses back to the same nodes."""
    names, texts = spell(definitions, [last])
    lines, first = [], {node: name for name, node in reversed(names.items())}
    for name, node in sorted(names.items(), key=lambda item: item[1].nesting):
        lines.append(f"{name} := {texts[node] if first[node] == name else first[node]}")
    return "\n".join([*lines, first.get(last, texts[last])])


def spell(
    definitions: Mapping[str, Expression], roots: Sequence[Expression]
) -> tuple[dict[str, Expression], dict[Expression, str]]:
    """Names, and each node's text in terms of them. Long shared parts get names of their own."""
    nodes, names = ordered([*definitions.values(), *roots]), dict(definitions)
    uses = Counter(arg for node in nodes for arg in node.args)
    called, texts = {node: name for name, node in reversed(names.items())}, dict[Expression, str]()

    def operand(node: Expression, binds: int) -> str:
        loose = _BINDS.get(node.op, 9) <= binds
        return called.get(node) or (f"({texts[node]})" if loose else texts[node])

    for node in nodes:
        op, parts = node.op, [operand(arg, _BINDS.get(node.op, -1)) for arg in node.args]
        if op == "symbol":
            bare = len(node.value) == 1 and node.value.isalpha() and node.value not in names
            quote = '"' if "'" in node.value else "'"
            texts[node] = node.value if bare else f"{quote}{node.value}{quote}"
        elif op == "position":
            remainder, modulus = node.value
            texts[node] = f"position % {modulus} = {remainder}"
        elif op == "#":
            texts[node] = f"#{parts[0]}" if node.args[0].op == "symbol" else f"#[{parts[0]}]"
        elif op == "+":
            texts[node] = parts[0] + "".join(
                f" - {part[1:]}" if part[0] == "-" and part[1] not in "0123456789" else f" + {part}"
                for part in parts[1:]
            )
        elif op == "*":
            texts[node] = f"-{parts[0]}" if node.value == -1 else f"{node.value}*{parts[0]}"
        elif op in ("min", "max"):
            texts[node] = f"{op}({parts[0]}, {parts[1]})"
        elif op == "if":
            texts[node] = "if {} then {} else {}".format(*parts)
        elif op == "not":
            texts[node] = f"not {parts[0]}"
        else:
            texts[node] = f" {op} ".join(parts) or (str(node.value) if op == "constant" else op)
        if uses[node] > 1 and len(texts[node]) > 60 and node not in called:
            called[node] = next(n for i in range(len(names), 10**9) if (n := f"_{i}") not in names)
            names[called[node]] = node
    return names, texts
