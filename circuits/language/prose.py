"""An expression in English, for a reader who has not seen the program.

A variable's name stands in backticks, and a token's in quotes. What has no words stays Python.
"""

from collections.abc import Callable, Sequence

from circuits.language.attention import Keys
from circuits.language.expr import TRUE, AtKey, Const, Expr, Op, branches, conjuncts, is_op, key
from circuits.language.functions import Name, Number, Rank
from circuits.language.gathers import EARLIER, UP_TO, Gather
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.loops import equal_to
from circuits.language.operators import OPERATORS
from circuits.language.tables import Lookup, Members
from circuits.language.values import TRUTH
from circuits.language.variables import Variable
from circuits.table import listing

_LONGEST, _LISTED = 330, 6  # characters; tokens or entries
_SIGNS = {"-": "−", "*": "×", "%": "mod", "<=": "≤", ">=": "≥", "==": "is", "!=": "is not"}
_COMPARISONS = {"<": "is below", ">": "is above", "<=": "is at most", ">=": "is at least"}
_ORDERS = {"all": "the", "first": "the first", "last": "the last"}


class Prose:
    """With `ahead`, keys include later positions. The query's position is called i."""

    def __init__(self, ahead: bool = False, it: Expr | None = None, keyed: bool = False) -> None:
        """Within a condition on keys it is `keyed`, and may speak of one value there as `it`."""
        self.so_far, self._ahead = "" if ahead else " so far", ahead
        self._it, self._current = it, "the current " * keyed

    def meaning(self, expr: Expr) -> str:
        """What a variable with this expression is. Of a long one, only what it reads is said."""
        said = self.value(expr)
        if len(said) <= _LONGEST:
            return said
        return f"a longer {'condition on' if expr.type == TRUTH else 'function of'} {_read(expr)}"

    def places(self, where: Expr) -> str:
        """Where a variable exists, such as `at positions 9 to 11`; or nothing, for everywhere."""
        tests = conjuncts(where)
        bounds = {t.op: t.parts[1] for t in tests if _bounds_position(t) and isinstance(t, Op)}
        said = [f"where {self.test(test)}" for test in tests if not _bounds_position(test)]
        if "==" in bounds:
            said.insert(0, f"at position {bounds['==']}")
        elif len(bounds) == 2:
            said.insert(0, f"at positions {bounds['>=']} to {bounds['<=']}")
        elif bounds:
            start = f"from position {bounds['>=']} on" if ">=" in bounds else ""
            said.insert(0, start or f"up to position {bounds['<=']}")
        return " and ".join(said)

    def value(self, expr: Expr) -> str:
        """A noun phrase."""
        if isinstance(expr, Variable):
            return f"{self._current}`{expr.name}`" if is_named(expr) else self.value(expr.expr)
        if isinstance(expr, Const):
            return _literal(expr.value)
        if expr in (TOKEN, POSITION):
            return "i" if expr == POSITION else "the current token"
        if isinstance(expr, AtKey):
            return self._at_key(expr.expr)
        if isinstance(expr, Number | Name):
            return self.value(expr.parts[0])  # A reader takes a numeral for its number.
        if isinstance(expr, Rank):
            return f"the rank of {self.value(expr.name)}"
        if isinstance(expr, Lookup):
            return self._table(expr)
        if isinstance(expr, Members):
            cases = zip(expr.outputs, expr.conditions, strict=True)
            return "the set with " + "; ".join(f"{o!r} if {self.test(c)}" for o, c in cases)
        if expr.type == TRUTH:
            return f"whether {self.test(expr)}"
        if isinstance(expr, Gather):
            return self._gathered(expr)
        if is_op(expr, "if"):
            return self._choice(expr, self.value)
        return self._arithmetic(expr) if isinstance(expr, Op) else str(expr)

    def test(self, expr: Expr) -> str:
        """A clause that is true or false."""
        if is_named(expr):
            return f"{self.value(expr)} holds"
        if isinstance(expr, Variable):
            return self.test(expr.expr)
        if isinstance(expr, AtKey):
            return f"{self.value(expr)} holds" if is_named(expr.expr) else self._keyed(expr.expr)
        if isinstance(expr, Gather):
            if expr.sought is not None:
                return f"{self.value(expr.sought)} {'occurs' if self._ahead else 'has occurred'}"
            if expr.how == "seen":
                return f"there is any {self._keys(expr.keys.where, 'position')}"
            return f"{self._gathered(expr)} holds"
        if not isinstance(expr, Op) or expr == TRUE:
            return str(expr)
        if expr.op in ("and", "or"):
            clauses = [
                f"({self.test(part)})" if is_op(part, "and", "or", "if") else self.test(part)
                for part in expr.parts
            ]
            return f" {expr.op} ".join(clauses)
        if expr.op == "if":
            return self._cases(expr)
        negated = expr.op == "not"
        if is_op(among := expr.parts[0] if negated else expr, "in"):
            subject, *names = map(self.value, among.parts)
            return f"{subject} is {'none of ' * negated}{_some(names, 'and' if negated else 'or')}"
        if negated and (clause := self.test(expr.parts[0])).startswith("there is any "):
            return clause.replace("any", "no", 1)
        if negated:
            return f"it is false that {self.test(expr.parts[0])}"
        if expr.parts[1] == Const(None):
            return f"{self.value(expr.parts[0])} {'is missing' if expr.op == '==' else 'exists'}"
        left, right = map(self.value, expr.parts)
        signs = _SIGNS | _COMPARISONS if left == "it" else _SIGNS
        return f"{left} {signs.get(expr.op, expr.op)} {right}"

    def _keyed(self, test: Expr) -> str:
        """A whole condition that is read at the key."""
        if isinstance(test, Op):
            parts = [part if isinstance(part, Const) else key(part) for part in test.parts]
            return self.test(Op(test.op, tuple(parts)))
        return f"{Prose(self._ahead).test(test)} there"

    def _cases(self, expr: Expr) -> str:
        cases = [*branches(expr)]
        if all(then == TRUE for _, then in cases[:-1]):
            return "; or ".join(self.test(then if test is None else test) for test, then in cases)
        return self._choice(expr, self.test)

    def _choice(self, expr: Expr, words: Callable[[Expr], str]) -> str:
        return ", ".join(
            f"and otherwise {words(then)}"
            if test is None
            else f"{words(then)} if {self.test(test)}"
            for test, then in branches(expr)
        )

    def _at_key(self, expr: Expr) -> str:
        inner = expr.parts[0] if isinstance(expr, Number) else expr
        if inner == self._it:
            return "it"
        if inner in (TOKEN, POSITION):
            return "its position" if inner == POSITION else "its token"
        there = Prose(self._ahead).value(expr).replace("the current token", "its token")
        return f"its {there}" if is_named(inner) else f"{there} there"

    def _arithmetic(self, expr: Op) -> str:
        sought = [_sought(part) for part in expr.parts]
        if expr.op == "+" and all(sought):
            return f"how many of {listing(sought)} {'occur' if self._ahead else 'have occurred'}"
        terms = []
        for index, part in enumerate(expr.parts):
            loose = isinstance(part, Op) and (
                OPERATORS[part.op].binding < OPERATORS[expr.op].binding + bool(index)
            )
            wordy = isinstance(part, Gather | Lookup)
            terms.append(f"({self.value(part)})" if loose or wordy else self.value(part))
        return f" {_SIGNS.get(expr.op, expr.op)} ".join(terms)

    def _table(self, table: Lookup) -> str:
        read = listing([self.value(part) for part in table.inputs])
        if len(table.inputs) > 1 or len(table.entries) > _LISTED:
            return f"a table's entry for {read}"
        rows = [f"{_literal(given)} gives {_literal(result)}" for given, result in table.entries]
        return f"a value for {read} ({', '.join(rows)}, any other {_literal(table.default)})"

    def _gathered(self, gather: Gather) -> str:
        where, value = gather.keys.where, gather.value
        if value is None:
            if (token := equal_to(where, TOKEN)) is not None:
                return f"the count of {self.value(token)}{self.so_far}"
            return f"the number of {self._keys(where, 'positions')}"
        if gather.how == "pick":
            return self._picked(gather.keys, value)
        if gather.how in ("commonest", "rarest"):
            return f"the {gather.how} {self._noun(value)} of {self._every(where)}"
        word = "sum" if gather.how == "total" else "mean"
        if value == Number(TOKEN):
            place = f"at {self._every(where)}" if conjuncts(where) else self.so_far.strip()
            return f"the {word} of the numbers {place}".strip()
        term = self.value(value).replace("the current token", "the token")
        return f"the {word}, over {self._every(where)}, of {term}"

    def _picked(self, keys: Keys, value: Expr) -> str:
        noun = self._noun(value)
        if (place := self._indices(keys.where)) and keys.by is None:
            return f"the {noun} at {place}"
        if keys.by is None and value in (TOKEN, POSITION):
            return f"{_ORDERS[keys.order]} {self._keys(keys.where, noun, value)}"
        if keys.by is None:
            return f"the {noun} at {_ORDERS[keys.order]} {self._keys(keys.where, 'position')}"
        if value == TOKEN and keys.by == Number(TOKEN):
            return f"the {keys.order} {self._keys(keys.where, 'number', TOKEN)}"
        among = self._every(keys.where)
        return f"the {noun} with the {keys.order} {self._noun(keys.by)}, of {among}"

    def _noun(self, value: Expr) -> str:
        words = {TOKEN: "token", POSITION: "position", Number(TOKEN): "number"}
        return words.get(value) or f"value of {self.value(value)}"

    def _every(self, where: Expr) -> str:
        return self._indices(where) or f"all {self._keys(where, 'positions')}"

    def _indices(self, where: Expr) -> str:
        """Such as `positions i − 4 and i − 9`, if the keys are only listed."""
        tests = where.parts if is_op(where, "or") else [where]
        places = [place for test in tests if (place := equal_to(test, POSITION)) is not None]
        if len(places) < len(tests):
            return ""
        said = [f"({text})" if text[:3] == "the" else text for text in map(self.value, places)]
        return f"position{'s' * (len(places) > 1)} {listing(said)}"

    def _keys(self, where: Expr, noun: str, it: Expr | None = None) -> str:
        """Such as `earlier position where its token is 'w'`."""
        tests = [test for test in conjuncts(where) if test not in (EARLIER, UP_TO)]
        earlier = EARLIER in conjuncts(where)
        limit = " so far" if UP_TO in conjuncts(where) else self.so_far
        said = f"earlier {noun}" if earlier else f"{noun}{limit}"
        if not tests:
            return said
        inner = Prose(self._ahead, it, keyed=True)
        clauses = [f"({inner.test(t)})" if is_op(t, "or") else inner.test(t) for t in tests]
        joined = " and ".join(clauses)
        if joined.startswith(("it ", "its ")):
            first, _, rest = joined.partition(" ")
            rest = rest.replace(" and its ", " and whose ").replace(" and it ", " and that ")
            return f"{said} {'that' if first == 'it' else 'whose'} {rest}"
        return f"{said} where {joined}"


