"""A variable's values on some inputs, from lists, arrays, tensors or an expression."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Bool, Shaped
from torch import Tensor

from circuits.data import Data
from circuits.errors import CircuitsError
from circuits.language.expr import Expr, HoldsExpr, require_plain
from circuits.language.interpreter import Interpreter
from circuits.language.values import NUMBER
from circuits.language.variables import Variable

Kind = Literal["class", "number"] | None
"""None takes floats as numbers, and all else as classes."""
NO_CLASS = -1


@dataclass(frozen=True, eq=False)
class Values:
    """`grid` is on the CPU. It is [n, pos], with indices into `classes` and −1 for no value; or,
    if `classes` is None, float64 of shape [n, pos, size], with NaN for no value.
    """

    name: str
    grid: Tensor
    classes: tuple[Any, ...] | None
    per_input: bool
    """Whether each input has one value, which stands at all of its positions."""

    @property
    def size(self) -> int:
        """How many classes there are, or how many numbers in a value."""
        return self.grid.shape[2] if self.classes is None else len(self.classes)

    @property
    def known(self) -> Bool[Tensor, "n pos"]:
        return ~self.grid.isnan().any(2) if self.classes is None else self.grid != NO_CLASS

    def only(self, cells: Bool[Tensor, "n pos"]) -> "Values":
        """With no value outside these cells, and only the classes that occur in them."""
        if self.classes is None:
            return replace(self, grid=self.grid.where(cells[..., None], math.nan))
        grid = self.grid.where(cells, NO_CLASS)
        occurring = [self.classes[i] for i in grid.unique().tolist() if i != NO_CLASS]
        return replace(self, grid=grid).among(tuple(occurring))

    def among(self, classes: tuple[Any, ...]) -> "Values":
        """The same values, as indices into other classes, which must include all that occur."""
        assert self.classes is not None
        places = {value: index for index, value in enumerate(classes)}
        for index in self.grid[self.known].unique().tolist():
            require_seen(self.classes[index], classes)
        indices = torch.tensor([*(places.get(value, NO_CLASS) for value in self.classes), NO_CLASS])
        return replace(self, grid=indices[self.grid], classes=classes)

    def spread(self) -> "Values":
        """Each input's first value, at all of its positions and in its padding."""
        first = self.grid[torch.arange(len(self.grid)), self.known.byte().argmax(1)]
        return replace(self, grid=first[:, None].expand_as(self.grid), per_input=True)

    @property
    def steady(self) -> bool:
        """Whether no input has two different values."""
        return self.spread().grid[self.known].equal(self.grid[self.known])

    def array(self) -> np.ndarray:
        """As a user would give them: [n] or [n, pos], and then a vector's numbers."""
        grid = self.spread().grid[:, 0] if self.per_input else self.grid
        if self.classes is None:
            return grid.squeeze(-1).clone().numpy()
        array = np.fromiter([*self.classes, None], dtype=object)[grid.numpy()]
        kinds = {type(value) for value in self.classes}
        plain = len(kinds) == 1 and tuple not in kinds and (grid != NO_CLASS).all()
        return array.astype(kinds.pop()) if plain else array


def require_seen(value: Any, classes: tuple[Any, ...]) -> None:
    if value not in classes:
        listed = ", ".join(map(repr, classes[:12])) + ", …" * (len(classes) > 12)
        raise CircuitsError(
            f"The value {value!r} was never seen in fitting, so it has no vector. The code has "
            f"{listed}. Fit on inputs that have it, or fit the variable with kind='number'."
        )


def is_expression(given: Any) -> bool:
    return isinstance(given, Expr | HoldsExpr)


def as_values(
    given: Any, data: Data, kind: Kind = None, ahead: bool = False, vector: bool = False
) -> Values:
    """None and NaN stand for no value. Floats of shape [n, pos] are a number for each position,
    unless they are known to be a `vector` for each input.
    """
    if kind not in ("class", "number", None):
        raise CircuitsError(f"kind is 'class' or 'number', not {kind!r}.")
    real, name = data.unpadded.cpu(), "the variable"
    if is_expression(given):
        expr = require_plain(given, "A variable")
        name = expr.name if isinstance(expr, Variable) else str(expr)
        grid, classes = _evaluated(expr, Interpreter(data, ahead), kind)
    else:
        grid, classes = _converted(given, real, kind)

    (n, width), shape = real.shape, list(grid.shape)
    if classes is None and grid.ndim < 3:
        of_vectors = grid.ndim == 2 and (vector or grid.shape[1] != width)
        grid = grid[:, None] if of_vectors else grid[..., None]
        grid = grid[..., None] if grid.ndim == 2 else grid
    elif grid.ndim == 1:
        grid = grid[:, None]
    if grid.ndim != (2 if classes is not None else 3) or grid.shape[:2] not in ((n, 1), (n, width)):
        raise CircuitsError(
            f"Values of shape {shape} do not fit {n:,} inputs of {width} positions. Give one for "
            f"each input, [{n}], or for each position, [{n}, {width}]. A vector of floats adds "
            "a last axis."
        )
    if classes is None and grid.isinf().any():
        raise CircuitsError("The values hold an infinity. Where there is no value, write NaN.")
    per_input = grid.shape[1] == 1
    return Values(name, grid.expand(n, width, *grid.shape[2:]), classes, per_input).only(real)


