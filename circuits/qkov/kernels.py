"""Compiled CPU loops for the per-position steps of token tables, and for their gradients.

Each input's activations fit in the L1 cache here, where the equivalent tensor code streams
several copies of the whole batch through memory. `form.py` holds that tensor code.
Head widths and padded rows are multiples of `LANES`.
"""

import numpy as np

from circuits.qkov.simd import LANES, add, load, splat, store, times, total
from circuits.runtime.compiled import Array, compiled

_kernel, _helper = compiled(fastmath=True), compiled(fastmath=True, helper=True)


@_kernel
def average(tokens: Array, table: Array, z: Array, inverse: Array) -> None:
    """Sum `table[query token, key token]` over each prefix, then normalise each head.

    A table row holds every head's weighted value, then every head's weight, then padding.
    """
    (size, _, row), (_, length, width), heads = table.shape, z.shape, inverse.shape[2]
    d_head, sums, keys = width // heads, np.empty(row, table.dtype), np.empty(length, np.int64)
    for b in range(len(tokens)):
        for p in range(length):
            keys[p] = tokens[b, p] * row
            query = keys[p] * size
            for f in range(0, row, LANES):
                part = splat(0)
                for j in range(p + 1):
                    part = add(part, load(table, query + f + keys[j]))
                store(sums, f, part)
            for h in range(heads):
                inverse[b, p, h] = scale = np.float32(1) / sums[np.uint64(width + h)]
                for f in range(h * d_head, (h + 1) * d_head, LANES):
                    store(z, (b * length + p) * width + f, times(load(sums, f), splat(scale)))


@_kernel
def average_grad(tokens: Array, z: Array, inverse: Array, dz: Array, dtable: Array) -> None:
    (size, _, row), (_, length, width), heads = dtable.shape, z.shape, inverse.shape[2]
    d_head, dsums, keys = width // heads, np.zeros(row, z.dtype), np.empty(length, np.int64)
    for b in range(len(tokens)):
        for p in range(length):
            keys[p] = tokens[b, p] * row
            here, query = (b * length + p) * width, keys[p] * size
            for h in range(heads):
                dot = splat(0)
                for f in range(h * d_head, (h + 1) * d_head, LANES):
                    part = times(load(dz, here + f), splat(inverse[b, p, h]))
                    store(dsums, f, part)
                    dot = add(dot, times(part, load(z, here + f)))
                dsums[np.uint64(width + h)] = -total(dot)
            for f in range(0, row, LANES):
                part = load(dsums, f)
                for j in range(p + 1):
                    cell = query + f + keys[j]
                    store(dtable, cell, add(load(dtable, cell), part))


@_helper
def _combine(
    weights: Array, at: int, n: int, rows: Array, start: int, width: int, out: Array, to: int
) -> None:
    """out[to:][:width] = weights[at:][:n] @ the n rows of that width at rows[start:]"""
    for f in range(0, width, LANES):
        part = splat(0)
        for i in range(n):
            part = add(
                part, times(load(rows, start + i * width + f), splat(weights[np.uint64(at + i)]))
            )
        store(out, to + f, part)


@_helper
def _dots(
    vector: Array, at: int, n: int, rows: Array, start: int, width: int, out: Array, to: int
) -> None:
    """out[to:][:n] = the n rows of that width at rows[start:] @ vector[at:][:width]"""
    for i in range(n):
        dot = splat(0)
        for f in range(0, width, LANES):
            dot = add(dot, times(load(rows, start + i * width + f), load(vector, at + f)))
        out[np.uint64(to + i)] = total(dot)


@_kernel
def read(tokens: Array, z: Array, probes: Array, out: Array) -> None:
    """out[b, h, p] = probes[b, h] · features[b, p], less its maximum over p."""
    (_, length, width), (_, heads, size), flat = z.shape, probes.shape, out.reshape(-1)
    for b in range(len(tokens)):
        for h in range(heads):
            at, top = b * heads + h, np.float32(-1e38)
            _dots(probes, at * size, length, z, b * length * width, width, flat, at * length)
            for p in range(length):
                out[b, h, p] += probes[b, h, np.uint64(width + tokens[b, p])]
                top = max(top, out[b, h, p])
            for p in range(length):
                out[b, h, p] -= top


@_kernel
def mix(tokens: Array, z: Array, weights: Array, out: Array) -> None:
    """out[b, h] = Σ weights[b, h, p] × features[b, p]"""
    (_, length, width), (_, heads, size), flat = z.shape, out.shape, weights.reshape(-1)
    for b in range(len(tokens)):
        for h in range(heads):
            at = b * heads + h
            for f in range(width, size, LANES):
                store(out, at * size + f, splat(0))
            _combine(flat, at * length, length, z, b * length * width, width, out, at * size)
            for p in range(length):
                out[b, h, np.uint64(width + tokens[b, p])] += weights[b, h, p]


@_kernel
def normalise(weights: Array) -> None:
    for row in range(len(weights)):
        mass = np.float32(0)
        for p in range(weights.shape[1]):
            mass += weights[row, p]
        for p in range(weights.shape[1]):
            weights[row, p] *= np.float32(1) / mass


@_kernel
def softmax_grad(pattern: Array, grad: Array) -> None:
    """Turn `grad` from the pattern's into the scores'."""
    for row in range(len(pattern)):
        mean = np.float32(0)
        for p in range(pattern.shape[1]):
            mean += grad[row, p] * pattern[row, p]
        for p in range(pattern.shape[1]):
            grad[row, p] = pattern[row, p] * (grad[row, p] - mean)


@_kernel
def spread(dscores: Array, probes: Array, pattern: Array, dmix: Array, dz: Array) -> None:
    """The gradient of z, as keys and as values."""
    (_, length, width), (_, heads, size) = dz.shape, probes.shape
    for b in range(len(dz)):
        for p in range(length):
            for f in range(0, width, LANES):
                part = splat(0)
                for h in range(heads):
                    at = (b * heads + h) * size + f
                    part = add(part, times(load(probes, at), splat(dscores[b, h, p])))
                    part = add(part, times(load(dmix, at), splat(pattern[b, h, p])))
                store(dz, (b * length + p) * width + f, part)
