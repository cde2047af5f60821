"""Formulas and terms as Python objects. Equal expressions are one object, so sharing is free."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from circuits.errors import CircuitsError
from models.formulas.expression import COMPARISONS, Expression
from models.settings import require_range

MAX_NESTING, MAX_CONSTANT = 500, 10**15

# For each operation: its operands' types (F a formula, T a term, * any number), and its own.
_SIGNATURES = {
    "symbol": ("", "F"), "true": ("", "F"), "false": ("", "F"), "position": ("", "F"),
    "not": ("F", "F"), "and": ("F*", "F"), "or": ("F*", "F"),
    **dict.fromkeys(COMPARISONS, ("TT", "F")),
    "constant": ("", "T"), "#": ("F", "T"), "+": ("T*", "T"), "*": ("T", "T"),
    "min": ("TT", "T"), "max": ("TT", "T"), "if": ("FTT", "T"),
}  # fmt: skip


class Formula(Expression):
    """True or false at each position. Combine formulas with `&`, `|` and `~`."""

    def __and__(self, other: "Formula") -> "Formula":
        return make("and", (self, other))

    def __or__(self, other: "Formula") -> "Formula":
        return make("or", (self, other))

    def __invert__(self) -> "Formula":
        return make("not", (self,))

    def __reduce__(self) -> tuple[Any, ...]:
        return make, (self.op, self.args, self.value)


class Term(Expression):
    """Compare with `<`, `<=`, `>=`, `>`, `.eq` and `.ne`; `==` is Python's own."""

    def __add__(self, other: object) -> "Term":
        return make("+", (self, other))

    def __radd__(self, other: object) -> "Term":
        return make("+", (other, self))

    def __mul__(self, factor: object) -> "Term":
        return make("*", (self,), factor)

    __rmul__ = __mul__

    def __neg__(self) -> "Term":
        return negative(self)

    def __sub__(self, other: object) -> "Term":
        return self + negative(other)

    def __rsub__(self, other: object) -> "Term":
        return make("+", (other, -self))

    def __lt__(self, other: object) -> Formula:
        return make("<", (self, other))

    def __le__(self, other: object) -> Formula:
        return make("<=", (self, other))

    def __ge__(self, other: object) -> Formula:
        return make(">=", (self, other))

    def __gt__(self, other: object) -> Formula:
        return make(">", (self, other))

    def eq(self, other: object) -> Formula:
        return make("=", (self, other))

    def ne(self, other: object) -> Formula:
        return make("!=", (self, other))

    def __reduce__(self) -> tuple[Any, ...]:
        return make, (self.op, self.args, self.value)


_INTERNED: WeakValueDictionary[Any, Expression] = WeakValueDictionary()


def make(op: str, operands: Sequence[object] = (), value: Any = None) -> Any:
    """The one node for this operation, after a type check."""
    args: Any = tuple(constant(each) if type(each) is int else each for each in operands)
    takes, gives = _SIGNATURES[op]
    for arg, wanted in zip(args, takes[0] * len(args) if "*" in takes else takes, strict=True):
        if not isinstance(arg, Formula if wanted == "F" else Term):
            needs = "a formula (true or false)" if wanted == "F" else "a term (a number)"
            raise CircuitsError(f"'{op}' needs {needs}, but {repr(arg)[:60]} is not one.")
    if op in ("constant", "*") and not (type(value) is int and abs(value) <= MAX_CONSTANT):
        raise CircuitsError(
            f"A constant or a factor must be an integer of at most 10^15, not {repr(value)[:60]}."
        )
    if op == "symbol" and not (isinstance(value, str) and value and value.isprintable()):
        raise CircuitsError(f"A symbol is some printable text, not {value!r}.")
    if op == "*" and args[0].op == "constant":
        return constant(value * args[0].value)
    nesting = 1 + max((arg.nesting for arg in args), default=0)
    if nesting > MAX_NESTING:
        raise CircuitsError(f"Expressions nest deeper than the limit of {MAX_NESTING}.")
    depth = (op == "#") + max((arg.depth for arg in args), default=0)
    node = (Formula if gives == "F" else Term)(op, args, value, depth, nesting)
    return _INTERNED.setdefault((op, args, value), node)


def symbol(name: str) -> Formula:
    """True at positions that hold this symbol.

    >>> models.logic.accepts(symbol("b"), "aab")
    True
    """
    return make("symbol", value=name)


def position_is(remainder: int, modulo: int) -> Formula:
    """True where the position leaves this remainder. The first symbol is at 1, the empty word at 0.

    >>> models.logic.trace(position_is(1, modulo=3), "aaaa")["accept"]
    [False, True, False, False, True]
    """
    require_range(1, MAX_CONSTANT, **{"The modulus": modulo})
    require_range(0, modulo - 1, **{f"A remainder modulo {modulo}": remainder})
    return make("position", value=(int(remainder), int(modulo)))


def constant(value: int) -> Term:
    """A term that is this whole number at every position.

    >>> models.logic.accepts(constant(2) <= count("a"), "aba")
    True
    """
    return make("constant", value=value)


def count(formula: Formula | str) -> Term:
    """How many positions up to and including this one satisfy a formula, or hold a symbol.

    >>> models.logic.accepts(count("a") > 2 * count("b"), "aaab")
    True
    """
    return make("#", (symbol(formula) if isinstance(formula, str) else formula,))


def minimum(x: object, y: object) -> Term:
    """The smaller of two terms.

    >>> models.logic.accepts(minimum(count("a"), count("b")).eq(1), "aab")
    True
    """
    return make("min", (x, y))


def maximum(x: object, y: object) -> Term:
    """The larger of two terms.

    >>> models.logic.accepts(maximum(count("a"), count("b")).eq(2), "aab")
    True
    """
    return make("max", (x, y))


def if_else(condition: object, x: object, y: object) -> Term:
    """The term `x` where the condition holds, and `y` elsewhere.

    >>> own = if_else(symbol("a"), count("a"), count("b"))
    >>> models.logic.accepts(own.eq(1), "aab")
    True
    """
    return make("if", (condition, x, y))


def negative(term: Any) -> Term:
    if not isinstance(term, Term | int):
        raise CircuitsError(f"'-' needs a term (a number), but {repr(term)[:60]} is not one.")
    return make("*", (term,), -1)


TRUE: Formula = make("true")
FALSE: Formula = make("false")
