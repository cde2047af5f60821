"""The index of the largest digit, the first if several are equal: `3 8 1 8 0 5` gives 1."""

import models
from circuits import Vocab


class Argmax(models.Task):
    kind = "argmax"
    length = 6
    vocab = Vocab.of(range(10), answers=range(6))
    architecture = {"n_heads": 2, "d_head": 16, "d_mlp": 64, "positions": True, "biases": True}  # noqa: RUF012

    def answer(self, words):
        return words.argmax(1)

    def default_recipe(self):
        return {"steps": 3000, "batch_size": 128, "learning_rate": 0.005, "attempts": 1}
