"""The tree that formulas and terms share, and its text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from circuits.errors import CircuitsError

COMPARISONS = ("<", "<=", "=", "!=", ">=", ">")
_BINDS = {"if": 0, "or": 1, "and": 2, "not": 3, "+": 5, "*": 6}
_BINDS |= dict.fromkeys((*COMPARISONS, "position"), 4)


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """`value` is a symbol, a constant, a factor or (remainder, modulus). `depth` is modal depth."""

    op: str
    args: tuple["Expression", ...]
    value: Any
    depth: int
    nesting: int

    def __bool__(self) -> NoReturn:
        raise CircuitsError(
            "An expression has no truth value. Use &, | and ~, not and, or and not."
        )

    def __repr__(self) -> str:
        return write({}, self)


def ordered(roots: Iterable[Expression]) -> list[Expression]:
    """Every distinct node, each after its operands."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        new = [arg for arg in dict.fromkeys(pending.pop().args) if arg not in found]
        found |= dict.fromkeys(new)
        pending += new
    return sorted(found, key=lambda node: node.nesting)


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
