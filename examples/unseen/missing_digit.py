"""The digit from 0 to 7 that a shuffled list lacks: `3 0 7 1 6 2 4` gives 5."""

import models
from circuits import Vocab


class MissingDigit(models.Task):
    kind = "missing-digit"
    length = 7
    vocab = Vocab.of(range(8), answers=range(8))
    architecture = {"n_layers": 1, "n_heads": 2, "d_head": 16}  # noqa: RUF012

    def draw(self, n, size, distribution, rng):
        return rng.random((n, size)).argsort(1)[:, : self.length]

    def admits(self, words):
        return words.sort(1).values.diff(dim=1).ne(0).all(1)

    def answer(self, words):
        return sum(range(8)) - words.sum(1)

    def default_recipe(self):
        return {"steps": 1500, "batch_size": 128, "learning_rate": 0.003, "attempts": 1}