def is_named(expr: Expr) -> bool:
    """Whether prose calls it by name. A step that only says that a token occurred is not."""
    return isinstance(expr, Variable) and bool(expr.sites or not _sought(expr))


def _sought(expr: Expr) -> str:
    """The token, if this is a step that says whether one occurred."""
    inner = expr.expr if isinstance(expr, Variable) and not expr.sites else expr
    token = inner.sought if isinstance(inner, Gather) else None
    return _literal(token.value) if isinstance(token, Const) else ""


def _bounds_position(test: Expr) -> bool:
    return (
        is_op(test, "==", ">=", "<=")
        and test.parts[0] == POSITION
        and isinstance(test.parts[1], Const)
    )


def _read(expr: Expr) -> str:
    def names(part: Expr) -> list[str]:
        if is_named(part) or part in (TOKEN, POSITION):
            return ["the position" if part == POSITION else Prose().value(part)]
        return [name for inner in part.parts for name in names(inner)]

    said = (name.replace("the current token", "the tokens") for name in names(expr))
    return listing(sorted(set(said)) or ["nothing"])


def _some(names: Sequence[str], word: str) -> str:
    others = f"{'one of ' * (word == 'or')}{len(names) - 3} others"
    return listing([*names[:3], others] if len(names) > _LISTED else names, word)


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(repr, value))}}}"
    return "nothing" if value is None else repr(value)
