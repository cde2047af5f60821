"""An expression in English, for a reader who has not seen the program.

A variable's name stands in backticks, and a token's in quotes. What has no words stays Python.
Finished text is never searched and replaced, since a token's name may hold any words.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from circuits.language.attention import Keys
from circuits.language.expr import TRUE, AtKey, Const, Expr, Op, branches, conjuncts, is_op
from circuits.language.functions import Name, Number, Rank
from circuits.language.gathers import EARLIER, UP_TO, Gather, seen_symbol
from circuits.language.inputs import POSITION, TOKEN, position_bound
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
_DENIAL = "it is false that"


class Viewpoint(NamedTuple):
    """The words for one position's token and number, and those before its variables."""

    token: str
    position: str
    owner: str


_QUERY = Viewpoint("the current token", "i", "")
_QUERY_AMONG_KEYS = _QUERY._replace(owner="the current ")
_KEY = Viewpoint("its token", "its position", "its ")
_GATHERED = Viewpoint("the token", "the position", "")
_ANYWHERE = Viewpoint("the tokens", "the position", "")


@dataclass(frozen=True)
class Prose:
    """With `ahead`, keys include later positions. The query's position is called i.

    A condition on keys may speak of one value there as `it`.
    """

    ahead: bool = False
    viewpoint: Viewpoint = _QUERY
    it: Expr | None = None

    @property
    def _so_far(self) -> str:
        return "" if self.ahead else " so far"

    def meaning(self, expr: Expr) -> str:
        """What a variable with this expression is. Of a long one, only what it reads is said."""
        said = self.value(expr)
        if len(said) <= _LONGEST:
            return said
        return f"a longer {'condition on' if expr.type == TRUTH else 'function of'} {_read(expr)}"

    def places(self, where: Expr) -> str:
        """Where a variable exists, such as `at positions 9 to 11`; or nothing, for everywhere."""
        ends: dict[str, Expr] = {}
        others = []
        for test in conjuncts(where):
            if (bound := position_bound(test)) and not {bound, "=="} & {*ends}:
                ends[bound] = test.parts[1]
            else:
                others.append(test)
        words = {"==": "at position {}", ">=": "from position {} on", "<=": "up to position {}"}
        said = [words[bound].format(end) for bound, end in ends.items()]
        if {*ends} == {">=", "<="}:
            said = [f"at positions {ends['>=']} to {ends['<=']}"]
        clause = self._clause if len(others) > 1 else self.test
        return " and ".join([*said, *(f"where {clause(test)}" for test in others)])

    def value(self, expr: Expr) -> str:
        """A noun phrase."""
        expr = _bare(expr)
        if isinstance(expr, Const):
            return _literal(expr.value)
        if isinstance(expr, AtKey):
            is_it = self.it is not None and _bare(expr.expr) == _bare(self.it)
            return "it" if is_it else Prose(self.ahead, _KEY).value(expr.expr)
        if isinstance(expr, Variable) and is_named(expr):
            return f"{self.viewpoint.owner}`{expr.name}`"
        if expr in (TOKEN, POSITION):
            return self.viewpoint.position if expr == POSITION else self.viewpoint.token
        if isinstance(expr, Rank):
            return f"the rank of {self._term(expr.name)}"
        if isinstance(expr, Lookup):
            return self._table(expr)
        if isinstance(expr, Members):
            cases = zip(expr.outputs, expr.conditions, strict=True)
            said = "; ".join(f"{output!r} if {self._clause(test)}" for output, test in cases)
            default = f"; or {_literal(expr.otherwise)} if that is empty" * bool(expr.otherwise)
            return f"the set with {said}{default}"
        if expr.type == TRUTH:
            return f"whether {self.test(expr)}"
        if isinstance(expr, Gather):
            return self._from_here(lambda prose: prose._gathered(expr))
        if is_op(expr, "if"):
            return self._choice(expr, self.value)
        return self._arithmetic(expr) if isinstance(expr, Op) else str(expr)

    def test(self, expr: Expr) -> str:
        """A clause that is true or false."""
        expr = _bare(expr)
        if is_named(expr):
            return f"{self.value(expr)} holds"
        if isinstance(expr, AtKey):
            return Prose(self.ahead, _KEY).test(expr.expr)
        if isinstance(expr, Gather):
            return self._from_here(lambda prose: prose._found(expr))
        if not isinstance(expr, Op) or expr == TRUE:
            return str(expr)
        if expr.op in ("and", "or"):
            return f" {expr.op} ".join(map(self._clause, expr.parts))
        if expr.op == "if":
            return self._cases(expr)
        if expr.op == "not":
            return self._denial(_bare(expr.parts[0]))
        left, *rights = map(self._compared, expr.parts)
        if expr.op == "in":
            return f"{left} is {_some(rights, 'or')}"
        if expr.op in ("==", "!=") and expr.parts[1] == Const(None):
            return f"{left} {'is missing' if expr.op == '==' else 'exists'}"
        signs = _SIGNS | _COMPARISONS if left == "it" else _SIGNS
        return f"{left} {signs.get(expr.op, expr.op)} {rights[0]}"

    def _clause(self, test: Expr) -> str:
        """A test among others."""
        return _bracketed(self.test(test), _runs_on(test) or is_op(_at_any(test), "and", "or"))

    def _compared(self, expr: Expr) -> str:
        arithmetic = is_op(_at_any(expr), "+", "-", "*", "//", "%")
        return self.value(expr) if arithmetic else self._term(expr)

    def _term(self, expr: Expr) -> str:
        """A value that other words follow or apply to, so that its end must be clear."""
        inner = _at_any(expr)
        return _bracketed(self.value(expr), isinstance(inner, Op | Gather | Lookup | Members))

    def _from_here(self, words: Callable[["Prose"], str]) -> str:
        """A gather has a query of its own, which may be another gather's key."""
        said, here = words(Prose(self.ahead)), self.viewpoint.position
        return said if here == _QUERY.position else f"{said} (with {here} as i)"

    def _denial(self, test: Expr) -> str:
        if is_op(test, "in"):
            subject, *names = map(self._compared, test.parts)
            return f"{subject} is none of {_some(names, 'and')}"
        if isinstance(test, AtKey):
            return Prose(self.ahead, _KEY)._denial(_bare(test.expr))
        if isinstance(test, Gather):
            return self._from_here(lambda prose: prose._found(test, denied=True))
        if is_named(test):
            return f"{self.value(test)} does not hold"
        return f"{_DENIAL} {self._clause(test)}"

    def _found(self, gather: Gather, denied: bool = False) -> str:
        if gather.sought is not None:
            so_far = "has occurred", "has not occurred"
            verbs = ("occurs", "does not occur") if self.ahead else so_far
            return f"{self._term(gather.sought)} {verbs[denied]}"
        if gather.how == "seen":
            keys = self._keys(gather.keys.where, "position")
            return f"there is {'no' if denied else 'any'} {keys}"
        return f"{self._gathered(gather)} {'does not hold' if denied else 'holds'}"

    def _cases(self, expr: Expr) -> str:
        cases = [*branches(expr)]
        if any(then != TRUE for _, then in cases[:-1]):
            return self._choice(expr, self.test)
        tests = [then if test is None else test for test, then in cases]
        return "; or ".join(_bracketed(self.test(t), _runs_on(t)) for t in tests)

    def _choice(self, expr: Expr, words: Callable[[Expr], str]) -> str:
        def said(words: Callable[[Expr], str], part: Expr) -> str:
            return _bracketed(words(part), _runs_on(part))

        return ", ".join(
            f"and otherwise {said(words, then)}"
            if test is None
            else f"{said(words, then)} if {said(self.test, test)}"
            for test, then in branches(expr)
        )

    def _arithmetic(self, expr: Op) -> str:
        sought = [_sought(part) for part in expr.parts]
        if expr.op == "+" and all(sought):
            occur = "occur" if self.ahead else "have occurred"
            return self._from_here(lambda _: f"how many of {listing(sought)} {occur}")
        terms = []
        for index, part in enumerate(expr.parts):
            tight = isinstance(inner := _at_any(part), Op) and (
                OPERATORS[inner.op].binding >= OPERATORS[expr.op].binding + bool(index)
            )
            terms.append(self.value(part) if tight else self._term(part))
        return f" {_SIGNS.get(expr.op, expr.op)} ".join(terms)

    def _table(self, table: Lookup) -> str:
        read = listing([self._term(part) for part in table.inputs])
        if len(table.inputs) > 1 or len(table.entries) > _LISTED:
            return f"a table's entry for {read}"
        rows = [f"{_literal(given)} gives {_literal(result)}" for given, result in table.entries]
        return f"a value for {read} ({', '.join(rows)}, any other {_literal(table.default)})"

    def _gathered(self, gather: Gather) -> str:
        where, value = gather.keys.where, gather.value
        if value is None:
            if (token := equal_to(where, TOKEN)) is not None:
                return f"the count of {self._term(token)}{self._so_far}"
            return f"the number of {self._keys(where, 'positions')}"
        if gather.how == "pick":
            return self._picked(gather.keys, value)
        if gather.how in ("commonest", "rarest"):
            return f"the {gather.how} {self._noun(value)} of {self._every(where)}"
        word = "sum" if gather.how == "total" else "mean"
        if value == Number(TOKEN):
            place = f"at {self._every(where)}" if conjuncts(where) else self._so_far.strip()
            return f"the {word} of the numbers {place}".strip()
        term = _bracketed(Prose(self.ahead, _GATHERED).value(value), _runs_on(value))
        return f"the {word}, over {self._every(where)}, of {term}"

    def _picked(self, keys: Keys, value: Expr) -> str:
        noun = self._noun(value)
        if keys.by is not None:
            if value == TOKEN and keys.by == Number(TOKEN):
                return f"the {keys.order} {self._keys(keys.where, 'number', TOKEN)}"
            among = self._every(keys.where)
            return f"the {noun} with the {keys.order} {self._noun(keys.by)}, of {among}"
        if places := self._indices(keys.where):
            if not is_op(keys.where, "or"):
                return f"the {noun} at {places}"
            if keys.order == "all":
                return f"the {noun} that is common to {places}"
            end = "earliest" if keys.order == "first" else "latest"
            return f"the {noun} at the {end} of {places}"
        if value in (TOKEN, POSITION):
            return f"{_ORDERS[keys.order]} {self._keys(keys.where, noun, value)}"
        return f"the {noun} at {_ORDERS[keys.order]} {self._keys(keys.where, 'position')}"

    def _noun(self, value: Expr) -> str:
        words = {TOKEN: "token", POSITION: "position", Number(TOKEN): "number"}
        return words.get(value) or f"value of {Prose(self.ahead, _GATHERED)._term(value)}"

    def _every(self, where: Expr) -> str:
        return self._indices(where) or f"all {self._keys(where, 'positions')}"

    def _indices(self, where: Expr) -> str:
        """Such as `positions i − 4 and i − 9`, if the keys are only listed."""
        tests = where.parts if is_op(where, "or") else [where]
        places = [place for test in tests if (place := equal_to(test, POSITION)) is not None]
        if len(places) < len(tests):
            return ""
        said = [_bracketed(text, text.startswith("the")) for text in map(self.value, places)]
        return f"position{'s' * (len(places) > 1)} {listing(said)}"

    def _keys(self, where: Expr, noun: str, it: Expr | None = None) -> str:
        """Such as `earlier position whose token is 'w'`."""
        tests = [test for test in conjuncts(where) if test not in (EARLIER, UP_TO)]
        earlier = EARLIER in conjuncts(where)
        limit = " so far" if UP_TO in conjuncts(where) else self._so_far
        said = f"earlier {noun}" if earlier else f"{noun}{limit}"
        if not tests:
            return said
        inner = Prose(self.ahead, _QUERY_AMONG_KEYS, it)
        clauses = [*map(inner._clause, tests)]
        relative = [relative for clause in clauses if (relative := _relative(clause))]
        if len(relative) == len(clauses):
            return f"{said} {' and '.join(relative)}"
        return f"{said} where {' and '.join(clauses)}"


