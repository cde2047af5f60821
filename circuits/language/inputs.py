"""What an expression can read from the inputs. A program may use `TOKEN` and `POSITION` alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

from circuits.data import Data
from circuits.data.convert import as_tensor
from circuits.errors import CircuitsError
from circuits.language.expr import Const, Expr, Op
from circuits.language.interpreter import Computed, Interpreter
from circuits.language.printer import Code, Printer
from circuits.language.tree import Constant
from circuits.language.values import NAME, NUMBER, TRUTH

BY_TOKEN, BY_POSITION = frozenset({"token"}), frozenset({"position"})
BY_ANYTHING = frozenset({"anything"})


@dataclass(frozen=True)
class _Fact:
    type: str
    reads: frozenset[str]
    python: str
    compute: Callable[[Data], Tensor]


def _named_ids(data: Data) -> Int[Tensor, "n pos"]:
    """Token ids with 0 in the padding. If there are names, each is sure to have one."""
    ids = data.tokens * data.unpadded if data.padded else data.tokens
    low, high = (int(end) for end in torch.aminmax(ids))
    if data.vocab and (low < 0 or high >= len(data.vocab.tokens)):
        raise CircuitsError(f"Token id {low if low < 0 else high} is outside the vocabulary.")
    return ids.long()


def _size(by: str) -> _Fact:
    def compute(data: Data) -> Tensor:
        return torch.tensor(data.require_vocab().ranks(by))[_named_ids(data).cpu()]

    return _Fact(NUMBER, BY_TOKEN, f"rank_by_{by}(tokens[{{}}])", compute)


_FACTS = {
    "token": _Fact(NAME, BY_TOKEN, "tokens[{}]", _named_ids),
    "position": _Fact(NUMBER, BY_POSITION, "{}", lambda data: data.positions),
    "token id": _Fact(NUMBER, BY_TOKEN, "ids[{}]", lambda data: data.tokens),
    "from end": _Fact(
        NUMBER, BY_POSITION, "from_end({})", lambda data: data.positions - data.lengths[:, None]
    ),
    "answer": _Fact(TRUTH, BY_POSITION, "is_answered({})", lambda data: data.answer_positions),
    "symbol": _Fact(
        TRUTH,
        BY_TOKEN,
        "is_symbol(tokens[{}])",
        lambda data: data.holds(data.require_vocab().symbols),
    ),
    "size by number": _size("number"),
    "size by symbol": _size("symbol"),
}


@dataclass(frozen=True, repr=False, eq=False)
class Fact(Computed, kind="fact"):
    """Something that the inputs say of each position."""

    about: str

    def __post_init__(self) -> None:
        if self.about not in _FACTS:
            raise CircuitsError(f"Inputs have no {self.about!r}.")

    @property
    def type(self) -> str:
        return _FACTS[self.about].type

    @property
    def reads(self) -> frozenset[str]:
        return _FACTS[self.about].reads

    @property
    def _stands_alone(self) -> bool:
        return self in (TOKEN, POSITION)

    def compute(self, values: Interpreter) -> Shaped[Tensor, "#n #pos"]:
        fact = _FACTS[self.about].compute(values.data).cpu()
        return fact if self.type == TRUTH else fact.double()

    def python(self, printer: Printer) -> Code:
        return _FACTS[self.about].python.format(printer.at)


TOKEN: Expr = Fact("token")
"""The name of the token here."""
POSITION: Expr = Fact("position")
"""Counted from 0, at the input's first token."""
TOKEN_ID, FROM_END = Fact("token id"), Fact("from end")
IS_ANSWERED, IS_SYMBOL = Fact("answer"), Fact("symbol")
SIZES = {"number": Fact("size by number"), "symbol": Fact("size by symbol")}
"""A symbol's place among the vocabulary's, by the number that it spells or alphabetically."""


@dataclass(frozen=True, repr=False, eq=False)
class Supplied(Computed, kind="supplied"):
    """A number for each input of a run, [n, 1], or for each of its positions."""

    numbers: Constant
    type, _stands_alone = NUMBER, False

    def compute(self, values: Interpreter) -> Shaped[Tensor, "n #pos"]:
        return self.numbers.tensor[values.data.place[0]].double()

    def python(self, printer: Printer) -> Code:
        return f"given({printer.at})"


