"""The nodes that a condition on positions is made of. `circuits.where` builds them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from jaxtyping import Bool, Shaped
from torch import Tensor

from circuits.data import Data
from circuits.data.alignment import Alignment
from circuits.data.convert import as_tensor
from circuits.errors import CircuitsError
from circuits.language.tree import Constant, Node

BY_TOKEN, BY_POSITION = frozenset({"token"}), frozenset({"position"})
BY_ANYTHING = frozenset({"anything"})

Mask = Bool[Tensor, "#batch pos"]


class Where(Node):
    """A condition on positions. Conditions print, compare, save, and combine by `&`, `|`, `~`.

    `Where(description, test)` makes one from your own function of a batch of inputs, which gives
    a [batch, pos] mask or a column for each input. That kind alone cannot be saved.

    >>> condition = where.token("a") & ~where.ANSWER
    >>> where.Where.from_json(condition.to_json()) == condition
    True
    """

    def __init__(
        self, description: str, test: Callable[[Data], Any], reads: frozenset[str] = BY_ANYTHING
    ) -> None:
        self._description, self._test, self._reads = description, test, reads

    def __str__(self) -> str:
        return self._description

    @property
    def description(self) -> str:
        return str(self)

    @property
    def reads(self) -> frozenset[str]:
        """What it looks at: a position's own `token`, its `position`, or `anything`."""
        return self._reads

    @property
    def alignment(self) -> Alignment:
        """How the positions that it picks pair up with those of reference inputs."""
        return Alignment.START

    def test(self, data: Data) -> Mask:
        """Like `mask`, but it may also pick padding."""
        return _picked(self, as_tensor(self._test(data), f"The positions of '{self}'"), data)

    def mask(self, data: Data) -> Bool[Tensor, "batch pos"]:
        """The positions that meet the condition."""
        return self.test(data) & data.unpadded

    def simplified(self) -> "Where":
        """An equivalent condition without repeated or idle parts."""
        return self

    def __and__(self, other: "Where") -> "Where":
        return Both(self, other)

    def __or__(self, other: "Where") -> "Where":
        return Either(self, other)

    def __invert__(self) -> "Where":
        return Not(self)


@dataclass(frozen=True, repr=False)
class Anywhere(Where, kind="anywhere"):
    _description, _reads = "every position", frozenset[str]()

    def test(self, data: Data) -> Mask:
        return data.unpadded


@dataclass(frozen=True, repr=False)
class Answer(Where, kind="answer"):
    _description, _reads = "the answer position", BY_POSITION

    @property
    def alignment(self) -> Alignment:
        return Alignment.ANSWER

    def test(self, data: Data) -> Mask:
        return data.answer_positions


@dataclass(frozen=True, repr=False)
class Tokens(Where, kind="tokens"):
    names: tuple[str | int, ...]
    _reads = BY_TOKEN

    def __str__(self) -> str:
        return " or ".join(n if isinstance(n, str) else f"token {n}" for n in self.names)

    def test(self, data: Data) -> Mask:
        ids = [name for name in self.names if isinstance(name, int)]
        texts = [name for name in self.names if isinstance(name, str)]
        by_id = torch.isin(data.tokens, data.tokens.new_tensor(ids))
        return by_id | data.holds(*texts) if texts else by_id

    def simplified(self) -> Where:
        return Tokens(tuple(dict.fromkeys(self.names)))


@dataclass(frozen=True, repr=False)
class Symbols(Where, kind="symbols"):
    but: tuple[str, ...]
    _reads = BY_TOKEN

    def __str__(self) -> str:
        return f"symbols other than {', '.join(self.but)}" if self.but else "symbols"

    def test(self, data: Data) -> Mask:
        symbols = data.holds(data.require_vocab().symbols)
        return symbols & ~data.holds(*self.but) if self.but else symbols


@dataclass(frozen=True, repr=False)
class Positions(Where, kind="positions"):
    indices: tuple[int, ...]
    _reads = BY_POSITION

    def __str__(self) -> str:
        return "position " + ", ".join(map(str, self.indices))

    @property
    def alignment(self) -> Alignment:
        return Alignment.END if max(self.indices) < 0 else Alignment.START

    def test(self, data: Data) -> Mask:
        width, positions = data.tokens.shape[1], data.positions
        if beyond := [index for index in self.indices if not -width <= index < width]:
            raise CircuitsError(f"There is no position {beyond[0]} in inputs of length {width}.")
        mask = torch.zeros_like(data.tokens, dtype=torch.bool)
        for index in self.indices:
            mask |= positions == (index if index >= 0 else data.lengths[:, None] + index)
        return mask


