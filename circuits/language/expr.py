"""An expression has one value at every position of an input. These are the ones all others use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.language.operators import OPERATORS
from circuits.language.printer import Binding, Code, Printer, literal
from circuits.language.tree import Node, rewrite
from circuits.language.values import NAME, TRUTH, Codes, Value, as_value, names_in, type_of


class Expr(Node):
    """Combine with `+ - * // %`, `< <= > >=`, `.eq`, `.ne`, `.among`, and `& | ~` for logic.

    A new kind is a frozen dataclass. Its fields that are expressions are its `parts`, and it is at
    once a condition, a rule and a program's line:

    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True, repr=False, eq=False)
    ... class IsUpper(program.Expr, kind="is upper"):
    ...     name: program.Expr
    ...     type = "truth"
    ...
    ...     def combine(self, parts, codes):
    ...         return codes.map(lambda name: str(name).isupper(), parts[0]) > 0
    ...
    ...     def python(self, printer):
    ...         return f"str({printer.operand(self.name)}).isupper()"
    >>> force.last(IsUpper(program.TOKEN))
    <the last of positions p where str(tokens[p]).isupper()>
    """

    @property
    def type(self) -> str:
        """`name`, `number`, `truth` or `set`; for a rule, `attention`."""
        raise NotImplementedError

    def combine(self, parts: Sequence[Tensor], codes: Codes) -> Tensor:
        """Its values from those of its parts, which broadcast together.

        A truth is a boolean tensor, and the others are float64. A name is its number in `codes`.
        """
        raise NotImplementedError

    def python(self, printer: Printer) -> Code:
        """The Python that gives its value. Each part's text must come from `printer.operand`."""
        raise NotImplementedError

    def _long_python(self, printer: Printer) -> str:
        """The same on several lines, for when one is too long."""
        return printer.text(self)

    def _negated_python(self, printer: Printer) -> Code:
        return f"not {printer.text(self, Binding.ATOM)}", Binding.NOT

    def _simpler(self) -> "Expr":
        """An equivalent expression, given that its parts are simplified."""
        return self

    @property
    def _names(self) -> tuple[str, ...]:
        """The tokens and outputs that it names itself, apart from its parts."""
        return ()

    @property
    def _stands_alone(self) -> bool:
        """Whether its Python needs nothing but the names of an input's tokens."""
        return True

    @cached_property
    def parts(self) -> tuple["Expr", ...]:
        """What its value is computed from."""
        if any(hasattr(value, "expr") and not isinstance(value, Node) for value in self._values):
            raise CircuitsError(
                f"A part of {type(self).__name__} is a Where or a Rule. Give its `.expr`."
            )
        return tuple(child for child in self._children() if isinstance(child, Expr))

    @cached_property
    def reads_key(self) -> bool:
        """Whether it has a value only for a pair of a query and a key."""
        return any(part.reads_key for part in self.parts)

    def below(self) -> list["Expr"]:
        """Everything that it is computed from, each once and after its own parts; then itself."""
        return [*self._below, self]

    @cached_property
    def _below(self) -> tuple["Expr", ...]:
        return tuple(dict.fromkeys(expr for part in self.parts for expr in part.below()))

    def simplified(self) -> "Expr":
        """An equivalent expression without repeated, idle or unreachable parts."""
        return rewrite(self, lambda _, node: node._simpler() if isinstance(node, Expr) else node)

    def __str__(self) -> str:
        return Printer().text(self)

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
        return hash((self.kind, self._values))

    def __getstate__(self) -> dict[str, Any]:
        return self._fields()  # Without the hash, which differs between processes.

    def eq(self, other: Any) -> "Expr":
        return Op("==", (self, as_expr(other)))

    def ne(self, other: Any) -> "Expr":
        return Op("!=", (self, as_expr(other)))

    def among(self, *names: str | int | None) -> "Expr":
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

    def __floordiv__(self, divisor: int) -> "Expr":
        return Op("//", (self, as_expr(divisor)))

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
        return all_of(self, other)

    def __or__(self, other: Any) -> "Expr":
        return Op("or", (*operands("or", self), *operands("or", other)))

    __rand__, __ror__ = __and__, __or__  # So that a stray `==` on the left is named too.

    def __invert__(self) -> "Expr":
        if is_op(self, "not"):
            return self.parts[0]
        if is_op(self, "==", "!="):
            return Op("!=" if is_op(self, "==") else "==", self.parts)
        return Op("not", (self,))

    def __bool__(self) -> bool:
        raise CircuitsError("An expression has no truth value of its own. Use &, | and ~.")


