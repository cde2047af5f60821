"""A hand-built model that adds modulo 23 with known frequencies."""

import math

import torch

import models
from examples.modular_addition import MODULUS, ModularAddition

TASK = ModularAddition()
PHASES, SPARE = 32, 64


def planted(frequencies=(3, 7)):
    """The head averages the two numbers' waves. A neuron fires if they are near its phase, or the
    opposite one, and writes twice that phase, which is the sum's. The last neurons do nothing.
    """
    k = len(frequencies)
    shape = models.Transformer(25, 4, 1, 2, 4 * k, 2 * k, MODULUS, k * PHASES + SPARE)
    model = shape.build().requires_grad_(False)
    attn, mlp = model.blocks[0].attn, model.blocks[0].mlp
    attn.W_V[0, : 2 * k] = attn.W_O[0, :, : 2 * k] = torch.eye(2 * k)
    phases = torch.arange(PHASES) * 2 * math.pi / PHASES

    def wave(angles):
        return torch.stack([angles.cos(), angles.sin()], 1)

    for i, frequency in enumerate(frequencies):
        read, written = slice(2 * i, 2 * i + 2), slice(2 * (k + i), 2 * (k + i) + 2)
        own = slice(i * len(phases), (i + 1) * len(phases))
        numbers = wave(torch.arange(MODULUS) * 2 * math.pi * frequency / MODULUS)
        model.W_E[:MODULUS, read], model.W_U[written] = numbers, numbers.T
        mlp.W_in[read, own], mlp.W_out[own, written] = wave(phases).T, wave(2 * phases)
    return model
