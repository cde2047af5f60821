"""Expressions of type `attention`: how much each query attends to each key that it sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.language.expr import TRUE, Const, Expr, key, require_expr, require_plain
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.interpreter import AttentionBatch, Cells, Interpreter
from circuits.language.printer import Code, Printer
from circuits.language.tree import Constant
from circuits.language.values import ATTENTION, NUMBER, TRUTH

ORDERS = ("all", "first", "last", "smallest", "largest")
Seen = Bool[Tensor, "*cell key"]
Weights = Float[Tensor, "*cell key"]


class Attention(Expr):
    """It has no Python, so prints as a phrase."""

    type, reads_key, _stands_alone = ATTENTION, True, False

    def weights(self, values: Interpreter, cells: Cells, visible: Seen) -> Weights:
        """For each query, with a row of zeros where it finds no key."""
        raise NotImplementedError

    @property
    def _always_applies(self) -> bool:
        return False


@dataclass(frozen=True, repr=False, eq=False)
class Keys(Attention, kind="keys"):
    """The positions that a query selects: all `where` holds, or the one of them that `order` says.

    `smallest` and `largest` go `by` a number at the key. Of equals, they take the earliest; or with
    `ties`, all.
    """

    where: Expr = TRUE
    order: str = "all"
    by: Expr | None = None
    ties: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "where", on_keys(self.where))
        if self.where.type != TRUTH:
            raise CircuitsError(f"Keys are chosen by a condition, not by a {self.where.type}.")
        if self.order not in ORDERS:
            raise CircuitsError(f"An order is one of {', '.join(ORDERS)}; not {self.order!r}.")
        if (self.order in ("smallest", "largest")) != (self.by is not None):
            raise CircuitsError("`by` goes with the orders smallest and largest, which need it.")
        if self.by is not None and require_plain(self.by, "`by`").type != NUMBER:
            raise CircuitsError(f"Keys are ordered by a number, not by a {self.by.type}.")

    @property
    def _stands_alone(self) -> bool:  # type: ignore[override]
        return not self.ties

    @property
    def _always_applies(self) -> bool:
        own = key(POSITION).eq(POSITION), key(TOKEN).eq(TOKEN)
        return self.by is None and self.where in (TRUE, *own)

    def select(self, values: Interpreter, cells: Cells, visible: Seen) -> Seen:
        """For each query, which of the visible keys these are."""
        chosen = visible if self.where == TRUE else visible & values.pairs(self.where, cells)
        if self.order == "all":
            return chosen
        places = torch.arange(chosen.shape[-1])
        merit = places.float() if self.by is None else values(self.by)[cells.rows]
        chosen = chosen & ~merit.isnan()
        merit = (-merit if self.order in ("first", "smallest") else merit).where(chosen, -torch.inf)
        most, earliest = merit.max(-1, keepdim=True)
        return chosen & (merit == most if self.ties else places == earliest)

    def weights(self, values: Interpreter, cells: Cells, visible: Seen) -> Weights:
        return _shares(self.select(values, cells, visible), values)

    def python(self, printer: Printer) -> Code:
        if self == Keys():
            return "every position"
        where = "" if self.where == TRUE else f" where {printer.text(self.where)}"
        if self.by is not None:
            by = printer.moved("j", "j").text(self.by)
            return f"{'each' if self.ties else 'the'} j with the {self.order} {by}{where}"
        return f"{'each' if self.order == 'all' else f'the {self.order}'} j{where}"


@dataclass(frozen=True, repr=False, eq=False)
class Weighted(Attention, kind="weighted"):
    """Attention within some keys, in proportion to a number for each."""

    keys: Keys
    by: Expr

    @property
    def _always_applies(self) -> bool:
        return self.by == EVENLY and self.keys._always_applies

    def weights(self, values: Interpreter, cells: Cells, visible: Seen) -> Weights:
        chosen = self.keys.select(values, cells, visible)
        return _shares(values.pairs(self.by, cells).nan_to_num().where(chosen, 0), values)

    def python(self, printer: Printer) -> Code:
        manner = "evenly" if self.by == EVENLY else "with fitted weights"
        return f"{printer.text(self.keys)}, {manner}"


@dataclass(frozen=True, repr=False, eq=False)
class Priority(Attention, kind="priority"):
    """For each query, the first of the choices that finds a key."""

    choices: tuple[Attention, ...]

    @staticmethod
    def of(choices: Sequence[Attention]) -> Attention:
        """One flat list, or the only choice itself."""
        flat: list[Attention] = []
        for choice in choices:
            flat += choice.choices if isinstance(choice, Priority) else [choice]
        return flat[0] if len(flat) == 1 else Priority(tuple(flat))

    def weights(self, values: Interpreter, cells: Cells, visible: Seen) -> Weights:
        weights = self.choices[0].weights(values, cells, visible)
        for choice in self.choices[1:]:
            applied = weights.ne(0).any(-1, keepdim=True)
            weights = weights.where(applied, choice.weights(values, cells, visible))
        return weights

    def python(self, printer: Printer) -> Code:
        return ", else ".join(map(printer.text, self.choices))

    def _simpler(self) -> Expr:
        reachable = []
        for choice in dict.fromkeys(self.choices):
            reachable.append(choice)
            if choice._always_applies:
                break
        return Priority.of(reachable)


class OfHead(Attention):
    """A whole pattern, which exists only while a head runs on a batch."""

    def pattern(self, head: AttentionBatch, values: Interpreter) -> Tensor:
        raise NotImplementedError

    def weights(self, values: Interpreter, cells: Cells, visible: Seen) -> Weights:
        if (head := values.head) is None:
            raise CircuitsError(f"'{self}' has a value only where a head's attention is forced.")
        pattern = self.pattern(head, values).to(head.natural.dtype).cpu()
        return pattern.expand(head.natural.shape)[cells]


@dataclass(frozen=True, repr=False, eq=False)
class Natural(OfHead, kind="natural"):
    _always_applies = True

    def pattern(self, head: AttentionBatch, values: Interpreter) -> Tensor:
        return head.natural

    def python(self, printer: Printer) -> Code:
        return "its own attention"


@dataclass(frozen=True, repr=False, eq=False)
class Within(OfHead, kind="within"):
    """The head's own attention, as if it could see only these keys, and perhaps `more`.

    A program's line also says `by` what the head divides its attention among them.
    """

    keys: Keys
    more: tuple[Keys, ...] = ()
    by: tuple[Expr, ...] = ()

    def pattern(self, head: AttentionBatch, values: Interpreter) -> Tensor:
        cells, visible = Cells.every(head.data), head.visible.cpu()
        allowed = self.keys.select(values, cells, visible)
        for keys in self.more:
            allowed = allowed | keys.select(values, cells, visible)
        return head.confined(allowed.to(head.visible.device))

    def python(self, printer: Printer) -> Code:
        sets = [self.keys, *self.more]
        if self.more and all(keys.order == "all" and keys.where != TRUE for keys in sets):
            sets = [Keys(reduce(or_, (keys.where for keys in sets)))]
        keys = "; and ".join(map(printer.text, sets))
        by = f", in shares that depend on {' and '.join(map(printer.text, self.by))}"
        return f"its own attention, within {keys}{by if self.by else ''}"


@dataclass(frozen=True, repr=False, eq=False)
class Given(OfHead, kind="given"):
    stored: Constant

    @property
    def n_inputs(self) -> int | None:
        return len(self.stored.tensor) if self.stored.tensor.ndim == 3 else None

    def pattern(self, head: AttentionBatch, values: Interpreter) -> Tensor:
        stored = self.stored.tensor
        if (size := stored.shape[-1]) != (length := head.natural.shape[-1]):
            raise CircuitsError(f"The pattern has {size} positions; the inputs have {length}.")
        return stored[head.rows] if self.n_inputs else stored

    def python(self, printer: Printer) -> Code:
        return "a given pattern"


@dataclass(frozen=True, repr=False, eq=False)
class OwnRule(OfHead):
    """A user's function of an `AttentionBatch`."""

    description: str
    function: Callable[[AttentionBatch], Tensor]
    n_inputs: int | None
    choices: tuple[Any, ...]

    def pattern(self, head: AttentionBatch, values: Interpreter) -> Tensor:
        return self.function(head)

    def python(self, printer: Printer) -> Code:
        return self.description


EVENLY, NATURAL = Const(1), Natural()


def on_keys(condition: Any) -> Expr:
    """A `Where` says which positions the keys are. An expression says itself what it reads."""
    expr = require_expr(condition, "A condition on keys")
    return key(expr) if expr is not condition and expr.type == TRUTH and expr != TRUE else expr


def _shares(weights: Tensor, values: Interpreter) -> Weights:
    """Each row divided by its sum, in the head's precision."""
    weights = weights.to(values.head.natural.dtype if values.head else torch.float32)
    total = weights.sum(-1, keepdim=True)
    return weights / total.where(total > 0, 1)
