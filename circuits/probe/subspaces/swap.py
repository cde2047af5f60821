"""The intervention that swaps a subspace."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from circuits import patch
from circuits.data import Data, Inputs
from circuits.engine.intervention import Context, Intervention, Plan, Reader
from circuits.errors import CircuitsError
from circuits.model.sites import Site
from circuits.where import At

Basis = Float[Tensor, "d rank"]
"""Orthonormal columns."""


def swap(site: Site, basis: Basis, source: Inputs, at: At) -> Intervention:
    """Like `patch.activation`, but only along the basis."""
    whole = patch.activation(site, source, at)
    return _Swap(whole.sites, whole.at, whole, basis)


def swapped(x: Float[Tensor, "*any d"], source: Tensor, basis: Basis) -> Float[Tensor, "*any d"]:
    """The source's part along the basis, and the rest of `x`. It is in at least float32."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    basis = basis.to(x.dtype).to(x.device)
    return x + (source - x) @ basis @ basis.T


@dataclass(frozen=True, eq=False, repr=False)
class _Swap(Intervention):
    whole: Intervention
    basis: Tensor

    overwrites = False
    any_rows = True

    @property
    def tied_to_rows(self) -> bool:
        return True

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        def along_basis(x: Tensor, context: Context) -> Tensor:
            if x.shape[-1] != len(self.basis):
                raise CircuitsError(
                    f"This subspace lies in {len(self.basis)} dimensions, and {context.site} has "
                    f"{x.shape[-1]}. Use the model that it was learned on."
                )
            return swapped(x, context.source[context.site], self.basis)

        return [replace(plan, replace=along_basis) for plan in self.whole.plans(data, reader)]

    def describe(self) -> str:
        return f"a subspace of rank {self.basis.shape[1]} {self.whole.describe()}"
