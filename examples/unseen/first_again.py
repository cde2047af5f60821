"""How often the first symbol occurs again."""

import models
from circuits import Vocab


class FirstAgain(models.Task):
    kind = "first-again"
    length = 8
    vocab = Vocab.of("abcd", answers=range(8))
    architecture = {"normalization": "LN", "positions": True, "biases": True, "d_mlp": 64}  # noqa: RUF012

    def answer(self, words):
        return (words[:, 1:] == words[:, :1]).sum(1)

    def default_recipe(self):
        return {"steps": 5000, "learning_rate": 0.003, "attempts": 1}
