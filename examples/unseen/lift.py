"""A lift's floor after each move, from floor 0. It cannot go below 0 or above 3.

`down up up wait down` gives `0 1 2 2 1`.
"""

import torch

import models
from circuits import Vocab
from models import Layout, Symbols


class Lift(models.Task):
    kind = "lift"
    vocab = Vocab.of(["down", "wait", "up"], answers=range(4), special=("BOS",))
    layout = Layout("BOS", Symbols(10), answers_from="BOS")
    architecture = {  # noqa: RUF012
        "n_layers": 3,
        "n_heads": 2,
        "d_head": 16,
        "d_mlp": 64,
        "activation": "gelu",
        "normalization": "RMS",
        "positions": True,
    }

    def answer(self, words):
        floors = [torch.zeros_like(words[:, 0])]
        for moves in words.T:
            floors.append((floors[-1] + moves - 1).clamp(0, 3))
        return torch.stack(floors, 1)

    def default_recipe(self):
        return {"steps": 3000, "batch_size": 128, "learning_rate": 0.005, "attempts": 1}
