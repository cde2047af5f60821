"""What an analysis needs in order to make inputs of its own."""

from typing import Protocol, runtime_checkable

from jaxtyping import Int
from torch import Tensor

from circuits.data.inputs import Data
from circuits.data.vocab import Names, Vocab


@runtime_checkable
class Task(Protocol):
    """A source of inputs that can also label new ones, such as twins."""

    @property
    def vocab(self) -> Vocab: ...

    def sample(
        self, n: int, seed: int = 0, distribution: str | None = None, symbols: Names | None = None
    ) -> Data:
        """Random inputs, written in `symbols` alone if they are given."""

    def label(self, tokens: Int[Tensor, "n pos"]) -> Data:
        """Whole inputs, with their answers."""