@dataclass(frozen=True, repr=False)
class Side(Where, kind="side"):
    """Before or after the first position that meets `mark`."""

    which: Literal["before", "after"]
    mark: Where
    among: Where
    _reads = BY_ANYTHING

    def __str__(self) -> str:
        return f"{'positions' if self.among == ANYWHERE else self.among} {self.which} {self.mark}"

    def test(self, data: Data) -> Mask:
        marks = self.mark.mask(data).long()
        passed = marks.cumsum(1)
        return (passed == 0 if self.which == "before" else passed - marks > 0) & self.among.test(
            data
        )


@dataclass(frozen=True, repr=False)
class Marked(Where, kind="marked"):
    """A column for each input, or a mask. `or_shared` also allows positions common to all."""

    marks: Constant
    or_shared: bool = False
    _reads = BY_ANYTHING

    def __str__(self) -> str:
        marks = self.marks.tensor
        if marks.dtype == torch.bool:
            return "the marked positions"
        return f"positions [{', '.join(map(str, marks[:8].tolist()))}{', …' * (len(marks) > 8)}]"

    def test(self, data: Data) -> Mask:
        marks, n = self.marks.tensor, data.place[1]
        # A rising array reads like a list of positions; any other is one for each input.
        if self.or_shared and len(marks) > 1 and (marks.diff() > 0).all():
            if len(marks) == n:
                raise CircuitsError(
                    f"The {self} could be one for each of the {n} inputs, or apply to all. Write "
                    "where.position(array) for the first, or array.tolist() for the second."
                )
            return Positions(tuple(marks.tolist())).test(data)
        return _picked(self, marks, data)


@dataclass(frozen=True, repr=False)
class _Pair(Where):
    left: Where
    right: Where

    @property
    def reads(self) -> frozenset[str]:
        return self.left.reads | self.right.reads


@dataclass(frozen=True, repr=False)
class Both(_Pair, kind="and"):
    def __str__(self) -> str:
        return f"({self.left} and {self.right})"

    @property
    def alignment(self) -> Alignment:
        left = self.left.alignment
        return self.right.alignment if left is Alignment.START else left

    def test(self, data: Data) -> Mask:
        return self.left.test(data) & self.right.test(data)

    def simplified(self) -> Where:
        left, right = self.left.simplified(), self.right.simplified()
        if right in (left, ANYWHERE):
            return left
        return right if left == ANYWHERE else left & right


@dataclass(frozen=True, repr=False)
class Either(_Pair, kind="or"):
    def __str__(self) -> str:
        return f"({self.left} or {self.right})"

    @property
    def alignment(self) -> Alignment:
        left = self.left.alignment
        return left if left is self.right.alignment else Alignment.START

    def test(self, data: Data) -> Mask:
        return self.left.test(data) | self.right.test(data)

    def simplified(self) -> Where:
        left, right = self.left.simplified(), self.right.simplified()
        if isinstance(left, Tokens) and isinstance(right, Tokens):
            return Tokens(left.names + right.names).simplified()
        if ANYWHERE in (left, right):
            return ANYWHERE
        return left if left == right else left | right


@dataclass(frozen=True, repr=False)
class Not(Where, kind="not"):
    inner: Where

    def __str__(self) -> str:
        return f"anything but {self.inner}"

    @property
    def reads(self) -> frozenset[str]:
        return self.inner.reads

    def test(self, data: Data) -> Mask:
        return ~self.inner.test(data)

    def simplified(self) -> Where:
        inner = self.inner.simplified()
        return inner.inner if isinstance(inner, Not) else ~inner


# mypy gives a dataclass without fields its parent's constructor.
ANYWHERE, ANSWER = Anywhere(), Answer()  # type: ignore[call-arg]


def _picked(condition: Where, marks: Shaped[Tensor, "..."], data: Data) -> Mask:
    """A mask or columns, given for this batch or for the whole run, as this batch's mask."""
    (rows, n), width = data.place, data.tokens.shape[1]
    is_mask = marks.dtype == torch.bool
    if marks.ndim == (2 if is_mask else 1) and len(marks) == n:
        marks = marks[rows]
    elif isinstance(condition, Marked) and marks.ndim == (2 if is_mask else 1) and len(marks) > 1:
        raise CircuitsError(f"There are {n:,} inputs, but {condition} for {len(marks):,}.")
    marks = marks.to(data.tokens.device)

    if is_mask and marks.shape in ((width,), (1, width), data.tokens.shape, (len(data), 1)):
        return marks.expand(data.tokens.shape)
    if marks.dtype != torch.long or marks.shape not in ((1,), (len(data),)):
        raise CircuitsError(
            f"'{condition}' must be a boolean mask of shape [{n}, {width}], or an integer "
            f"position for each input, not {marks.dtype} of shape {list(marks.shape)}."
        )
    columns = torch.where(marks < 0, data.last + 1 + marks, marks)
    if (outside := (columns < data.first) | (columns > data.last)).any():
        stray = int(marks.expand(len(data))[outside][0])
        raise CircuitsError(f"Of {condition}, {stray} is in padding, or outside its input.")
    return torch.arange(width, device=marks.device) == columns[:, None]