class _Mask(Computed):
    """Positions that the user gives, for one batch or for the whole run."""

    type, _stands_alone = TRUTH, False

    def _picked(self, marks: Shaped[Tensor, "..."], data: Data) -> Bool[Tensor, "n pos"]:
        """A mask, or a column for each input, as this batch's mask."""
        (rows, n), width = data.place, data.tokens.shape[1]
        marks, is_mask = marks.cpu(), marks.dtype == torch.bool
        if marks.ndim == (2 if is_mask else 1) and len(marks) == n:
            marks = marks[rows]
        elif isinstance(self, Marked) and marks.ndim == (2 if is_mask else 1) and len(marks) > 1:
            raise CircuitsError(f"There are {n:,} inputs, but {self} for {len(marks):,}.")

        if is_mask and marks.shape in ((width,), (1, width), data.tokens.shape, (len(data), 1)):
            return marks.expand(data.tokens.shape)
        if marks.dtype != torch.long or marks.shape not in ((1,), (len(data),)):
            raise CircuitsError(
                f"'{self}' must be a boolean mask of shape [{n}, {width}], or an integer "
                f"position for each input, not {marks.dtype} of shape {list(marks.shape)}."
            )
        first, last = data.first.cpu(), data.last.cpu()
        columns = torch.where(marks < 0, last + 1 + marks, marks)
        if (outside := (columns < first) | (columns > last)).any():
            stray = int(marks.expand(len(data))[outside][0])
            raise CircuitsError(f"Of {self}, {stray} is in padding, or outside its input.")
        return torch.arange(width) == columns[:, None]


@dataclass(frozen=True, repr=False, eq=False)
class Marked(_Mask, kind="marked"):
    """A column for each input, or a mask. `or_shared` also allows positions common to all."""

    marks: Constant
    or_shared: bool = False

    def compute(self, values: Interpreter) -> Bool[Tensor, "n pos"]:
        marks, data = self.marks.tensor, values.data
        # A rising array reads like a list of positions; any other is one for each input.
        if not (self.or_shared and len(marks) > 1 and (marks.diff() > 0).all()):
            return self._picked(marks, data)
        if len(marks) == data.place[1]:
            raise CircuitsError(
                f"The {self} could be one for each of the {len(marks)} inputs, or apply to all. "
                "Write where.position(array) for the first, or array.tolist() for the second."
            )
        require_positions(marks.tolist(), data)
        return values(POSITION.among(*marks.tolist()) | FROM_END.among(*marks.tolist()))

    def python(self, printer: Printer) -> Code:
        marks = self.marks.tensor
        if marks.dtype == torch.bool:
            return "the marked positions"
        return f"positions [{', '.join(map(str, marks[:8].tolist()))}{', …' * (len(marks) > 8)}]"


@dataclass(frozen=True, repr=False, eq=False)
class OwnCondition(_Mask):
    """A user's function of a batch of inputs."""

    description: str
    test: Callable[[Data], Any]
    reads: frozenset[str]

    def compute(self, values: Interpreter) -> Bool[Tensor, "n pos"]:
        marks = as_tensor(self.test(values.data), f"The positions of '{self}'")
        return self._picked(marks, values.data)

    def python(self, printer: Printer) -> Code:
        return self.description


def position_bound(test: Expr) -> str:
    """`==`, `>=` or `<=`, if it compares the position so with a constant; else nothing."""
    if not isinstance(test, Op) or test.op not in ("==", ">=", "<="):
        return ""
    return test.op if test.parts[0] == POSITION and isinstance(test.parts[1], Const) else ""


def require_positions(indices: list[Any], data: Data) -> None:
    width = data.tokens.shape[1]
    if beyond := [index for index in indices if not -width <= index < width]:
        raise CircuitsError(f"There is no position {beyond[0]} in inputs of length {width}.")
