"""Evaluate expressions on many inputs at once. It works on the CPU, which always has float64."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from circuits.data import Data
from circuits.data.rows import Index
from circuits.errors import CircuitsError
from circuits.language.expr import AtKey, Const, Expr
from circuits.language.values import TRUTH, Codes

_CHUNK = 1_000_000  # pairs of a query and a key


class Cells(NamedTuple):
    """Some queries. Their rows and columns are a list of each, or broadcast together."""

    rows: Tensor
    columns: Tensor

    @classmethod
    def of(cls, mask: Bool[Tensor, "n pos"]) -> "Cells":
        return cls(*mask.nonzero(as_tuple=True))

    @classmethod
    def every(cls, data: Data) -> "Cells":
        n, width = data.tokens.shape
        return cls(torch.arange(n)[:, None], torch.arange(width)[None])

    def take(self, index: Any) -> "Cells":
        return Cells(self.rows[index], self.columns[index])


@dataclass(frozen=True)
class AttentionBatch:
    """One head on one batch, as a rule sees it. `natural` and `visible` are [batch, query, key]."""

    data: Data
    rows: Index
    natural: Tensor
    visible: Tensor

    @property
    def identity(self) -> Bool[Tensor, "pos pos"]:
        """Each query's own position."""
        return torch.eye(self.visible.shape[-1], dtype=torch.bool, device=self.visible.device)

    def evenly(self, keys: Bool[Tensor, "*batch pos pos"]) -> Float[Tensor, "n pos pos"]:
        """Equal attention to those of the keys that are visible."""
        weights = (keys & self.visible).to(self.natural.dtype)
        return weights / weights.sum(-1, keepdim=True).clamp(min=1)

    def confined(self, keys: Bool[Tensor, "n pos pos"]) -> Float[Tensor, "n pos pos"]:
        """The head's own attention to these keys, renormalised."""
        kept = self.natural * keys
        total = kept.sum(-1, keepdim=True)
        return kept / total.where(total > 0, 1)


class Computed(Expr):
    """A kind whose value at a position does not follow from its parts' values there."""

    def compute(self, values: "Interpreter") -> Shaped[Tensor, "#n #pos"]:
        raise NotImplementedError


class Interpreter:
    """The values of expressions on some inputs. Each is computed once.

    With `ahead`, a query's keys include later positions. A rule may read the attention of a `head`.
    """

    def __init__(
        self,
        data: Data,
        ahead: bool = False,
        codes: Codes | None = None,
        head: AttentionBatch | None = None,
    ) -> None:
        self.data, self.ahead, self.head = data, ahead, head
        self.codes = codes or Codes(data.vocab.token_ids if data.vocab else {})
        self._values: dict[Expr, Tensor] = {}
        self._unchanged: tuple[Interpreter, set[Expr]] | None = None
        """Where to find whatever does not depend on the given expressions."""

    @cached_property
    def real(self) -> Bool[Tensor, "n pos"]:
        return self.data.unpadded.cpu()

    def __call__(self, expr: Expr) -> Shaped[Tensor, "n pos"]:
        """What it gives in the padding means nothing."""
        if expr not in self._values:
            if self._unchanged and self._unchanged[1].isdisjoint(expr.below()):
                return self._unchanged[0](expr)
            value = expr.compute(self) if isinstance(expr, Computed) else self._combine(expr, self)
            self._values[expr] = value.expand(self.data.tokens.shape)
        return self._values[expr]

    def given(self, values: Mapping[Any, Tensor]) -> "Interpreter":
        """The same inputs, with these values in place of some expressions' own."""
        other = Interpreter(self.data, self.ahead, self.codes, self.head)
        other._values, other._unchanged = dict(values), (self, set(values))
        return other

    def at(self, mask: Bool[Tensor, "n pos"]) -> Callable[[Expr], Tensor]:
        """Evaluates at these cells alone, where it can. A search tries thousands of conditions."""
        cells = Cells.of(mask)

        @cache
        def column(expr: Expr) -> Shaped[Tensor, " cell"]:
            if isinstance(expr, Computed) or expr in self._values:
                return self(expr)[cells]
            return self._combine(expr, column).expand(len(cells.rows))

        return column

    def pairs(self, expr: Expr, cells: Cells) -> Shaped[Tensor, "*cell #key"]:
        """Its value for each of the queries and every key."""
        if not expr.reads_key:
            return self(expr)[cells][..., None]
        if reads_only_key(expr):
            return self.at_keys(expr)[cells.rows]
        return self._combine(expr, lambda part: self.pairs(part, cells))

    def at_keys(self, expr: Expr) -> Shaped[Tensor, "n pos"]:
        """What depends on the key alone is computed once for each row, not for each query."""
        if isinstance(expr, AtKey):
            return self(expr.expr)
        return self._combine(expr, self.at_keys).expand(self.data.tokens.shape)

    def visible(self, cells: Cells) -> Bool[Tensor, "*cell key"]:
        """The keys that a program's queries see. A head may see fewer."""
        real = self.real[cells.rows]
        earlier = torch.arange(real.shape[-1]) <= cells.columns[..., None]
        return real & (earlier | self.ahead)

    def chunks(self, mask: Bool[Tensor, "n pos"]) -> Iterator[Cells]:
        """The cells, few enough at a time for their keys to fit in memory."""
        cells, size = Cells.of(mask), max(1, _CHUNK // mask.shape[1])
        for start in range(0, len(cells.rows), size):
            yield cells.take(slice(start, start + size))

    def _combine(self, expr: Expr, evaluate: Callable[[Expr], Tensor]) -> Tensor:
        """A constant stays one number, which broadcasts."""
        parts = [
            part.combine((), self.codes) if isinstance(part, Const) else evaluate(part)
            for part in expr.parts
        ]
        value = expr.combine(parts, self.codes)
        if (value.dtype == torch.bool) != (expr.type == TRUTH):
            raise CircuitsError(f"{expr!r} is a {expr.type}, but its `combine` gave {value.dtype}.")
        return value


def reads_only_key(expr: Expr) -> bool:
    """Whether it is read at the key, and nothing in it at the query."""
    if isinstance(expr, AtKey):
        return True
    return expr.reads_key and all(isinstance(p, Const) or reads_only_key(p) for p in expr.parts)
