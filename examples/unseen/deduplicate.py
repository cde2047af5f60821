"""A word without its repeats, in order of first appearance: `c a c b a` gives `c a b EOS`."""

import torch

import models
from circuits import Vocab
from circuits.data import NO_ANSWER
from models import Layout, Reply, Symbols


class Deduplicate(models.Task):
    kind = "deduplicate"
    vocab = Vocab.of("abcdef", special=("BOS", "SEP", "EOS"))
    layout = Layout("BOS", Symbols(range(3, 8)), "SEP", Reply(7))
    architecture = {"n_heads": 2, "d_head": 16, "normalization": "LN", "positions": True}  # noqa: RUF012

    def answer(self, words):
        new = ~(words[:, :, None] == words[:, None]).tril(-1).any(2)
        reply = torch.full((len(words), 7), NO_ANSWER)
        reply[new.nonzero()[:, 0], new.cumsum(1)[new] - 1] = words[new]
        return reply.scatter(1, new.sum(1, keepdim=True), self.vocab.output_ids["EOS"])

    def default_recipe(self):
        return {"steps": 4000, "batch_size": 128, "learning_rate": 0.005, "attempts": 1}
