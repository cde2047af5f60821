"""The compiled loop of `mixer_gradients`: eight one-layer mixers, forward and backward."""

import numpy as np

from circuits.qkov.simd import LANES
from circuits.runtime.compiled import Array, compiled
from models.training.lanes import (
    Matrix,
    accumulate,
    at,
    gate,
    product,
    repeated,
    softmax,
    softmax_grad,
    transposed,
)

Matrices = tuple[Matrix, ...]


@compiled()
def add_gradients(
    memory: Array,
    weights: Matrices,
    grads: Matrices,
    scratch: Matrices,
    learned: bool,
    normalised: bool,
    tokens: Array,
    answers: Array,
) -> None:
    """Of the cross-entropy summed over answers. `tokens` and `answers` are [batch, pos, lane].

    One input's activations stay in the L1 cache, where tensor code streams the whole stack's
    through memory.
    """
    W_E, mixing, W_in, b_in, W_out, b_out = weights
    dW_E, dmixing, dW_in, db_in, dW_out, db_out = grads
    x, query, mixed, dx, dmixed, scores, pattern, dscores, hidden, dhidden, dlogits, zero = scratch
    length, width = x[1], x[2]
    scores = mixing if learned else scores
    pattern = pattern if normalised else scores
    for b in range(len(tokens)):
        for p in range(length):
            for lane in range(LANES):
                source, to = at(W_E, tokens[b, p, lane], 0) + lane, at(x, p, 0) + lane
                for f in range(0, width * LANES, LANES):
                    memory[np.uint64(to + f)] = memory[np.uint64(source + f)]
        if not learned:
            product(memory, query, x, mixing, zero)
            product(memory, scores, query, transposed(x), zero)
        if normalised:
            softmax(memory, pattern, scores)
        product(memory, mixed, pattern, x, x)
        product(memory, hidden, mixed, W_in, repeated(b_in, length))
        gate(memory, hidden, hidden)
        product(memory, dlogits, hidden, W_out, repeated(b_out, length))

        softmax(memory, dlogits, dlogits)
        for p in range(length):
            for lane in range(LANES):
                if answers[b, p, lane] >= 0:
                    memory[at(dlogits, p, answers[b, p, lane]) + lane] -= np.float32(1)
                else:
                    for output in range(dlogits[2]):
                        memory[at(dlogits, p, output) + lane] = 0

        accumulate(memory, repeated(db_out, length), dlogits)
        product(memory, dW_out, transposed(hidden), dlogits, dW_out)
        product(memory, dhidden, dlogits, transposed(W_out), zero)
        gate(memory, dhidden, hidden)
        accumulate(memory, repeated(db_in, length), dhidden)
        product(memory, dW_in, transposed(mixed), dhidden, dW_in)
        product(memory, dmixed, dhidden, transposed(W_in), zero)
        product(memory, dx, transposed(pattern), dmixed, dmixed)
        product(memory, dscores, dmixed, transposed(x), zero)
        if normalised:
            softmax_grad(memory, dscores, pattern)
        if learned:
            accumulate(memory, dmixing, dscores)
        else:
            product(memory, dx, transposed(dscores), query, dx)
            dquery = dmixed  # which is no longer needed
            product(memory, dquery, dscores, x, zero)
            product(memory, dmixing, transposed(x), dquery, dmixing)
            product(memory, dx, dquery, transposed(mixing), dx)
        for p in range(length):
            for lane in range(LANES):
                source, to = at(dx, p, 0) + lane, at(dW_E, tokens[b, p, lane], 0) + lane
                for f in range(0, width * LANES, LANES):
                    memory[np.uint64(to + f)] += memory[np.uint64(source + f)]
