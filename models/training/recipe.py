"""Training settings."""

import math
from dataclasses import dataclass

from circuits.errors import CircuitsError
from models.settings import require_range


@dataclass(frozen=True)
class Recipe:
    """AdamW on fresh batches, with a linear warm-up and a cosine decay.

    Some initial weights lead to a local optimum. A run that ends below `target` accuracy
    starts again from new ones, up to `attempts` times in all, and the best is kept.
    """

    steps: int = 10_000
    batch_size: int = 256
    learning_rate: float = 1e-2
    weight_decay: float = 0.01
    beta2: float = 0.98
    warmup: int = 200
    clip: float = 1.0
    target: float = 0.9995
    attempts: int = 4

    def __post_init__(self) -> None:
        require_range(1, 10**8, steps=self.steps)
        require_range(1, 2**16, batch_size=self.batch_size, attempts=self.attempts)
        require_range(0, 10**8, warmup=self.warmup)
        for name, valid, rule in (
            ("learning_rate", 0 < self.learning_rate < math.inf, "positive"),
            ("weight_decay", 0 <= self.weight_decay < math.inf, "zero or more"),
            ("beta2", 0 <= self.beta2 < 1, "from 0 to below 1"),
            ("clip", 0 < self.clip < math.inf, "positive"),
            ("target", 0 <= self.target <= 1, "from 0 to 1"),
        ):
            if not valid:
                raise CircuitsError(f"{name} must be {rule}, not {getattr(self, name)}.")

    def rate(self, step: int) -> float:
        warm = min(1, (step + 1) / (self.warmup + 1))
        return self.learning_rate * warm * (1 + math.cos(math.pi * step / self.steps)) / 2
