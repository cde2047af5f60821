"""A binary number plus one, all twelve bits at once: `… 0 1 0 1 1` gives `… 0 1 1 0 0`.

The model is a plain PyTorch encoder: bidirectional, with a norm after each sublayer.
"""

import torch
from torch import nn

import models
from circuits import Vocab
from models import Layout, Symbols

BITS, STEPS = 12, 2000


class Increment(models.Task):
    kind = "increment"
    vocab = Vocab.of(range(2), special=())
    layout = Layout(Symbols(BITS))

    def answer(self, words):
        place_values = 2 ** torch.arange(BITS).flip(0)
        return ((words * place_values).sum(1, keepdim=True) + 1) // place_values % 2


class Encoder(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.bits, self.places = nn.Embedding(2, width), nn.Embedding(BITS, width)
        self.layer = nn.TransformerEncoderLayer(width, 4, 64, dropout=0, batch_first=True)
        self.head = nn.Linear(width, 2)

    def forward(self, tokens):
        return self.head(self.layer(self.bits(tokens) + self.places.weight[: tokens.shape[1]]))


def train(folder):
    torch.manual_seed(0)
    task, encoder = Increment(), Encoder()
    optimiser = torch.optim.AdamW(encoder.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, total_steps=STEPS)
    for batch in task.batches(STEPS, 128, seed=0):
        optimiser.zero_grad()
        nn.functional.cross_entropy(encoder(batch.tokens).mT, batch.answers).backward()
        optimiser.step()
        schedule.step()
    models.save(models.adopt(encoder, batch.tokens), task, folder)
