"""Python's operators, as the language has them: what each takes, gives and computes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from circuits.language.printer import Binding
from circuits.language.values import NAME, NUMBER, SET, TRUTH

_NUMBERS, _ANY = (NUMBER, TRUTH), (NAME, NUMBER, TRUTH, SET)


@dataclass(frozen=True)
class Operator:
    """Without `gives`, the result has the type of the last operand."""

    takes: tuple[str, ...]
    gives: str | None
    binding: int
    apply: Callable[[Sequence[Tensor]], Tensor]


def _on_numbers(function: Callable[..., Tensor], gives: str, binding: int) -> Operator:
    return Operator(_NUMBERS, gives, binding, lambda xs: reduce(function, [x.double() for x in xs]))


def _among(operands: Sequence[Tensor]) -> Tensor:
    return torch.isin(operands[0], operands[0].new_tensor([float(x) for x in operands[1:]]))


OPERATORS = {
    "true": Operator((), TRUTH, Binding.ATOM, lambda _: torch.tensor(True)),
    "if": Operator(_ANY, None, Binding.CHOICE, lambda xs: torch.where(xs[0], xs[1], xs[2])),
    "or": Operator((TRUTH,), TRUTH, Binding.OR, lambda xs: reduce(operator.or_, xs)),
    "and": Operator((TRUTH,), TRUTH, Binding.AND, lambda xs: reduce(operator.and_, xs)),
    "not": Operator((TRUTH,), TRUTH, Binding.NOT, lambda xs: ~xs[0]),
    "in": Operator((NAME, NUMBER), TRUTH, Binding.COMPARISON, _among),
    "==": Operator(_ANY, TRUTH, Binding.COMPARISON, lambda xs: xs[0] == xs[1]),
    "!=": Operator(_ANY, TRUTH, Binding.COMPARISON, lambda xs: xs[0] != xs[1]),
    "<": _on_numbers(operator.lt, TRUTH, Binding.COMPARISON),
    "<=": _on_numbers(operator.le, TRUTH, Binding.COMPARISON),
    ">": _on_numbers(operator.gt, TRUTH, Binding.COMPARISON),
    ">=": _on_numbers(operator.ge, TRUTH, Binding.COMPARISON),
    "+": _on_numbers(operator.add, NUMBER, Binding.SUM),
    "-": _on_numbers(operator.sub, NUMBER, Binding.SUM),
    "*": _on_numbers(operator.mul, NUMBER, Binding.PRODUCT),
    "//": _on_numbers(operator.floordiv, NUMBER, Binding.PRODUCT),
    "%": _on_numbers(operator.mod, NUMBER, Binding.PRODUCT),
}
