"""Write expressions as Python. Each kind gives its own text; brackets and literals are done here.

Names of tokens and outputs appear only through `repr`, so no name can become code or a comment.
"""

import ast
import copy
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import Any, Protocol, runtime_checkable

from circuits.language.values import NUMBER, TRUTH

_WIDTH, _LONGEST_LITERAL = 92, 44
_OPERATIONS = ast.BoolOp, ast.BinOp, ast.Compare, ast.IfExp, ast.Lambda, ast.NamedExpr, ast.UnaryOp

Binding = IntEnum("Binding", "CHOICE OR AND NOT COMPARISON SUM PRODUCT ATOM")
Code = str | tuple[str, int]
"""A text; or one with its `Binding`, which says how tightly it holds and so saves brackets."""

HELPERS: dict[str, str] = {}
"""The source of each function that a printed program may call, and that is copied into its file."""


def helper(source: str) -> str:
    """Let printed programs call this function, which may use `nan` and `isnan`. Gives its name."""
    name = source.strip().removeprefix("def ").partition("(")[0]
    HELPERS[name] = source.strip()
    return name


@runtime_checkable
class Printable(Protocol):
    def python(self, printer: "Printer") -> Code: ...


class Printer:
    """Prints a value at the index `at`, and at `key_at` for what is read at a key.

    With `hoists`, long literals get names in `constants`; without, they are cut short. A helper
    whose name is `taken` by a variable gets an underscore before it.
    """

    def __init__(
        self, ahead: bool = False, hoists: bool = False, taken: Collection[str] = ()
    ) -> None:
        self.ahead, self.hoists, self.taken = ahead, hoists, taken
        self.at, self.key_at = "i", "j"
        self.called: set[str] = set()
        self.constants: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def moved(self, at: str, key_at: str) -> "Printer":
        """For other indices of the same file."""
        other = copy.copy(self)
        other.at, other.key_at = at, key_at
        return other

    def text(self, expr: Printable, least: int = Binding.CHOICE) -> str:
        """`least` is how tightly the text must bind to need no brackets."""
        code = expr.python(self)
        if isinstance(code, str):
            return code if least == Binding.CHOICE or _is_atom(code) else f"({code})"
        return f"({code[0]})" if code[1] < least else code[0]

    def operand(self, expr: Printable) -> str:
        """Its text, in brackets wherever an operator beside it could need them."""
        return self.text(expr, Binding.ATOM)

    def call(self, function: str, *arguments: str) -> str:
        self.called.add(function)
        return f"{self._free(function)}({', '.join(arguments)})"

    def helpers(self) -> list[str]:
        """The source of those that were called."""
        used = (name for name in HELPERS if name in self.called)
        return [HELPERS[name].replace(f"def {name}", f"def {self._free(name)}", 1) for name in used]

    def _free(self, function: str) -> str:
        return f"_{function}" if function in self.taken else function

    def nothing(self, type_: str) -> str:
        """What stands for no value."""
        self.called.add(text := {NUMBER: "nan", TRUTH: "False"}.get(type_, "None"))
        return text

    def constant(self, stem: str, items: Sequence[str], brackets: str) -> str:
        """A literal; or, if that is long, a name for it at the top of the file."""
        text = enclosed(items, brackets, _LONGEST_LITERAL)
        if "\n" not in text:
            return text
        if not self.hoists:
            shown = [*items[:3], "…"] if items[3:] else items
            return f"{brackets[0]}{', '.join(shown)}{brackets[1]}"
        if text not in self._names:
            taken = sum(name.startswith(stem) for name in self.constants)
            name = self._names[text] = f"{stem}_{taken + 1}" if taken else stem
            self.constants[name] = f"{name} = {text}"
        return self._names[text]


def enclosed(items: Sequence[str], brackets: str, longest: int) -> str:
    """The items in brackets: on one line of at most `longest` characters, or on several."""
    if len(text := f"{brackets[0]}{', '.join(items)}{brackets[1]}") <= longest:
        return text
    lines = ["   "]
    for item in items:
        if len(lines[-1]) + len(item) > _WIDTH and lines[-1].strip():
            lines.append("   ")
        lines[-1] += f" {item},"
    return "\n".join([brackets[0], *lines, brackets[1]])


def _is_atom(text: str) -> bool:
    try:
        node = ast.parse(text.replace("…", "..."), mode="eval").body
    except SyntaxError:  # A phrase, which no program can hold.
        return True
    return not isinstance(node, _OPERATIONS)


def literal(value: Any) -> str:
    return repr(list(value) if isinstance(value, tuple) else value)
