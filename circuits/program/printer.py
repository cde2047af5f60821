"""Write an expression as Python.

Names of tokens and outputs appear only through `repr`, so no name can become code or a comment.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

from circuits.program.syntax import (
    NUMBER,
    POSITION,
    TOKEN,
    TRUE,
    TRUTH,
    Const,
    Expr,
    Gather,
    Keys,
    Lookup,
    Op,
    key,
)
from circuits.program.variables import Variable

_WIDTH, _LONGEST_LITERAL = 96, 44
_BINDING = {"if": 0, "or": 1, "and": 2, "not": 3, "in": 4, "+": 5, "-": 5, "*": 6, "%": 6}
_COMPARISON, _ATOM = 4, 7
_NOTHING = {NUMBER: "nan", TRUTH: "False"}


def expression(expr: Expr) -> str:
    """Its value at the position `i`."""
    return Printer(ahead=False, hoists=False).text(expr)


def keys(chosen: Keys) -> str:
    printer = Printer(ahead=False, hoists=False)
    if chosen == Keys():
        return "every position"
    where = "" if chosen.where == TRUE else f" where {printer.text(chosen.where)}"
    if chosen.by is not None:
        return f"the j with the {chosen.order} {printer.text(chosen.by, 'j')}{where}"
    return f"{'each' if chosen.order == 'all' else f'the {chosen.order}'} j{where}"


class Printer:
    """With `hoists`, long literals get names in `constants`; without, they are cut short."""

    def __init__(self, ahead: bool, hoists: bool) -> None:
        self.ahead, self.hoists = ahead, hoists
        self.called: set[str] = set()
        self.constants: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def statement(self, value: Expr) -> str:
        """A `return`, on several lines if it is long."""
        line = f"return {self.text(value)}"
        if len(line) + 8 <= _WIDTH:
            return line
        if isinstance(value, Gather):
            return f"return {self._gather(value, 'i', 'j', wrapped=True)}"
        if isinstance(value, Op) and value.op == "members":
            return f"return {self._members(value, 'i', wrapped=True)}"
        if isinstance(value, Op) and value.op in ("+", "-"):
            terms = [self.text(each, least=_BINDING["*"]) for each in value.args]
            return "return (\n    " + f"\n    {value.op} ".join(terms) + "\n)"
        return line

    def text(self, expr: Expr, at: str = "i", key_at: str = "j", least: int = 0) -> str:
        """`least` is how tightly the text must bind to need no brackets."""
        text, binding = self._bound(expr, at, key_at)
        return f"({text})" if binding < least else text

    def _bound(self, expr: Expr, at: str, key_at: str) -> tuple[str, int]:
        def part(each: Expr, least: int = 0) -> str:
            return self.text(each, at, key_at, least)

        if isinstance(expr, Const):
            return _literal(expr.value), _ATOM
        if isinstance(expr, Variable):
            return f"{expr.name}({at})", _ATOM
        if isinstance(expr, Gather):
            text = self._gather(expr, at, "k" if at == "j" else "j")
            if sought(expr) is not None:
                return text, _COMPARISON
            return text, 0 if expr.how == "pick" and self._direct(expr, at, "j") else _ATOM
        if isinstance(expr, Lookup):
            inputs = _tuple([part(each) for each in expr.inputs])
            rows = [f"{_tuple([*map(_literal, e[:-1])])}: {_literal(e[-1])}" for e in expr.entries]
            table = self._constant("TABLE", rows, "{}")
            return f"{table}.get({inputs}, {_literal(expr.default)})", _ATOM
        assert isinstance(expr, Op)
        op, args = expr.op, expr.args
        if not args:
            return {"token": f"tokens[{at}]", "position": at, "true": "True"}[op], _ATOM
        if op == "members":
            return self._members(expr, at), _BINDING["or"]
        if op == "key":
            return self._bound(args[0], key_at, key_at)
        if op == "if":
            return f"{part(args[1], 1)} if {part(args[0], 1)} else {part(args[2])}", 0
        if op == "not":
            return self._negated(args[0], at, key_at)
        if op == "in":
            return self._among(expr, "in", at, key_at), _COMPARISON
        if op in ("number", "name", "rank"):
            rest = [part(each) for each in args[1:] if op == "rank" or each != Const("")]
            rest = [self._constant("ORDER", rest, "[]")] if op == "rank" else rest
            return self._call(op, part(args[0]), *rest), _ATOM
        binding = _BINDING.get(op, _COMPARISON)
        if op in ("==", "!=") and args[1] == Const(None):
            op = "is" if op == "==" else "is not"
        first = part(args[0], binding + (binding == _COMPARISON))
        return f" {op} ".join([first, *(part(each, binding + 1) for each in args[1:])]), binding

    def _negated(self, expr: Expr, at: str, key_at: str) -> tuple[str, int]:
        if isinstance(expr, Op) and expr.op == "in":
            return self._among(expr, "not in", at, key_at), _COMPARISON
        if (wanted := sought(expr)) is not None:
            name = self.text(wanted, at, key_at, _COMPARISON + 1)
            return f"{name} not in {self._visible(at)}", _COMPARISON
        return f"not {self.text(expr, at, key_at, _ATOM)}", _BINDING["not"]

    def _members(self, expr: Op, at: str, wrapped: bool = False) -> str:
        texts = [self.text(each, at) for each in expr.args]
        pairs = [f"({name}, {test})" for name, test in zip(texts[::2], texts[1::2], strict=False)]
        inside = "".join(f"\n    {pair}," for pair in pairs) + "\n" if wrapped else ", ".join(pairs)
        text = f"[each for each, holds in [{inside}] if holds]"
        return text if expr.args[-1] == Const(()) else f"{text} or {texts[-1]}"

    def _among(self, expr: Op, word: str, at: str, key_at: str) -> str:
        names = self._constant("NAMES", [self.text(each) for each in expr.args[1:]], "{}")
        return f"{self.text(expr.args[0], at, key_at, _COMPARISON + 1)} {word} {names}"

    def _gather(self, expr: Gather, at: str, index: str, wrapped: bool = False) -> str:
        where, by = expr.keys.where, expr.keys.by
        visible = self._visible(at)
        if expr.value is None and (wanted := equal_to(where, TOKEN)) is not None:
            text = self.text(wanted, at, index, _COMPARISON + 1)
            return f"{visible}.count({text})" if expr.how == "count" else f"{text} in {visible}"
        if expr.how == "pick" and (direct := self._direct(expr, at, index)):
            return direct

        loop = f"for {index} in range({'len(tokens)' if self.ahead else f'{at} + 1'})"
        if expr.value is None:
            function = "sum" if expr.how == "count" else "any"
            clauses, brackets = [self.text(where, at, index), loop], "{}"
        else:
            item = self.text(expr.value, index, index)
            item = item if by is None else f"({self.text(by, index, index)}, {item})"
            test = [] if where == TRUE else [f"if {self.text(where, at, index, 1)}"]
            function = {"all": "only"}.get(expr.keys.order, expr.keys.order)
            function = function if expr.how == "pick" else expr.how
            clauses, brackets = [item, loop, *test], "[{}]"
        inside = " ".join(clauses)
        if wrapped:
            inside = "\n" + textwrap.indent("\n".join(clauses), "    ") + "\n"
        whole = expr.value == TOKEN and where == TRUE and by is None
        default = [self._nothing(expr)] if expr.how == "pick" and expr.type in _NOTHING else []
        return self._call(function, visible if whole else brackets.format(inside), *default)

    def _direct(self, expr: Gather, at: str, index: str) -> str | None:
        """A pick at a fixed offset, or at a fixed position, needs no loop."""
        place, value = equal_to(expr.keys.where, POSITION), expr.value
        if value is None or expr.keys.by is not None:
            return None
        if isinstance(place, Const) and isinstance(place.value, int) and place.value >= 0:
            target = str(place.value)
            test = f"len(tokens) > {target}" if self.ahead else f"{at} >= {target}"
        elif isinstance(place, Op) and place.op == "-" and place.args[0] == POSITION:
            back = place.args[1]
            if not (isinstance(back, Const) and isinstance(back.value, int) and back.value > 0):
                return None
            target, test = f"{at} - {back.value}", f"{at} >= {back.value}"
        else:
            return None
        if value != TOKEN and not isinstance(value, Variable):
            return None  # Its text would hold the index where it needs brackets.
        return f"{self.text(value, target, index, 1)} if {test} else {self._nothing(expr)}"

    def _visible(self, at: str) -> str:
        return "tokens" if self.ahead else f"tokens[:{at} + 1]"

    def _nothing(self, expr: Expr) -> str:
        self.called.add(text := _NOTHING.get(expr.type, "None"))
        return text

    def _call(self, function: str, *arguments: str) -> str:
        self.called.add(function)
        return f"{function}({', '.join(arguments)})"

    def _constant(self, stem: str, items: Sequence[str], brackets: str) -> str:
        """A literal; or, if that is long, a name for it at the top of the file."""
        text = f"{brackets[0]}{', '.join(items)}{brackets[1]}"
        if len(text) <= _LONGEST_LITERAL:
            return text
        if not self.hoists:
            return f"{brackets[0]}{', '.join(items[:3])}, …{brackets[1]}" if items[3:] else text
        if text not in self._names:
            taken = sum(name.startswith(stem) for name in self.constants)
            name = self._names[text] = f"{stem}_{taken + 1}" if taken else stem
            lines = ["   "]
            for item in items:
                if len(lines[-1]) + len(item) > _WIDTH and lines[-1].strip():
                    lines.append("   ")
                lines[-1] += f" {item},"
            self.constants[name] = "\n".join([f"{name} = {brackets[0]}", *lines, brackets[1]])
        return self._names[text]


def equal_to(where: Expr, of: Expr) -> Expr | None:
    """If the whole condition is that the key's `of` equals something at the query, that."""
    if isinstance(where, Op) and where.op == "==":
        left, right = where.args
        if left == key(of) and not right.reads_key:
            return right
    return None


def sought(expr: Expr) -> Expr | None:
    """If the expression says whether some token was seen, that token."""
    if isinstance(expr, Gather) and expr.how == "seen":
        return equal_to(expr.keys.where, TOKEN)
    return None


def _literal(value: Any) -> str:
    return repr(list(value) if isinstance(value, tuple) else value)


def _tuple(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"({', '.join(items)})"
