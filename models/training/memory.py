"""How much of a run fits in memory at once. Sizes are counts of numbers, estimated from shapes."""

import math
from dataclasses import dataclass

from circuits.errors import CircuitsError
from circuits.model import Model

AT_ONCE = 2**28  # Larger batches are taken in parts.
MAX_FOR_ONE_INPUT = 2**30


@dataclass(frozen=True)
class Footprint:
    """What a forward and backward pass holds for each position, and for each pair of them."""

    per_position: int
    per_pair: int

    @classmethod
    def of(cls, model: Model) -> "Footprint":
        """Any architecture: what enters and leaves each matrix, and copies of the attention."""
        shapes = [weight.shape for weight in model.parameters() if weight.ndim >= 2]
        widths = sum(math.prod(shape[:-2]) * (shape[-2] + shape[-1]) for shape in shapes)
        return cls(widths, 3 * (model.cfg.n_layers + 1) * model.cfg.n_heads)

    @classmethod
    def of_token_tables(cls, model: Model) -> "Footprint":
        """On token tables a position attends over the vocabulary, and not over other positions."""
        cfg = model.cfg
        return cls(4 * (cfg.n_heads * (cfg.d_vocab + cfg.d_head) + cfg.d_vocab), 0)

    def size(self, positions: int) -> int:
        """For one input."""
        return positions * (self.per_position + positions * self.per_pair)

    def inputs_at_once(self, positions: int) -> int:
        """How many inputs one pass may take."""
        return max(1, AT_ONCE // self.size(positions))


def require_room(size: int, positions: int) -> None:
    """Refuse a model and length for which even a single input is too large."""
    if size > MAX_FOR_ONE_INPUT:
        raise CircuitsError(
            f"Training on one input of {positions:,} positions would hold about {size:,} numbers; "
            f"the limit is {MAX_FOR_ONE_INPUT:,}. Use shorter inputs, or fewer layers or heads."
        )
