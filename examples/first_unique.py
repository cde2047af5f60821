"""The first symbol that occurs exactly once. Train it with `interp train first_unique.py`."""

import torch

import models
from circuits import Vocab


class FirstUnique(models.Task):
    kind = "first-unique"
    length = 5
    vocab = Vocab.of("abcde", answers=[*"abcde", "none"])
    architecture = {"normalization": "LN", "positions": True, "biases": True, "d_mlp": 64}  # noqa: RUF012

    def answer(self, words):
        once = (words[:, :, None] == words[:, None, :]).sum(2) == 1
        first = words.gather(1, once.int().argmax(1, keepdim=True))[:, 0]
        return torch.where(once.any(1), first, self.vocab.output_id("none"))
