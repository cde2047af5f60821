"""Induction, built into weights: L0H0 fetches the previous token, and L1H0 matches on that.

Each layer's second head does nothing.
"""

import numpy as np
import torch

from circuits import Data, Vocab
from circuits.program import POSITION, TOKEN, Program, key, pick, variable
from models import Transformer

SYMBOLS, WIDTH = 12, 14
BOS, SEP = SYMBOLS, SYMBOLS + 1


def inputs(n, names=range(SYMBOLS)):
    """`BOS x… SEP x…` of distinct symbols. Each of the second run is answered with the next."""
    rng = np.random.default_rng(0)
    words = [rng.permutation(SYMBOLS)[: rng.integers(3, 7)].tolist() for _ in range(n)]
    tokens = [[BOS, *word, SEP, *word[:-1]] for word in words]
    answers = [[None] * (len(word) + 2) + word[1:] for word in words]
    return Data(tokens, answers, Vocab.of(names, special=("BOS", "SEP")))


def program(previous_at="L0H0", after_at="L1H0"):
    previous = variable("previous", pick(TOKEN, key(POSITION).eq(POSITION - 1)), at=previous_at)
    return Program(variable("after", pick(TOKEN, key(previous).eq(TOKEN)), at=after_at))


def model():
    made = Transformer(WIDTH, WIDTH, 2, 2, 4 * WIDTH, WIDTH, positions=True).build()
    token, position, previous, output = torch.eye(4 * WIDTH).split(WIDTH)
    for weight in made.parameters():
        weight.data.zero_()
    made.embed.W_E.data, made.pos_embed.W_pos.data = token.clone(), position.clone()
    made.unembed.W_U.data = output.T.clone()
    wiring = [(position.roll(-1, 0), position, previous), (token, previous, output)]
    for block, (query, keyed, written) in zip(made.blocks, wiring, strict=True):
        block.attn.W_Q.data[0], block.attn.W_K.data[0] = 60 * query.T, keyed.T
        block.attn.W_V.data[0], block.attn.W_O.data[0] = token.T, written
    return made