@runtime_checkable
class HoldsExpr(Protocol):
    """A `Where` or a `Rule`, which stands for its expression wherever one is wanted."""

    expr: Expr


@dataclass(frozen=True, repr=False, eq=False)
class Const(Expr, kind="constant"):
    value: Value

    def __post_init__(self) -> None:
        type_of(self.value)

    @property
    def type(self) -> str:
        return type_of(self.value)

    @property
    def _names(self) -> tuple[str, ...]:
        return names_in(self.value)

    def combine(self, parts: Sequence[Tensor], codes: Codes) -> Tensor:
        return torch.tensor(codes.encode(self.value, self.type), dtype=torch.float64)

    def python(self, printer: Printer) -> Code:
        return literal(self.value), Binding.ATOM


@dataclass(frozen=True, repr=False, eq=False)
class Op(Expr, kind="operator"):
    """One of the `OPERATORS`. `if` takes a condition and two values; `in` a value and constants."""

    op: str
    args: tuple[Expr, ...] = ()

    def __post_init__(self) -> None:
        types = [require_expr(arg, "An operand").type for arg in self.args]
        if self.op not in OPERATORS:
            raise CircuitsError(f"A program has no operation {self.op!r}.")
        require_types(f"`{self.op}`", OPERATORS[self.op].takes, *types)
        if self.op in ("==", "!=", "in") and (others := set(types) - {types[0]}):
            raise CircuitsError(f"A {types[0]} never equals a {min(others)}: {self}.")
        if self.op == "if" and (types[0] != TRUTH or types[1] != types[2]):
            raise CircuitsError("A choice needs a condition and two values of one type.")
        if self.op in ("%", "//") and not (isinstance(self.args[1], Const) and self.args[1].value):
            what = "remainder" if self.op == "%" else "quotient"
            raise CircuitsError(f"A {what} needs a constant modulus that is not zero.")

    @cached_property
    def type(self) -> str:
        return OPERATORS[self.op].gives or self.args[-1].type

    def combine(self, parts: Sequence[Tensor], codes: Codes) -> Tensor:
        return OPERATORS[self.op].apply(parts)

    def python(self, printer: Printer) -> Code:
        op, args, binding = self.op, self.args, OPERATORS[self.op].binding
        if op == "true":
            return "True"
        if op == "not":
            return args[0]._negated_python(printer)
        if op == "in":
            return self._among("in", printer)
        if op == "if":
            condition, then = (printer.text(arg, binding + 1) for arg in args[:2])
            return f"{then} if {condition} else {printer.text(args[2])}", binding
        if op in ("==", "!=") and args[1] == Const(None):
            op = "is" if op == "==" else "is not"
        first = printer.text(args[0], binding + (binding == Binding.COMPARISON))
        rest = [printer.text(arg, binding + 1) for arg in args[1:]]
        return f" {op} ".join([first, *rest]), binding

    def _long_python(self, printer: Printer) -> str:
        if self.op not in ("+", "-"):
            return printer.text(self)
        terms = [printer.text(arg, Binding.PRODUCT) for arg in self.args]
        return "(\n    " + f"\n    {self.op} ".join(terms) + "\n)"

    def _negated_python(self, printer: Printer) -> Code:
        if self.op == "true":
            return "False"
        if self.op == "in":
            return self._among("not in", printer)
        return super()._negated_python(printer)

    def _among(self, word: str, printer: Printer) -> Code:
        names = printer.constant("NAMES", [printer.text(arg) for arg in self.args[1:]], "{}")
        return f"{printer.text(self.args[0], Binding.SUM)} {word} {names}", Binding.COMPARISON

    def _simpler(self) -> Expr:
        if self.op == "and":
            return all_of(*self.args)
        if self.op in ("or", "in"):
            return _merged(operands("or", self))
        if self.op == "if" and (self.args[0] == TRUE or self.args[1] == self.args[2]):
            return self.args[1]
        return ~self.args[0] if self.op == "not" else self


