"""Named residual directions, so that hand-set weights read as statements."""

from collections.abc import Mapping, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model import Model
from circuits.model.sites import parse_head
from models.tasks import UniqueCount

Mix = Mapping[str, float]


class Stream:
    """Gives each name one coordinate of a blank model's residual stream.

    Every symbol, BOS and ANS is embedded as the direction of its own name.
    """

    def __init__(self, model: Model, task: UniqueCount, extra: Sequence[str]) -> None:
        self.model, self.task = model, task
        self.inputs = (*task.vocab.symbols, "BOS", "ANS")
        self.names = [*self.inputs, *extra]
        model.embed.W_E.data[: len(self.inputs), : len(self.inputs)] = torch.eye(len(self.inputs))

    def vector(self, mix: Mix) -> Float[Tensor, " d_model"]:
        vector = torch.zeros(self.model.cfg.d_model)
        for name, weight in mix.items():
            vector[self.names.index(name)] = weight
        return vector

    def score(self, head: str, *terms: tuple[Mix, Mix]) -> None:
        """The head's attention score is the sum over terms of (query reading) × (key reading)."""
        layer, index = parse_head(head)
        attn = self.model.blocks[layer].attn
        for slot, (query, key) in enumerate(terms):
            attn.W_Q.data[index, :, slot] = self.vector(query) * float(attn.attn_scale)
            attn.W_K.data[index, :, slot] = self.vector(key)

    def move(self, head: str, *terms: tuple[Mix, Mix]) -> None:
        """For each term, the head reads the first mix where it attends, and writes the second."""
        layer, index = parse_head(head)
        attn = self.model.blocks[layer].attn
        for slot, (read, write) in enumerate(terms):
            attn.W_V.data[index, :, slot] = self.vector(read)
            attn.W_O.data[index, slot] = self.vector(write)

    def answer_nearest(self, direction: str) -> None:
        """At ANS, answer the count k nearest to `direction`'s value c: logit k·c − k²/2."""
        for output, k in enumerate(self.task.vocab.values):
            if k is not None:
                logit = self.vector({direction: k, "ANS": -k * k / 2})
                self.model.unembed.W_U.data[:, output] = 10 * logit
