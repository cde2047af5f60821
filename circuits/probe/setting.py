"""The intervention that gives a variable a new value."""

from dataclasses import dataclass
from typing import Any

from jaxtyping import Float
from torch import Tensor

from circuits.data import Data
from circuits.engine.intervention import Context, Intervention, Plan, Reader
from circuits.errors import CircuitsError
from circuits.probe.cells import Positions
from circuits.probe.decoder import Decoder
from circuits.probe.values import Values, as_new_values, is_expression, is_one_value


@dataclass(frozen=True, eq=False, repr=False)
class SetVariable(Intervention):
    """Adds the new value's vector, and takes away that of the value which the decoder reads.

    `new` is `Values`, or whatever they are made from, or one value for all.
    """

    name: str
    vectors: Float[Tensor, "size d"]
    classes: tuple[Any, ...] | None
    decoder: Decoder
    positions: Positions
    new: Any

    overwrites = False

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        values = self._values(data, reader)
        known = values.known

        def replace(x: Tensor, context: Context) -> Tensor:
            require_width(self.name, x, self.vectors)
            columns = slice(-x.shape[1], None)  # The token tables may have the last position alone.
            cells = known[context.rows][:, columns]
            old, new = self.decoder(x[cells]), values.grid[context.rows][:, columns][cells]
            if self.classes is None:
                move = (new - old) @ self.vectors
            else:
                move = self.vectors[new] - self.vectors[old]
            edited = x.clone()
            edited[cells] += move.to(x.dtype).to(x.device)
            return edited

        return [Plan(self.sites[0], replace)]

    def _values(self, data: Data, reader: Reader) -> Values:
        ahead = is_expression(self.new) and not reader.adapter.causal
        named, cells = self.positions.named(data), self.at.mask(data).cpu()
        values = as_new_values(self.new, named, cells, self.classes, len(self.vectors), ahead)
        if not values.known.any():
            raise CircuitsError(f"[{self}] never fired: no input has a new value at {self.at}.")
        return values

    @property
    def shared(self) -> bool:
        """Whether all inputs get one value."""
        return is_one_value(self.new, self.classes, len(self.vectors))

    def describe(self) -> str:
        to = repr(self.new) if self.shared else "the given values"
        return f"{self.name} set to {self.new if is_expression(self.new) else to}"

    @property
    def pointwise(self) -> bool:
        return True

    @property
    def tied_to_rows(self) -> bool:
        return not (self.shared or is_expression(self.new))


def require_width(name: str, x: Tensor, vectors: Float[Tensor, "size d"]) -> None:
    if x.shape[-1] != vectors.shape[1]:
        raise CircuitsError(
            f"The code of {name} has {vectors.shape[1]} dimensions, and this model's site "
            f"{x.shape[-1]}. Use it on the model that it was fitted to."
        )
