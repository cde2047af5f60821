"""Whether a word reads the same backwards. Each pair is made to agree with probability 0.7."""

import numpy as np

import models
from circuits import Vocab


class Palindrome(models.Task):
    kind = "palindrome"
    length = 6
    vocab = Vocab.of("abcde", answers=["no", "yes"])
    admits_every_word = True
    architecture = {"normalization": "LN", "positions": True, "biases": True, "d_mlp": 64}  # noqa: RUF012

    def draw(self, n, size, distribution, rng):
        half, other = rng.integers(0, size, (2, n, 3))
        return np.hstack([half, np.where(rng.random((n, 3)) < 0.7, half, other)[:, ::-1]])

    def answer(self, words):
        return (words == words.flip(1)).all(1).long()

    def default_recipe(self):
        return {"steps": 5000, "learning_rate": 0.003, "attempts": 1}
