"""Compiled CPU loops for the two per-position steps of the QK/OV form, and their gradients.

Each input's activations fit in the L1 cache here, where the equivalent tensor code streams
several copies of the whole batch through memory. `form.py` holds that tensor code.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from circuits.compiled import Array, compiled


@compiled(fastmath=True)
def _average(tokens: Array, table: Array, z: Array, inverse: Array) -> None:
    heads, width = inverse.shape[2], z.shape[2]
    d_head = width // heads
    total = np.empty(table.shape[2], table.dtype)
    for b in range(tokens.shape[0]):
        for p in range(tokens.shape[1]):
            query = tokens[b, p]
            total[:] = 0
            for j in range(p + 1):
                key = tokens[b, j]
                for f in range(len(total)):
                    total[f] += table[query, key, f]
            for h in range(heads):
                inverse[b, p, h] = scale = np.float32(1) / total[width + h]
                for f in range(np.uint64(h * d_head), np.uint64((h + 1) * d_head)):
                    z[b, p, f] = total[f] * scale


@compiled(fastmath=True)
def _average_grad(tokens: Array, z: Array, inverse: Array, dz: Array, dtable: Array) -> None:
    heads, width = inverse.shape[2], z.shape[2]
    d_head = width // heads
    row = np.zeros(dtable.shape[2], dtable.dtype)
    for b in range(tokens.shape[0]):
        for p in range(tokens.shape[1]):
            for h in range(heads):
                scale, dot = inverse[b, p, h], np.float32(0)
                for f in range(np.uint64(h * d_head), np.uint64((h + 1) * d_head)):
                    row[f] = dz[b, p, f] * scale
                    dot += row[f] * z[b, p, f]
                row[width + h] = -dot
            query = tokens[b, p]
            for j in range(p + 1):
                key = tokens[b, j]
                for f in range(len(row)):
                    dtable[query, key, f] += row[f]


@compiled(fastmath=True)
def _attend(tokens: Array, z: Array, probe: Array, pattern: Array, mix: Array) -> None:
    length, width = z.shape[1], z.shape[2]
    for b in range(tokens.shape[0]):
        for h in range(probe.shape[0]):
            top = np.float32(0)
            for p in range(length):
                score = probe[h, b, width + tokens[b, p]]
                for f in range(width):
                    score += probe[h, b, f] * z[b, p, f]
                pattern[h, b, p] = score
                top = score if p == 0 else max(top, score)
            total = np.float32(0)
            for p in range(length):
                gap = pattern[h, b, p] - top
                # Weights this small are far below rounding, and subnormals are very slow.
                pattern[h, b, p] = np.exp(gap) if gap > -40 else np.float32(0)
                total += pattern[h, b, p]
            for f in range(mix.shape[2]):
                mix[h, b, f] = 0
            for p in range(length):
                pattern[h, b, p] = weight = pattern[h, b, p] / total
                mix[h, b, width + tokens[b, p]] += weight
                for f in range(width):
                    mix[h, b, f] += weight * z[b, p, f]


@compiled(fastmath=True)
def _attend_grad(
    tokens: Array, z: Array, probe: Array, pattern: Array, dmix: Array, dz: Array, dprobe: Array
) -> None:
    length, width = z.shape[1], z.shape[2]
    dweight = np.empty(length, z.dtype)
    for b in range(tokens.shape[0]):
        for h in range(probe.shape[0]):
            mean = np.float32(0)
            for p in range(length):
                dot = dmix[h, b, width + tokens[b, p]]
                for f in range(width):
                    dot += dmix[h, b, f] * z[b, p, f]
                dweight[p] = dot
                mean += dot * pattern[h, b, p]
            for p in range(length):
                weight = pattern[h, b, p]
                dscore = weight * (dweight[p] - mean)
                dprobe[h, b, width + tokens[b, p]] += dscore
                for f in range(width):
                    dprobe[h, b, f] += dscore * z[b, p, f]
                for f in range(width):
                    dz[b, p, f] += dscore * probe[h, b, f] + weight * dmix[h, b, f]


def _arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class Average(torch.autograd.Function):
    """Sum `table[query token, key token]` over each prefix, then normalise each head.

    A table row holds every head's weighted value, then every head's weight, then padding.
    """

    @staticmethod
    def forward(ctx: Any, tokens: Tensor, table: Tensor, heads: int, width: int) -> Tensor:
        z, inverse = table.new_empty(*tokens.shape, width), table.new_empty(*tokens.shape, heads)
        _average(*_arrays(tokens, table, z, inverse))
        ctx.save_for_backward(tokens, table, z, inverse)
        return z

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor, None, None]:
        tokens, table, z, inverse = ctx.saved_tensors
        dtable = table.new_zeros(table.shape)
        _average_grad(*_arrays(tokens, z, inverse, grads[0], dtable))
        return None, dtable, None, None


class Attend(torch.autograd.Function):
    """Softmax attention from one query per head over features [z, one-hot token]."""

    @staticmethod
    def forward(ctx: Any, tokens: Tensor, z: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
        pattern, mix = z.new_empty(len(probe), *tokens.shape), z.new_empty(probe.shape)
        _attend(*_arrays(tokens, z, probe, pattern, mix))
        ctx.save_for_backward(tokens, z, probe, pattern)
        ctx.mark_non_differentiable(pattern)
        return pattern, mix

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor, Tensor]:
        tokens, z, probe, pattern = ctx.saved_tensors
        dz, dprobe = z.new_zeros(z.shape), z.new_zeros(probe.shape)
        _attend_grad(*_arrays(tokens, z, probe, pattern, grads[1], dz, dprobe))
        return None, dz, dprobe
