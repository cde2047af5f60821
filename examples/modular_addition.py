"""Addition modulo 23, which a small model learns with waves (Nanda et al., arXiv 2301.05217).

Train it with `interp train modular_addition.py`.
"""

import models
from circuits import Vocab

MODULUS = 23


class ModularAddition(models.Task):
    kind = "modular-addition"
    length = 2
    vocab = Vocab.of(range(MODULUS), answers=range(MODULUS))
    architecture = {"n_layers": 1, "d_model": 64, "d_head": 16, "d_mlp": 128, "positions": True}  # noqa: RUF012

    def answer(self, words):
        return words.sum(1) % MODULUS

    def default_recipe(self):
        # Strong weight decay leaves a few frequencies, and removes the rest.
        return {"steps": 4000, "batch_size": 128, "weight_decay": 1.0, "attempts": 1}
