"""The part of a batch that a pass computes."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

from circuits.data import Data


@dataclass(frozen=True, eq=False)
class Window:
    """The same number of columns in each row: a common slice, or each row's own."""

    columns: slice | Int[Tensor, "n width"]

    @classmethod
    def of(cls, columns: Int[Tensor, "n width"]) -> "Window":
        """A slice where that is the same, since a slice copies nothing."""
        start, width = int(columns[0, 0]), columns.shape[1]
        common = torch.arange(start, start + width, device=columns.device)
        return cls(slice(start, start + width) if (columns == common).all() else columns)

    def take(self, x: Shaped[Tensor, "rows pos ..."]) -> Shaped[Tensor, "n width ..."]:
        """`x` may have one row for all."""
        if isinstance(self.columns, slice):
            return x[:, self.columns]
        return x.expand(len(self.columns), *x.shape[1:])[self._rows(), self.columns]

    def put(
        self, x: Shaped[Tensor, "n width ..."], whole: Shaped[Tensor, "n pos ..."]
    ) -> Shaped[Tensor, "n pos ..."]:
        """Write `x` into `whole`, and give that."""
        if isinstance(self.columns, slice):
            whole[:, self.columns] = x
        else:
            whole[self._rows(), self.columns] = x
        return whole

    def within(self, outer: "Window", n: int, device: torch.device) -> "Window":
        """The same cells, counted from the start of `outer`, whose columns are consecutive."""
        if isinstance(self.columns, slice) and isinstance(outer.columns, slice):
            start = outer.columns.start
            return Window(slice(self.columns.start - start, self.columns.stop - start))
        return Window((self.indices(device) - outer.indices(device)[:, :1]).expand(n, -1))

    def indices(self, device: torch.device) -> Int[Tensor, "rows width"]:
        if isinstance(self.columns, slice):
            return torch.arange(self.columns.start, self.columns.stop, device=device)[None]
        return self.columns

    def times(self, copies: int) -> "Window":
        """For a batch that is repeated."""
        return self if isinstance(self.columns, slice) else Window(self.columns.repeat(copies, 1))

    def _rows(self) -> Int[Tensor, "n 1"]:
        assert isinstance(self.columns, Tensor)
        return torch.arange(len(self.columns), device=self.columns.device)[:, None]


@dataclass(frozen=True, eq=False)
class Frame:
    """Where the inputs lie in a batch's columns."""

    positions: Int[Tensor, "rows pos"]
    real: Bool[Tensor, "rows pos"] | None
    """None if no padding stands before an input, or after one where it could be seen."""

    @classmethod
    def of(cls, data: Data, columns: slice, causal: bool) -> "Frame":
        count = torch.arange(columns.stop - columns.start, device=data.tokens.device)[None]
        if not data.padded or (causal and (data.first == columns.start).all()):
            return cls(count, None)
        positions = data.positions[:, columns].clamp(0, data.longest - 1)
        return cls(positions.expand(len(data), -1), data.unpadded[:, columns])

    @property
    def whole(self) -> Window:
        return Window(slice(0, self.positions.shape[1]))

    def times(self, copies: int) -> "Frame":
        if self.real is None:
            return self
        return Frame(self.positions.repeat(copies, 1), self.real.repeat(copies, 1))

    def visible(
        self, queries: Window, mask: Bool[Tensor, "context context"] | None
    ) -> Bool[Tensor, "rows 1 query key"]:
        """Under a layer's `mask`, or a causal one. Padding sees itself, so that it stays finite."""
        own, keys = queries.take(self.positions)[:, :, None], self.positions[:, None, :]
        allowed = keys <= own if mask is None else mask[own, keys]
        if self.real is not None:
            device = self.real.device
            itself = queries.indices(device)[:, :, None] == self.whole.indices(device)
            allowed = (allowed & self.real[:, None, :]) | itself
        return allowed[:, None]


def answer_columns(data: Data) -> Int[Tensor, "n answer"]:
    """In order. An input with fewer than the others repeats its last; one with none, its end."""
    if not data.per_position:
        return data.answer_column[:, None]
    answered = data.answered
    counts = answered.sum(1, keepdim=True)
    ranks = torch.arange(max(1, int(counts.max())), device=counts.device)
    in_order = (~answered).byte().argsort(dim=1, stable=True)
    columns = in_order.gather(1, ranks.minimum(counts - 1).clamp(min=0))
    return columns.where(counts > 0, data.last[:, None])
