"""Wrong types and shapes fail a test, although not every call is checked."""

from dataclasses import dataclass

import pytest
import torch
from jaxtyping import Float, TypeCheckError
from torch import Tensor

from circuits import table
from tests import typechecked, typechecks


def checked(function):
    return typechecks.checked(function, typechecked)


def scaler(factor):
    @checked
    def scale(x: Float[Tensor, " n"], repeats: int = 1) -> Float[Tensor, " n"]:
        return factor * x.tile(repeats)

    return scale


def test_the_source_is_checked_in_every_test():
    with pytest.raises(TypeCheckError, match="percent"):
        table.percent("half")
    assert sum(typechecks.calls.values()) == 1


def test_nested_functions_share_a_checker_and_keep_their_own_variables(spy):
    scaler(1)
    made = spy(typechecks, "checker_of")
    assert [scaler(factor)(torch.ones(1)).item() for factor in (2, 3)] == [2, 3] and not made
    with pytest.raises(TypeCheckError, match="return value"):
        scaler(2)(torch.ones(1), repeats=2)


def test_after_many_calls_a_new_type_fails_at_once_and_a_new_shape_soon():
    scale = scaler(2)
    for _ in range(100):
        scale(torch.ones(2))
    with pytest.raises(TypeCheckError):
        scale([1.0, 1.0])
    with pytest.raises(TypeCheckError):
        for _ in range(typechecks.every):
            scale(torch.ones(2, 2))


def test_a_busy_function_still_fails_on_a_new_type():
    scale = scaler(2)
    for _ in range(2 * typechecks.BUSY):
        scale(torch.ones(2))
    with pytest.raises(TypeCheckError):
        for _ in range(typechecks.every):
            scale(torch.ones(2), torch.Size([1]))


def test_dataclasses_with_the_same_fields_keep_their_own_types():
    @checked
    @dataclass
    class Size:
        value: int

    @checked
    @dataclass
    class Name:
        value: str

    assert (Size(1).value, Name("a").value) == (1, "a")
    with pytest.raises(TypeCheckError):
        Name(1)
