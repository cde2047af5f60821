"""The types of the language, and how the interpreter holds their values in tensors.

A truth is a boolean. A number is a float64, and NaN if there is none. A name or a set is a
float64 too: its code.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from circuits.errors import CircuitsError

NAME, NUMBER, TRUTH, SET = "name", "number", "truth", "set"
ATTENTION = "attention"
"""The type of a rule: not a value at a position, but weights over a query's keys."""

Value = str | int | float | tuple[str, ...] | None
"""A name, a number, a set of names in sorted order, or None for no name."""

NONE = -1
NOTHING = {NAME: NONE, SET: NONE, NUMBER: math.nan, TRUTH: False}
"""What an expression of each type gives where it has no value."""


class Codes:
    """A number for each name and set that has been met. A token's is its id."""

    def __init__(self, token_ids: Mapping[str, int]) -> None:
        self.values: list[Any] = list(token_ids)
        self._codes: dict[Any, int] = {**token_ids, None: NONE}

    def of(self, value: Value) -> int:
        if value not in self._codes:
            self._codes[value] = len(self.values)
            self.values.append(value)
        return self._codes[value]

    def encode(self, value: Any, type_: str) -> float:
        return float(value if type_ in (NUMBER, TRUTH) else self.of(value))

    def decode(self, code: float | int, type_: str = NAME) -> Any:
        if type_ == TRUTH:
            return bool(code)
        if type_ == NUMBER:
            return None if math.isnan(code) else int(code) if code == int(code) else code
        return None if code == NONE else self.values[int(code)]

    def map(
        self, function: Callable[[Any], Any], codes: Float[Tensor, "*any"]
    ) -> Float[Tensor, "*any"]:
        """A function from a name, or None, to a number, applied to every code."""
        if codes.numel() and codes.max() >= len(self.values):
            raise CircuitsError("Bare tokens have no names. Use Data(tokens, vocab=...).")
        # None comes last, where its code indexes.
        return codes.new_tensor([function(name) for name in (*self.values, None)])[codes.long()]


def as_value(value: Any) -> Value:
    if isinstance(value, set | frozenset | list | tuple):
        return tuple(sorted(set(value), key=str))
    return int(value) if isinstance(value, bool) else value


def type_of(value: Any) -> str:
    if value is None or isinstance(value, str):
        return NAME
    if isinstance(value, tuple) and all(isinstance(member, str) for member in value):
        return SET
    if type(value) in (int, float) and math.isfinite(value):
        return NUMBER
    raise CircuitsError(f"A program's values are names, numbers and sets of names, not {value!r}.")


def names_in(*values: Any) -> tuple[str, ...]:
    """The names among some values, and in those that are sets."""
    members = [item for value in values for item in (value if type(value) is tuple else [value])]
    return tuple(member for member in members if isinstance(member, str))


def sortable(values: Shaped[Tensor, "*any"]) -> Float[Tensor, "*any"]:
    """With infinity for NaN, which would not equal itself."""
    return values.double().nan_to_num(math.inf)


def place(
    known: Shaped[Tensor, " value"], wanted: Shaped[Tensor, "*any"], missing: int
) -> Int[Tensor, "*any"]:
    """Where each stands among sorted values, or `missing` if it is not there."""
    index = torch.searchsorted(known, wanted.contiguous()).clamp(max=len(known) - 1)
    return index.where(known[index] == wanted, missing)


def classes(*columns: Shaped[Tensor, " cell"]) -> Int[Tensor, " cell"]:
    """Numbers from 0, the same for cells that agree in every column."""
    joint = torch.zeros(len(columns[0]), dtype=torch.long)
    for column in columns:
        distinct, index = sortable(column).unique(return_inverse=True)
        joint = (joint * len(distinct) + index).unique(return_inverse=True)[1]
    return joint
