"""The expressions of a program. Each has one value at every position of an input."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from circuits.errors import CircuitsError
from circuits.language.tree import Node

Value = str | int | float | tuple[str, ...] | None
"""A name, a number, a set of names in sorted order, or None for nothing."""

NAME, NUMBER, TRUTH, SET = "name", "number", "truth", "set"
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
ORDERS = ("all", "first", "last", "smallest", "largest")
_GIVES = {"token": NAME, "name": NAME, "true": TRUTH, "in": TRUTH, "members": SET}
_GIVES |= dict.fromkeys(("position", "number", "rank", "+", "-", "*", "%"), NUMBER)
_GIVES |= dict.fromkeys((*COMPARISONS, "and", "or", "not"), TRUTH)
_NEEDS: dict[str, tuple[str, ...]] = {}
_NEEDS |= dict.fromkeys(("+", "-", "*", "%", "<", "<=", ">", ">="), (NUMBER, TRUTH))
_NEEDS |= dict.fromkeys(("and", "or", "not"), (TRUTH,))
_NEEDS |= dict.fromkeys(("number", "rank", "in"), (NAME,))


class Expr(Node):
    """Combine with `+ - * %`, `< <= > >=`, `.eq`, `.ne`, `.among`, and `& | ~` for logic."""

    @property
    def type(self) -> str:
        """`name`, `number`, `truth` or `set`."""
        raise NotImplementedError

    @property
    def parts(self) -> tuple["Expr", ...]:
        """What its value is computed from."""
        return ()

    @cached_property
    def reads_key(self) -> bool:
        """Whether it has a value only for a pair of a query and a key."""
        return any(part.reads_key for part in self.parts)

    def below(self) -> list["Expr"]:
        """Everything that it is computed from, each once and after its own parts; then itself."""
        return [*self._below, self]

    @cached_property
    def _below(self) -> tuple["Expr", ...]:
        return tuple(dict.fromkeys(each for part in self.parts for each in part.below()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return False
        return self._hash == other._hash and self._values == other._values

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _values(self) -> tuple[Any, ...]:
        return tuple(self._fields().values())

    @cached_property
    def _hash(self) -> int:
        """Kept, since expressions are the keys of every cache and a tree is slow to hash."""
        return hash(self._values)

    def __getstate__(self) -> dict[str, Any]:
        return self._fields()  # Without the hash, which differs between processes.

    def eq(self, other: Any) -> "Expr":
        return Op("==", (self, as_expr(other)))

    def ne(self, other: Any) -> "Expr":
        return Op("!=", (self, as_expr(other)))

    def among(self, *names: str | None) -> "Expr":
        return self.eq(names[0]) if len(names) == 1 else Op("in", (self, *map(Const, names)))

    def __add__(self, other: Any) -> "Expr":
        return Op("+", (*operands("+", self), as_expr(other)))

    def __radd__(self, other: Any) -> "Expr":
        return self if other == 0 else as_expr(other) + self  # So that `sum` works.

    def __sub__(self, other: Any) -> "Expr":
        return Op("-", (self, as_expr(other)))

    def __rsub__(self, other: Any) -> "Expr":
        return as_expr(other) - self

    def __mul__(self, other: Any) -> "Expr":
        return Op("*", (as_expr(other), self))

    __rmul__ = __mul__

    def __mod__(self, modulus: int) -> "Expr":
        return Op("%", (self, as_expr(modulus)))

    def __lt__(self, other: Any) -> "Expr":
        return Op("<", (self, as_expr(other)))

    def __le__(self, other: Any) -> "Expr":
        return Op("<=", (self, as_expr(other)))

    def __gt__(self, other: Any) -> "Expr":
        return Op(">", (self, as_expr(other)))

    def __ge__(self, other: Any) -> "Expr":
        return Op(">=", (self, as_expr(other)))

    def __and__(self, other: Any) -> "Expr":
        parts = [each for side in (self, other) for each in operands("and", side)]
        parts = [each for each in dict.fromkeys(parts) if each != TRUE] or [TRUE]
        return parts[0] if len(parts) == 1 else Op("and", tuple(parts))

    def __or__(self, other: Any) -> "Expr":
        return Op("or", (*operands("or", self), *operands("or", other)))

    __rand__, __ror__ = __and__, __or__  # So that a stray `==` on the left is named too.

    def __invert__(self) -> "Expr":
        if isinstance(self, Op) and self.op == "not":
            return self.args[0]
        if isinstance(self, Op) and self.op in ("==", "!="):
            return Op("!=" if self.op == "==" else "==", self.args)
        return Op("not", (self,))

    def __bool__(self) -> bool:
        raise CircuitsError("An expression has no truth value of its own. Use &, | and ~.")

    def __str__(self) -> str:
        from circuits.program.printer import expression

        return expression(self)


@dataclass(frozen=True, repr=False, eq=False)
class Const(Expr, kind="program.constant"):
    value: Value

    def __post_init__(self) -> None:
        _type_of(self.value)

    @property
    def type(self) -> str:
        return _type_of(self.value)


@dataclass(frozen=True, repr=False, eq=False)
class Op(Expr, kind="program.operation"):
    """`if` takes a condition and two values; `in` and `rank` a name, and then constants; and
    `members` an output and its condition in turn, and last the set that stands for an empty one.
    """

    op: str
    args: tuple[Expr, ...] = ()

    def __post_init__(self) -> None:
        types = [require_expr(arg, "An operand").type for arg in self.args]
        if self.op not in (*_GIVES, "if", "key"):
            raise CircuitsError(f"A program has no operation {self.op!r}.")
        if wrong := [each for each in types if each not in _NEEDS.get(self.op, types)]:
            hint = " Read a token as a number with number(token)." if wrong[0] == NAME else ""
            raise CircuitsError(
                f"`{self.op}` takes a {_NEEDS[self.op][0]}, not a {wrong[0]}.{hint}"
            )
        if self.op in ("==", "!=") and types[0] != types[1]:
            raise CircuitsError(f"A {types[0]} never equals a {types[1]}: {self}.")
        if self.op == "if" and (types[0] != TRUTH or types[1] != types[2]):
            raise CircuitsError("A choice needs a condition and two values of one type.")
        if self.op == "members" and set(types[1:-1:2]) != {TRUTH}:
            raise CircuitsError("A set needs at least one output, and a condition for each.")
        if self.op == "name" and types[0] not in (NUMBER, TRUTH):
            raise CircuitsError(f"name(...) takes a number, not a {types[0]}.")
        if self.op == "%" and not (isinstance(self.args[1], Const) and self.args[1].value):
            raise CircuitsError("A remainder needs a constant modulus that is not zero.")
        if self.op == "key":
            require_plain(self.args[0], "key(...)")

    @cached_property
    def type(self) -> str:
        return _GIVES.get(self.op) or self.args[-1].type

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.args

    @cached_property
    def reads_key(self) -> bool:
        return self.op == "key" or any(arg.reads_key for arg in self.args)


@dataclass(frozen=True, repr=False, eq=False)
class Lookup(Expr, kind="program.table"):
    """A small table. Each entry holds a value of every input, and then the result."""

    inputs: tuple[Expr, ...]
    entries: tuple[tuple[Value, ...], ...]
    default: Value

    def __post_init__(self) -> None:
        wanted = [NUMBER if each.type == TRUTH else each.type for each in self.inputs]
        for entry in self.entries:
            if [_type_of(each) for each in entry] != [*wanted, self.type]:
                raise CircuitsError(
                    f"This table takes {' and '.join(wanted)} to a {self.type}, as its default "
                    f"is; the entry {entry!r} does not."
                )

    @property
    def type(self) -> str:
        return _type_of(self.default)

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.inputs


TOKEN = Op("token")
"""The name of the token here."""
POSITION = Op("position")
"""Counted from 0, at the input's first token."""
TRUE = Op("true")


