"""The bit of the last write, among instructions to write or ignore: `w 0 i 1 w 1 i 0` gives 1."""

import numpy as np
import torch

import models
from circuits import Vocab


class FlipFlop(models.Task):
    kind = "flip-flop"
    length = 16
    vocab = Vocab.of("01wi", answers="01")
    architecture = {"normalization": "LN", "positions": True, "biases": True, "d_mlp": 64}  # noqa: RUF012

    def draw(self, n, size, distribution, rng):
        orders, bits = rng.integers(2, 4, (n, 8)), rng.integers(0, 2, (n, 8))
        orders[:, 0] = 2
        return np.stack([orders, bits], -1).reshape(n, -1)

    def admits(self, words):
        return (words[:, 0] == 2) & (words[:, ::2] >= 2).all(1) & (words[:, 1::2] < 2).all(1)

    def answer(self, words):
        last = ((words[:, ::2] == 2) * torch.arange(8)).argmax(1, keepdim=True)
        return words[:, 1::2].gather(1, last)[:, 0]

    def default_recipe(self):
        return {"steps": 5000, "learning_rate": 0.003, "attempts": 1}