@dataclass(frozen=True, repr=False, eq=False)
class AtKey(Expr, kind="at key"):
    expr: Expr

    reads_key = True

    def __post_init__(self) -> None:
        require_plain(self.expr, "key(...)")

    @property
    def type(self) -> str:
        return self.expr.type

    def python(self, printer: Printer) -> Code:
        return self.expr.python(printer.moved(printer.key_at, printer.key_at))

    def _simpler(self) -> Expr:
        return self if self.expr != TRUE else TRUE


def key(expr: Expr | HoldsExpr) -> Expr:
    """In a condition on keys, the value at the key. Everything else is read at the query.

    >>> print(program.seen(program.key(program.TOKEN).eq(program.TOKEN)))
    tokens[i] in tokens[:i + 1]
    """
    return AtKey(require_expr(expr, "An operand"))


def as_expr(value: Any) -> Expr:
    if isinstance(value, bool):
        return TRUE if value else ~TRUE
    if isinstance(value, Expr) or hasattr(value, "expr"):
        return require_expr(value, "A value")
    return Const(as_value(value))


def require_expr(value: Any, what: str) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, HoldsExpr) and isinstance(value.expr, Expr):
        return value.expr
    if isinstance(value, bool):
        raise CircuitsError(
            f"{what} is Python's own {value}. Write a.eq(b) for a == b, or a.ne(b)."
        )
    raise CircuitsError(f"{what} must be an expression, not {value!r}.")


def require_plain(value: Any, what: str) -> Expr:
    if (expr := require_expr(value, what)).reads_key:
        raise CircuitsError(f"{what} cannot hold key(...), which belongs in a condition on keys.")
    return expr


def require_types(what: str, wanted: Sequence[str], *types: str) -> None:
    if wrong := [type_ for type_ in types if type_ not in wanted]:
        hint = " Read a token as a number with number(token)." if wrong[0] == NAME else ""
        raise CircuitsError(f"{what} takes a {wanted[0]}, not a {wrong[0]}.{hint}")


TRUE: Expr = Op("true")


def is_op(expr: Expr, *ops: str) -> bool:
    return isinstance(expr, Op) and expr.op in ops


def operands(op: str, value: Any) -> tuple[Expr, ...]:
    expr = require_expr(value, "An operand")
    return expr.parts if is_op(expr, op) else (expr,)


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    return () if condition == TRUE else operands("and", condition)


def all_of(*conditions: Any) -> Expr:
    tests = dict.fromkeys(test for condition in conditions for test in operands("and", condition))
    kept = [test for test in tests if test != TRUE] or [TRUE]
    return kept[0] if len(kept) == 1 else Op("and", tuple(kept))


def plus(expr: Expr, shift: int) -> Expr:
    """The sum as one would write it: `x - 1` for `x + -1`, and `x` for `x + 0`."""
    if shift == 0:
        return expr
    return expr + shift if shift > 0 else expr - abs(shift)


def branches(expr: Expr) -> Iterator[tuple[Expr | None, Expr]]:
    """A chain of choices as (condition, value), and last (None, the default)."""
    while is_op(expr, "if"):
        yield expr.parts[0], expr.parts[1]
        expr = expr.parts[2]
    yield None, expr


def membership(expr: Expr) -> tuple[Expr, tuple[Any, ...]] | None:
    """If it says that something is among some constants, that something and the constants."""
    constants = [part.value for part in expr.parts[1:] if isinstance(part, Const)]
    if is_op(expr, "==", "in") and len(constants) == len(expr.parts) - 1:
        return expr.parts[0], tuple(constants)
    return None


def _merged(alternatives: Sequence[Expr]) -> Expr:
    """Their `or`, with one test for all the constants that one value may be."""
    listed: dict[Expr, list[Any]] = {}
    others = []
    for test in (test for alternative in alternatives for test in operands("or", alternative)):
        if (member := membership(test)) and member[0].type in OPERATORS["in"].takes:
            listed.setdefault(member[0], []).extend(member[1])
        else:
            others.append(test)
    tests = [subject.among(*dict.fromkeys(constants)) for subject, constants in listed.items()]
    tests += dict.fromkeys(others)
    return TRUE if TRUE in tests else tests[0] if len(tests) == 1 else Op("or", tuple(tests))
