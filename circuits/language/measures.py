"""What a search among expressions asks of them: how long each is, and which are the same."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from circuits.language.attention import Keys
from circuits.language.expr import AtKey, Const, Expr, is_op
from circuits.language.functions import Name, Number, Rank
from circuits.language.tables import Lookup


@lru_cache(maxsize=100_000)
def size(expr: Expr) -> float:
    """An expression's length for a reader, in operations."""
    return own_size(expr) + sum(map(size, expr.parts))


def own_size(expr: Expr) -> float:
    """One node's size. Large constants cost more, since they tend to fit one length of input."""
    if isinstance(expr, Const):
        return min(2.0, abs(expr.value) / 8) if isinstance(expr.value, int | float) else 0.0
    if isinstance(expr, Keys):
        return 0.0 if expr.order == "all" else 0.5
    if isinstance(expr, Lookup):
        return 2.5 + len(expr.entries) * len(expr.inputs)
    if isinstance(expr, Rank) or is_op(expr, "in"):
        listed = len(expr.order) if isinstance(expr, Rank) else len(expr.parts) - 1
        return 1 + min(3.0, (listed - 1) / 2)
    return 1.0 if expr.parts and not isinstance(expr, AtKey | Number | Name) else 0.0


def of_type(exprs: Sequence[Expr], type_: str) -> list[Expr]:
    return [expr for expr in exprs if expr.type == type_]


def alike(exprs: Sequence[Expr], evaluate: Callable[[Expr], Tensor]) -> list[list[Expr]]:
    """Groups of expressions that have the same values, each in the order given."""
    groups: dict[bytes, list[Expr]] = {}
    for expr in exprs:
        values = evaluate(expr)
        plain = values if values.dtype == torch.bool else values.nan_to_num(torch.inf)
        groups.setdefault(plain.contiguous().numpy().tobytes(), []).append(expr)
    return list(groups.values())
