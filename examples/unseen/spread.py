"""The largest digit minus the smallest."""

import models
from circuits import Vocab


class Spread(models.Task):
    kind = "spread"
    length = 5
    vocab = Vocab.of(range(10), answers=range(10))
    architecture = {"normalization": "LN", "positions": True, "biases": True, "d_mlp": 64}  # noqa: RUF012

    def answer(self, words):
        return words.amax(1) - words.amin(1)

    def default_recipe(self):
        return {"steps": 5000, "learning_rate": 0.003, "attempts": 1}
