"""What a query learns from its keys: one step of attention."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.language import loops
from circuits.language.attention import Attention, Keys, on_keys
from circuits.language.expr import (
    TRUE,
    Const,
    Expr,
    HoldsExpr,
    all_of,
    conjuncts,
    key,
    require_plain,
)
from circuits.language.inputs import POSITION, TOKEN
from circuits.language.interpreter import Cells, Computed, Interpreter, reads_only_key
from circuits.language.printer import Binding, Code, Printer
from circuits.language.values import NAME, NONE, NOTHING, NUMBER, TRUTH

UP_TO, EARLIER = key(POSITION) <= POSITION, key(POSITION) < POSITION
_VALUES = {
    "pick": (NAME, NUMBER, TRUTH),
    "count": (),
    "seen": (),
    "total": (NUMBER, TRUTH),
    "average": (NUMBER, TRUTH),
    "commonest": (NAME,),
    "rarest": (NAME,),
}
"""The ways to gather, and the types of value that each takes."""


@dataclass(frozen=True, repr=False, eq=False)
class Gather(Computed, kind="gather"):
    how: str
    keys: Keys
    value: Expr | None = None

    reads_key = False

    def __post_init__(self) -> None:
        if self.how not in _VALUES or not isinstance(self.keys, Keys):
            raise CircuitsError(f"A program cannot gather by {self.how!r} from {self.keys}.")
        if (self.value is None) != (not _VALUES[self.how]):
            raise CircuitsError(f"A {self.how} cannot have the value {self.value}.")
        if self.how != "pick" and self.keys.order != "all":
            raise CircuitsError(f"A {self.how} goes over all its keys, so takes no order.")
        if self.value is not None:
            object.__setattr__(self, "value", require_plain(self.value, "A gathered value"))
            if self.value.type not in _VALUES[self.how]:
                raise CircuitsError(f"A {self.how} cannot be of a {self.value.type}.")

    @property
    def type(self) -> str:
        if self.value is None or self.how in ("total", "average"):
            return TRUTH if self.how == "seen" else NUMBER
        return self.value.type

    @property
    def sought(self) -> Expr | None:
        """If it says whether some token was seen, that token."""
        return loops.equal_to(self.keys.where, TOKEN) if self.how == "seen" else None

    def compute(self, values: Interpreter) -> Shaped[Tensor, "n pos"]:
        if self.value is None:
            counts = _totals(self.keys, TRUE, values)
            return counts if self.how == "count" else counts > 0
        if self.how in ("total", "average"):
            totals = _totals(self.keys, self.value, values)
            return totals if self.how == "total" else totals / values(Gather("count", self.keys))
        held = values(self.value)
        gathered = torch.full_like(held, NOTHING[self.type], memory_format=torch.contiguous_format)
        for cells in values.chunks(values.real):
            chosen = self.keys.select(values, cells, values.visible(cells))
            gathered[cells] = self.taken(chosen, held[cells.rows])
        return gathered

    def taken(
        self, chosen: Bool[Tensor, "cell key"], held: Shaped[Tensor, "cell key"]
    ) -> Shaped[Tensor, " cell"]:
        """The one value that a pick or a tally takes, of those that the chosen keys hold."""
        if self.how != "pick":
            chosen = _by_frequency(held.long() - NONE, chosen, self.how == "commonest")
        agreed, index = chosen.max(1, keepdim=True)
        first = held.gather(1, index)
        if self.keys.order == "all" or self.keys.ties:
            agreed = agreed & ((held == first) | ~chosen).all(1, keepdim=True)
        return first.where(agreed, NOTHING[self.type])[:, 0]

    def python(self, printer: Printer) -> Code:
        return loops.python(self.how, self.keys, self.value, printer, wrapped=False)

    def _long_python(self, printer: Printer) -> str:
        code = loops.python(self.how, self.keys, self.value, printer, wrapped=True)
        return code if isinstance(code, str) else code[0]

    def _negated_python(self, printer: Printer) -> Code:
        if self.sought is None:
            return super()._negated_python(printer)
        token = printer.text(self.sought, Binding.SUM)
        return f"{token} not in {loops.seen(printer)}", Binding.COMPARISON


@dataclass(frozen=True, repr=False, eq=False)
class Heaviest(Computed, kind="heaviest"):
    """The token at the key that gets most attention; of several, the earliest."""

    attention: Attention

    type, reads_key, _stands_alone = NAME, False, False

    def compute(self, values: Interpreter) -> Float[Tensor, "n pos"]:
        cells, head = Cells.every(values.data), values.head
        visible = head.visible.cpu().expand(head.natural.shape) if head else values.visible(cells)
        weight, column = self.attention.weights(values, cells, visible).max(-1)
        return values(TOKEN).gather(1, column).where(weight > 0, NONE)

    def python(self, printer: Printer) -> Code:
        return f"the token at ({self.attention})"


def seen_symbol(expr: Expr) -> str | None:
    """If the expression says whether one token was seen, that token."""
    token = expr.sought if isinstance(expr, Gather) else None
    return str(token.value) if isinstance(token, Const) else None


def _totals(keys: Keys, value: Expr, values: Interpreter) -> Float[Tensor, "n pos"]:
    terms, tests = values(value).double(), conjuncts(keys.where)
    at_key = all_of(*(test for test in tests if test not in (UP_TO, EARLIER)))
    if at_key == TRUE or reads_only_key(
        at_key
    ):  # Every query then has the same keys, up to its own.
        terms = terms.where(values.at_keys(at_key) & values.real, 0)
        if EARLIER in tests:
            return torch.nn.functional.pad(terms.cumsum(1), (1, -1))
        return (
            terms.sum(1, keepdim=True) if values.ahead and UP_TO not in tests else terms.cumsum(1)
        )
    totals = torch.zeros(terms.shape, dtype=torch.float64)
    for cells in values.chunks(values.real):
        chosen = keys.select(values, cells, values.visible(cells))
        summed = chosen if value == TRUE else terms[cells.rows].where(chosen, 0)
        totals[cells] = summed.sum(1).double()
    return totals


def _by_frequency(
    values: Int[Tensor, "cell key"], chosen: Bool[Tensor, "cell key"], most: bool
) -> Bool[Tensor, "cell key"]:
    """The first chosen key whose value occurs most often among them, or least."""
    votes = chosen.float()
    tally = votes.new_zeros(len(values), int(values.max()) + 1).scatter_add(1, values, votes)
    merit = tally.gather(1, values) * (1 if most else -1)
    best = merit.where(chosen, -torch.inf).argmax(1, keepdim=True)
    return chosen & (torch.arange(chosen.shape[1]) == best)


def pick(
    value: Expr, where: Expr | HoldsExpr = TRUE, order: str = "all", by: Expr | None = None
) -> Expr:
    """`value` at the `first` or `last` key, or at the `smallest` or `largest` by a number.

    With the order `all`, it is the value on which the keys agree. Where there is none, a name is
    None, a number NaN, and a condition false.

    >>> from circuits.program import TOKEN, key
    >>> print(pick(TOKEN, key(TOKEN).ne("2"), "last"))
    last([tokens[j] for j in range(i + 1) if tokens[j] != '2'])
    """
    return Gather("pick", Keys(on_keys(where), order, by), value)


def count(where: Expr | HoldsExpr = TRUE) -> Expr:
    """How many keys meet the condition.

    >>> print(count(program.key(program.TOKEN).eq("a")))
    tokens[:i + 1].count('a')
    """
    return Gather("count", Keys(on_keys(where)))


def seen(where: Expr | HoldsExpr) -> Expr:
    """Whether any key meets the condition.

    >>> print(seen(program.key(program.TOKEN).eq("a")))
    'a' in tokens[:i + 1]
    """
    return Gather("seen", Keys(on_keys(where)))


def total(value: Expr, where: Expr | HoldsExpr = TRUE) -> Expr:
    """The sum of a number over the keys. It is NaN if one of them has no number.

    >>> print(total(program.number(program.TOKEN), program.key(program.POSITION) > 0))
    sum([number(tokens[j]) for j in range(i + 1) if j > 0])
    """
    return Gather("total", Keys(on_keys(where)), value)


def average(value: Expr, where: Expr | HoldsExpr = TRUE) -> Expr:
    """The mean of a number over the keys, which is what even attention gives; NaN without a key.

    >>> print(average(program.TOKEN.eq("a")))
    average_of([tokens[j] == 'a' for j in range(i + 1)])
    """
    return Gather("average", Keys(on_keys(where)), value)


def commonest(value: Expr, where: Expr | HoldsExpr = TRUE) -> Expr:
    """The name that most keys hold; of several, the earliest.

    >>> print(commonest(program.TOKEN))
    commonest(tokens[:i + 1])
    """
    return Gather("commonest", Keys(on_keys(where)), value)


def rarest(value: Expr, where: Expr | HoldsExpr = TRUE) -> Expr:
    """Of the names that the keys hold, the one that fewest hold; of several, the earliest.

    >>> print(rarest(program.TOKEN))
    rarest(tokens[:i + 1])
    """
    return Gather("rarest", Keys(on_keys(where)), value)
