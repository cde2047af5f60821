"""Conditions that pick positions of an input. Combine them with `&`, `|` and `~`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Bool
from torch import Tensor

from circuits.data import Data
from circuits.errors import CircuitsError

__all__ = ["ANSWER", "ANYWHERE", "Where", "position", "symbol", "token"]

BY_TOKEN, BY_POSITION = frozenset({"token"}), frozenset({"position"})


@dataclass(frozen=True)
class Where:
    """A description, and a function from a batch of inputs to a [batch, pos] mask.

    `reads` says what it looks at: a position's own `token`, its `position`, or `anything`.
    """

    description: str
    test: Callable[[Data], Tensor] = field(repr=False)
    reads: frozenset[str] = field(default=frozenset({"anything"}), repr=False)

    def mask(self, data: Data) -> Bool[Tensor, "batch pos"]:
        return self.test(data) & data.unpadded

    def __str__(self) -> str:
        return self.description

    def __and__(self, other: "Where") -> "Where":
        return Where(
            f"({self} and {other})",
            lambda data: self.test(data) & other.test(data),
            self.reads | other.reads,
        )

    def __or__(self, other: "Where") -> "Where":
        return Where(
            f"({self} or {other})",
            lambda data: self.test(data) | other.test(data),
            self.reads | other.reads,
        )

    def __invert__(self) -> "Where":
        return Where(f"anything but {self}", lambda data: ~self.test(data), self.reads)


def token(*names: str | int) -> Where:
    """Positions that hold one of these tokens, given by name or by id."""
    if not names:
        raise CircuitsError("Name at least one token.")
    ids, texts = [n for n in names if isinstance(n, int)], [n for n in names if isinstance(n, str)]

    def test(data: Data) -> Tensor:
        by_id = torch.isin(data.tokens, data.tokens.new_tensor(ids))
        return by_id | data.holds(*texts) if texts else by_id

    return Where(
        " or ".join(n if isinstance(n, str) else f"token {n}" for n in names), test, BY_TOKEN
    )


def symbol(but: str | Sequence[str] = ()) -> Where:
    """Positions that hold a symbol (so not BOS or ANS), other than those in `but`."""
    names = [but] if isinstance(but, str) else list(but)
    if not names or names == [""]:
        return Where("symbols", lambda data: data.holds(data.names.symbols), BY_TOKEN)
    return Where(
        f"symbols other than {', '.join(names)}",
        lambda data: data.holds(data.names.symbols) & ~data.holds(*names),
        BY_TOKEN,
    )


def position(*indices: int) -> Where:
    """Positions by index. Negative ones count back from the end of each input."""

    def test(data: Data) -> Tensor:
        length = data.tokens.shape[1]
        places = torch.arange(length, device=data.tokens.device)
        mask = torch.zeros_like(data.tokens, dtype=torch.bool)
        for index in indices:
            if not -length <= index < length:
                raise CircuitsError(f"There is no position {index} in inputs of length {length}.")
            mask |= places == (index if index >= 0 else data.last[:, None] + 1 + index)
        return mask

    return Where("position " + ", ".join(map(str, indices)), test, BY_POSITION)


ANYWHERE = Where("every position", lambda data: data.unpadded, frozenset())
ANSWER = Where("the answer position", position(-1).test, BY_POSITION)

At = Where | str | int | Sequence[int] | Sequence[str] | None


def as_where(at: At) -> Where:
    """None is every position, integers are positions, and strings are token names."""
    if at is None or isinstance(at, Where):
        return at or ANYWHERE
    listed = [at] if isinstance(at, str) or not isinstance(at, Sequence) else list(at)
    names = [item for item in listed if isinstance(item, str)]
    indices = [item for item in listed if type(item) is int]
    if not listed or len(listed) not in (len(names), len(indices)):
        raise CircuitsError(f"Expected positions, token names or a condition, not {at!r}.")
    return token(*names) if names else position(*indices)