@dataclass(frozen=True, repr=False)
class Keys(Node, kind="program.keys"):
    """The positions that a query selects: all `where` holds, or the one of them that `order` says.

    `smallest` and `largest` go `by` a number at the key; ties go to the earliest.
    """

    where: Expr = TRUE
    order: str = "all"
    by: Expr | None = None

    def __post_init__(self) -> None:
        if require_expr(self.where, "A condition on keys").type != TRUTH:
            raise CircuitsError(f"Keys are chosen by a condition, not by a {self.where.type}.")
        if self.order not in ORDERS:
            raise CircuitsError(f"An order is one of {', '.join(ORDERS)}; not {self.order!r}.")
        if (self.order in ("smallest", "largest")) != (self.by is not None):
            raise CircuitsError("`by` goes with the orders smallest and largest, which need it.")
        if self.by is not None and require_plain(self.by, "`by`").type != NUMBER:
            raise CircuitsError(f"Keys are ordered by a number, not by a {self.by.type}.")

    def __str__(self) -> str:
        from circuits.program.printer import keys

        return keys(self)


@dataclass(frozen=True, repr=False, eq=False)
class Gather(Expr, kind="program.gather"):
    """What a query learns from its keys: a `pick`, a `count`, `seen`, `commonest` or `rarest`."""

    how: str
    keys: Keys
    value: Expr | None = None

    reads_key = False

    def __post_init__(self) -> None:
        if self.how not in ("pick", "count", "seen", "commonest", "rarest"):
            raise CircuitsError(f"A program cannot gather by {self.how!r}.")
        if (self.value is None) != (self.how in ("count", "seen")):
            raise CircuitsError(f"A {self.how} cannot have the value {self.value}.")
        if self.how != "pick" and self.keys.order != "all":
            raise CircuitsError(f"A {self.how} goes over all its keys, so takes no order.")
        if self.value is not None:
            types = (NAME, NUMBER, TRUTH) if self.how == "pick" else (NAME,)
            if require_plain(self.value, "A gathered value").type not in types:
                raise CircuitsError(f"A {self.how} cannot be of a {self.value.type}.")

    @property
    def type(self) -> str:
        if self.value is not None:
            return self.value.type
        return NUMBER if self.how == "count" else TRUTH

    @property
    def parts(self) -> tuple[Expr, ...]:
        return tuple(e for e in (self.keys.where, self.keys.by, self.value) if e is not None)