def as_new_values(
    given: Any, data: Data, cells: Tensor, classes: tuple[Any, ...] | None, size: int, ahead: bool
) -> Values:
    """In these cells, other values for a variable that has these classes, or `size` numbers."""
    if not isinstance(given, Values):
        given = [given] * len(data) if is_one_value(given, classes, size) else given
        given = as_values(given, data, "class" if classes else "number", ahead, vector=size > 1)
    values = given.only(cells)
    if classes is None and values.size != size:
        raise CircuitsError(f"A value has {size} number(s), but the new ones have {values.size}.")
    return values if classes is None else values.among(classes)


def is_one_value(given: Any, classes: tuple[Any, ...] | None, size: int) -> bool:
    """Whether it is a single value for all inputs. Arrays must have been through `as_plain`."""
    if classes is None and size > 1 and isinstance(given, list):
        return all(isinstance(entry, int | float) for entry in given)
    return isinstance(given, int | float | str)


def as_plain(given: Any) -> Any:
    """A copy, in which whatever has fewer than two axes is plain Python."""
    if not isinstance(given, Tensor | np.ndarray) or given.ndim < 2:
        return as_lists(given)
    return given.detach().cpu().clone() if isinstance(given, Tensor) else given.copy()


_Parsed = tuple[Tensor, tuple[Any, ...] | None]
"""Indices with their classes, or numbers."""


def _evaluated(expr: Expr, interpreter: Interpreter, kind: Kind) -> _Parsed:
    exists = interpreter.real
    if isinstance(expr, Variable):
        exists = exists & interpreter(expr.where)
    codes = interpreter(expr).double().where(exists, math.nan)
    fractions = expr.type == NUMBER and bool((codes.nan_to_num() % 1 != 0).any())
    if expr.type == NUMBER and (kind == "number" or (kind is None and fractions)):
        return codes, None
    distinct, index = codes.nan_to_num(math.inf).unique(return_inverse=True)
    decode = interpreter.codes.decode
    listed = [None if math.isinf(code) else decode(code, expr.type) for code in distinct.tolist()]
    return _indexed(listed, index, kind or "class")


def _converted(given: Any, real: Bool[Tensor, "n pos"], kind: Kind) -> _Parsed:
    if isinstance(given, np.ndarray) and given.dtype.kind in "biuf":
        given = torch.from_numpy(given.astype({"b": bool, "f": float}.get(given.dtype.kind, int)))
    if isinstance(given, Tensor):
        given = given.detach().cpu()
        if kind == "number" or (kind is None and given.is_floating_point()):
            return given.to(torch.float64, copy=True), None
        numbers = given.nan_to_num(math.inf) if given.is_floating_point() else given
        distinct, index = numbers.unique(return_inverse=True)
        return _indexed([None if v == math.inf else v for v in distinct.tolist()], index, kind)

    rows = as_lists(given)
    if not isinstance(rows, list):
        raise CircuitsError(
            f"Values are a list, an array, a tensor or an expression, not a {type(given).__name__}."
        )
    if [len(row) if isinstance(row, list) else None for row in rows] == real.sum(1).tolist():
        starts = real.byte().argmax(1).tolist()  # The rows leave out their padding.
        rows = [
            [None] * start + row + [None] * (real.shape[1] - start - len(row))
            for row, start in zip(rows, starts, strict=True)
        ]
    shape, cells = [len(rows)], rows
    while lengths := {len(cell) for cell in cells if isinstance(cell, list)}:
        if len(lengths) > 1 or not all(isinstance(cell, list | None) for cell in cells):
            raise CircuitsError(
                "These values do not fit the inputs: their rows differ in length. Give one value "
                "for each input, or one for each of its positions, with None where there is none."
            )
        shape.append(lengths.pop())
        cells = [item for cell in cells for item in cell or [None] * shape[-1]]
    return _indexed(cells, torch.arange(len(cells)).view(shape), kind)


def _indexed(listed: list[Any], index: Shaped[Tensor, "..."], kind: Kind) -> _Parsed:
    """The values `listed[index]`."""
    listed = [None if isinstance(value, float) and math.isnan(value) else value for value in listed]
    present = [value for value in listed if value is not None]
    numbers = kind == "number" or (kind is None and any(isinstance(v, float) for v in present))
    allowed = (int, float) if numbers else (int, float, str, tuple)
    if strays := [value for value in present if not isinstance(value, allowed)]:
        raise CircuitsError(
            f"The value {strays[0]!r} is not a {'number' if numbers else 'class'}. Values are all "
            "classes (bools, integers or strings), or all floats or vectors of floats."
        )
    if numbers:
        floats = [math.nan if value is None else value for value in listed]
        return torch.tensor(floats, dtype=torch.float64)[index], None
    classes = tuple(sorted(set(present), key=lambda value: (isinstance(value, str), value)))
    places = {value: place for place, value in enumerate(classes)}
    indices = torch.tensor([places.get(value, NO_CLASS) for value in listed], dtype=torch.long)
    return indices[index], classes


def as_lists(given: Any) -> Any:
    """A copy in plain Python, with lists for tuples, ranges, arrays and tensors."""
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(map(as_lists, given)) if isinstance(given, list | tuple | range) else given
