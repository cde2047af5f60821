"""The two attention steps on the compiled kernels. Each returns its result and its backward pass.

They use NumPy, because on arrays this small torch costs more to dispatch than to run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from circuits.qkov import kernels
from circuits.qkov.simd import LANES
from circuits.runtime import threads
from circuits.runtime.compiled import Array

Step = tuple[Array, Callable[[Array], tuple[Array, ...]]]

_MAX_SPREAD = 140.0  # A `PairTable` exponentiates its scores once, which must fit in float32.
_FAINT = -40.0  # Weights this small are far below rounding, and subnormals are very slow.


@dataclass(frozen=True)
class PairTable:
    """Layer 0: for each pair of tokens, every head's weighted value and then its weight."""

    weights: Array  # [query, key, head]
    values: Array  # [key, head, d]
    rows: Array  # [query, key, padded row]

    @classmethod
    def of(cls, scores: Array, values: Array) -> "PairTable | None":
        """From `scores` [head, query, key] and `values` [head, key, d].

        None if the scores are too far apart.
        """
        own, top = scores.diagonal(0, 1, 2)[..., None], scores.max(-1, keepdims=True)
        if not (top - own).max() <= _MAX_SPREAD:
            return None
        # A query always sees its own token, so keys far below that score never matter.
        weights = np.exp(np.where(scores < own - 30, -np.inf, scores - (own + top) / 2))
        weights, values = weights.transpose(1, 2, 0), values.swapaxes(0, 1)
        weighted = (weights[..., None] * values).reshape(len(values), len(values), -1)
        return cls(weights, values, _padded(np.concatenate([weighted, weights], -1), -1))

    def average(self, tokens: Array, parts: Sequence[slice] = (slice(None),)) -> Step:
        """The head outputs, back to the gradient of `rows`. Threads share the batch's `parts`."""
        _, heads, d_head = self.values.shape
        z, inverse = (np.empty((*tokens.shape, n), np.float32) for n in (heads * d_head, heads))
        threads.each(lambda i: kernels.average(tokens[i], self.rows, z[i], inverse[i]), parts)

        def backward(dz: Array) -> tuple[Array, ...]:
            drows = np.zeros_like(self.rows)
            kernels.average_grad(tokens, z, inverse, dz, drows)
            return (drows,)

        return z, backward

    def backward(self, drows: Array) -> tuple[Array, Array]:
        """The gradients of the scores and the values."""
        (size, heads, d_head), weights = self.values.shape, self.weights
        width = heads * d_head
        dweighted = drows[..., :width].reshape(size, size, heads, d_head) * weights[..., None]
        dscores = (dweighted * self.values).sum(-1) + drows[..., width : width + heads] * weights
        return dscores.transpose(2, 0, 1), dweighted.sum(0).swapaxes(0, 1)


def attend(tokens: Array, z: Array, query: Array, to_key: Array, to_value: Array) -> Step:
    """The last layer's head outputs [batch, head, d], for one query [batch, head, d] each.

    Keys and values are the features [z, one-hot token] times a [head, feature, d] matrix.
    """
    size, length = to_key.shape[1], z.shape[1]
    to_key, to_value = _padded(to_key, 1), _padded(to_value, 1)
    probes = _by_head(query, to_key.swapaxes(1, 2))
    pattern, mix = np.empty((*query.shape[:2], length), np.float32), np.empty_like(probes)
    kernels.read(tokens, z, probes, pattern)
    np.exp(np.maximum(pattern, _FAINT, out=pattern), out=pattern)
    kernels.normalise(pattern.reshape(-1, length))
    kernels.mix(tokens, z, pattern, mix)

    def backward(dout: Array) -> tuple[Array, ...]:
        dmix = _by_head(dout, to_value.swapaxes(1, 2))
        dscores, dprobes, dz = map(np.empty_like, (pattern, probes, z))
        kernels.read(tokens, z, dmix, dscores)
        kernels.softmax_grad(pattern.reshape(-1, length), dscores.reshape(-1, length))
        kernels.mix(tokens, z, dscores, dprobes)
        kernels.spread(dscores, probes, pattern, dmix, dz)
        dkey, dvalue = (
            (features.transpose(1, 2, 0) @ small.swapaxes(0, 1))[:, :size]
            for features, small in ((dprobes, query), (mix, dout))
        )
        return dz, _by_head(dprobes, to_key), dkey, dvalue

    return _by_head(mix, to_value), backward


def _padded(array: Array, axis: int) -> Array:
    shape = list(array.shape)
    shape[axis] += -shape[axis] % LANES
    out = np.zeros(shape, np.float32)
    out[tuple(map(slice, array.shape))] = array
    return out


def _by_head(x: Array, matrices: Array) -> Array:
    """[batch, head, i] × [head, i, j] → [batch, head, j]"""
    out = np.empty((*x.shape[:2], matrices.shape[2]), np.float32)
    np.matmul(x.swapaxes(0, 1), np.ascontiguousarray(matrices), out=out.swapaxes(0, 1))
    return out