def is_named(expr: Expr) -> bool:
    """Whether prose calls it by name. A step that only says that a token occurred is not."""
    if not isinstance(expr, Variable):
        return False
    return bool(expr.sites) or expr.where != TRUE or seen_symbol(expr.expr) is None


def _bare(expr: Expr) -> Expr:
    """Without what has no words: a reader takes a numeral for its number."""
    if isinstance(expr, Variable):
        return expr if is_named(expr) else expr.expr
    return _bare(expr.parts[0]) if isinstance(expr, Number | Name) else expr


def _at_any(expr: Expr) -> Expr:
    """What gives its words their form, whether it is read at the query or at the key."""
    bare = _bare(expr)
    return _bare(bare.expr) if isinstance(bare, AtKey) else bare


def _runs_on(expr: Expr) -> bool:
    """Whether its words have clauses of their own, which those that follow would seem to join."""
    inner = _at_any(expr)
    if is_op(inner, "not"):
        denied = _at_any(inner.parts[0])
        return _runs_on(denied) or (isinstance(denied, Op) and denied.op != "in")
    return is_op(inner, "if") or (isinstance(inner, Gather) and inner.sought is None)


def _sought(expr: Expr) -> str:
    """The token in quotes, if this is a step that says whether one occurred."""
    token = seen_symbol(_bare(expr))
    return "" if token is None else repr(token)


def _relative(clause: str) -> str:
    """`whose token is 'a'` for `its token is 'a'`; nothing if the key is not its subject."""
    if clause.startswith("its "):
        return f"whose {clause.removeprefix('its ')}"
    if clause.startswith("it is ") and not clause.startswith(_DENIAL):
        return f"that {clause.removeprefix('it ')}"
    return ""


def _bracketed(text: str, needed: bool) -> str:
    return f"({text})" if needed else text


def _read(expr: Expr) -> str:
    def names(part: Expr) -> list[str]:
        if is_named(part) or part in (TOKEN, POSITION):
            return [Prose(viewpoint=_ANYWHERE).value(part)]
        return [name for inner in part.parts for name in names(inner)]

    return listing(sorted(set(names(expr))) or ["nothing"])


def _some(names: Sequence[str], word: str) -> str:
    others = f"{'one of ' * (word == 'or')}{len(names) - 3} others"
    return listing([*names[:3], others] if len(names) > _LISTED else names, word)


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(repr, value))}}}"
    return "nothing" if value is None else repr(value)
