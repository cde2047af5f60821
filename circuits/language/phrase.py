"""What a condition and a rule share: each is an expression that prints in words."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.language import tree
from circuits.language.expr import AtKey, Const, Expr, is_op
from circuits.language.functions import Rank
from circuits.language.inputs import FROM_END, POSITION, TOKEN, require_positions
from circuits.language.values import ATTENTION

Same = TypeVar("Same", bound="Phrase")


class Phrase:
    expr: Expr
    """The expression that it is. It can stand for that anywhere in a program."""

    @classmethod
    def of(cls: type[Same], expr: Expr) -> Same:
        """The one that an expression is."""
        if not cls._takes(expr):
            raise CircuitsError(f"{expr!r} is no {cls.__name__}: it gives {_gives(expr)}.")
        phrase = object.__new__(cls)
        phrase.expr = expr
        return phrase

    @staticmethod
    def _takes(expr: Expr) -> bool:
        raise NotImplementedError

    @property
    def description(self) -> str:
        raise NotImplementedError

    @property
    def kind(self) -> str | None:
        return self.expr.kind

    def walk(self) -> Iterator[tree.Node]:
        """Its expression, and everything below that."""
        return self.expr.walk()

    def simplified(self: Same) -> Same:
        """An equivalent one without repeated, idle or unreachable parts."""
        return self.of(self.expr.simplified())

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values, which `from_json` reads back."""
        return self.expr.to_json()

    @classmethod
    def from_json(cls: type[Same], saved: Mapping[str, Any]) -> Same:
        """What `to_json` saved."""
        expr = tree.read(saved, cls.__name__)
        if not (isinstance(expr, Expr) and cls._takes(expr)):
            raise CircuitsError(f"This is not a saved {cls.__name__}, but {expr!r}.")
        return cls.of(expr)

    def __str__(self) -> str:
        return self.description

    def __repr__(self) -> str:
        return f"<{self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Phrase) and self.expr == other.expr

    def __hash__(self) -> int:
        return hash(self.expr)

    def _for(self, data: Data) -> Expr:
        """Its expression, with `ab` read as `a` and `b`. Refuses what the inputs cannot have."""
        if data.vocab is None and any(part._names for part in self.expr.below()):
            data.require_vocab()
        require_positions(self._named(POSITION, FROM_END), data)
        names = [name for name in self._named(TOKEN) if name is not None]
        if not names or all(name in data.require_vocab().token_ids for name in names):
            return self.expr

        def spelt(_: Expr, test: Expr) -> Expr:
            if not isinstance(test, Expr) or (compared := _compared(test))[0] != TOKEN:
                return test
            if not (names := data.require_vocab().split(compared[1])):
                raise CircuitsError("Name at least one symbol.")
            if isinstance(test, Rank):
                return Rank(test.name, tuple(names))
            return (
                ~test.parts[0].among(*names) if is_op(test, "!=") else test.parts[0].among(*names)
            )

        return tree.rewrite(self.expr, spelt)

    def _named(self, *facts: Expr) -> list[Any]:
        return [value for fact, values in self._comparisons if fact in facts for value in values]

    @cached_property
    def _comparisons(self) -> list[tuple[Expr | None, tuple[Any, ...]]]:
        return [_compared(part) for part in self.expr.below()]


def _compared(test: Expr) -> tuple[Expr | None, tuple[Any, ...]]:
    """If it looks a value up among constants, at the query or the key: that, and the constants."""
    constants = tuple(part.value for part in test.parts[1:] if isinstance(part, Const))
    if isinstance(test, Rank):
        constants = test.order
    elif not (is_op(test, "==", "!=", "in") and len(constants) == len(test.parts) - 1):
        return None, ()
    subject = test.parts[0]
    return subject.expr if isinstance(subject, AtKey) else subject, constants


def _gives(expr: Expr) -> str:
    if expr.type == ATTENTION:
        return "attention"
    return f"a {expr.type}{' for each key, as a rule does' if expr.reads_key else ''}"
