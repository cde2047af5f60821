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

    With `fixed_batches`, that many batches are drawn once and reshuffled for each epoch. The rate
    then has no cosine: it falls by a tenth after 50 epochs without improvement, down to 1e-6.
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
    fixed_batches: int | None = None

    def __post_init__(self) -> None:
        require_range(1, 10**8, steps=self.steps)
        require_range(1, 2**16, batch_size=self.batch_size, attempts=self.attempts)
        require_range(0, 10**8, warmup=self.warmup)
        if self.fixed_batches is not None:
            require_range(1, 10**7 // self.batch_size, fixed_batches=self.fixed_batches)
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
        decay = 1 if self.fixed_batches else (1 + math.cos(math.pi * step / self.steps)) / 2
        return self.learning_rate * warm * decay


@dataclass
class Plateau:
    """The factor on the rate of a run over fixed batches."""

    factor: float = 1.0
    best: float = 1e300
    stale: float = 0.0
    epoch_loss: float = 0.0

    def record(self, loss: float, ends_epoch: bool, rate: float) -> None:
        self.epoch_loss += loss
        if ends_epoch:
            self.stale = 0.0 if self.epoch_loss < self.best * (1 - 1e-4) else self.stale + 1
            self.best = self.best if self.stale else self.epoch_loss
            if self.stale > 50:
                self.factor, self.stale = max(0.9 * self.factor, min(1, 1e-6 / rate)), 0.0
            self.epoch_loss = 0.0
