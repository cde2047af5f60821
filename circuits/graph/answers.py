"""What a circuit's logits are compared by, on some pairs."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from circuits.dense.window import Window, answer_columns
from circuits.pairs import Pairs

Logits = Float[Tensor, "n answer output"]
EachInput = Float[Tensor, " n"]


class Figures(NamedTuple):
    """Each has a number for each input, which is the mean over that input's answers."""

    kl: Tensor
    score: Tensor
    same: Tensor
    """Whether the answer is the whole model's."""


class Answers:
    """An input with fewer answers than the others repeats its last, with no weight."""

    def __init__(self, pairs: Pairs) -> None:
        self.data, self.columns = pairs.clean, answer_columns(pairs.clean)
        self.truth = self.take(self.data.truth)
        self.wrong = None if pairs.wrong is None else self.take(pairs.wrong)
        counts = self.data.answer_positions.sum(1, keepdim=True)
        self.weights = (torch.arange(self.columns.shape[1]) < counts).double() / counts

    def take(self, x: Shaped[Tensor, "n ..."]) -> Shaped[Tensor, "n answer ..."]:
        """From the layout of a run's logits."""
        return Window(self.columns).take(x) if self.data.per_position else x[:, None]

    def _mean(self, values: Shaped[Tensor, "n answer"]) -> EachInput:
        return (values * self.weights).sum(1)

    def kl(self, logits: Logits, whole: Logits) -> EachInput:
        return self._mean(self.data.target.kl(logits.double(), whole.double()))

    def score(self, logits: Logits) -> EachInput:
        if self.wrong is None:
            return self._mean(self.data.target.margin(logits, self.truth))
        right, wrong = (logits.gather(2, ids[..., None]) for ids in (self.truth, self.wrong))
        return self._mean((right - wrong)[..., 0])

    def figures(self, logits: Logits, whole: Logits) -> Float[Tensor, "n 3"]:
        """In the order of `Figures`."""
        same = self._mean(self.data.target.same(logits, whole))
        return torch.stack([self.kl(logits, whole).clamp(min=0), self.score(logits), same], 1)