def as_expr(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, bool):
        return TRUE if value else ~TRUE
    return Const(as_value(value))


def as_value(value: Any) -> Value:
    if isinstance(value, set | frozenset | list | tuple):
        return tuple(sorted(set(value), key=str))
    return int(value) if isinstance(value, bool) else value


def key(expr: Expr) -> Expr:
    """In a condition on keys, the value at the key. Everything else is read at the query.

    >>> print(program.seen(program.key(program.TOKEN).eq(program.TOKEN)))
    tokens[i] in tokens[:i + 1]
    """
    return Op("key", (expr,))


def require_expr(value: Any, what: str) -> Expr:
    if isinstance(value, bool):
        raise CircuitsError(
            f"{what} is Python's own {value}. Write a.eq(b) for a == b, or a.ne(b)."
        )
    if not isinstance(value, Expr):
        raise CircuitsError(f"{what} must be an expression, not {value!r}.")
    return value


def require_plain(expr: Any, what: str) -> Expr:
    if require_expr(expr, what).reads_key:
        raise CircuitsError(f"{what} cannot hold key(...), which belongs in a condition on keys.")
    return expr


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    return () if condition == TRUE else operands("and", condition)


def operands(op: str, expr: Any) -> tuple[Expr, ...]:
    require_expr(expr, "An operand")
    return expr.args if isinstance(expr, Op) and expr.op == op else (expr,)


def _type_of(value: Any) -> str:
    if value is None or isinstance(value, str):
        return NAME
    if isinstance(value, tuple) and all(isinstance(each, str) for each in value):
        return SET
    if type(value) in (int, float) and math.isfinite(value):
        return NUMBER
    raise CircuitsError(f"A program's values are names, numbers and sets of names, not {value!r}.")
