"""The value that followed the last symbol, a key: `a 3 f 0 c 3 d 5 f` gives 0."""

import numpy as np

import models
from circuits import Vocab


class Recall(models.Task):
    kind = "recall"
    length = 9
    vocab = Vocab.of("012345abcdef", answers="012345")
    architecture = {"normalization": "LN", "positions": True, "biases": True, "d_mlp": 64}  # noqa: RUF012

    def draw(self, n, size, distribution, rng):
        keys, values = 6 + rng.random((n, 6)).argsort(1)[:, :4], rng.integers(0, 6, (n, 4))
        asked = keys[np.arange(n), rng.integers(0, 4, n)]
        return np.column_stack([np.stack([keys, values], -1).reshape(n, -1), asked])

    def admits(self, words):
        keys, values = words[:, :-1:2], words[:, 1::2]
        distinct = keys.sort(1).values.diff(dim=1).ne(0).all(1)
        return distinct & ((keys >= 6) & (values < 6)).all(1) & (keys == words[:, -1:]).any(1)

    def answer(self, words):
        return ((words[:, :-1:2] == words[:, -1:]) * words[:, 1::2]).sum(1)

    def default_recipe(self):
        return {"steps": 25_000, "learning_rate": 0.003, "attempts": 1}
