"""Small matrices of eight models at once, for compiled loops.

Each entry is a vector with a lane for each model, so the loops are as quick for any shape, and no
model can affect another. A matrix is a place in one flat `memory`.
"""

from circuits.qkov.simd import add, divide, exp, load, splat, store, times, where_less
from circuits.runtime.compiled import Array, compiled

Matrix = tuple[int, int, int, int, int]
"""Its start, its numbers of rows and of columns, and the steps to the next row and column."""

_FAINT = -80.0  # `exp` goes little further.
_TINY = 2.0**-126  # the least positive float32 that is not subnormal
_helper = compiled(helper=True)


@_helper
def at(m: Matrix, row: int, column: int) -> int:
    return m[0] + row * m[3] + column * m[4]


@_helper
def transposed(m: Matrix) -> Matrix:
    return m[0], m[2], m[1], m[4], m[3]


@_helper
def repeated(row: Matrix, count: int) -> Matrix:
    return row[0], count, row[2], 0, row[4]


@_helper
def product(memory: Array, out: Matrix, a: Matrix, b: Matrix, plus: Matrix) -> None:
    """out = a @ b + plus, where `plus` may be `out`."""
    rows, columns = out[1], out[2]
    # Two rows by two columns at a time, for half the loads. An odd last one is computed twice.
    for i in range(0, rows, 2):
        i2 = min(i + 1, rows - 1)
        for j in range(0, columns, 2):
            j2 = min(j + 1, columns - 1)
            s11, s12 = load(memory, at(plus, i, j)), load(memory, at(plus, i, j2))
            s21, s22 = load(memory, at(plus, i2, j)), load(memory, at(plus, i2, j2))
            for k in range(a[2]):
                a1, a2 = load(memory, at(a, i, k)), load(memory, at(a, i2, k))
                b1, b2 = load(memory, at(b, k, j)), load(memory, at(b, k, j2))
                s11, s12 = add(s11, times(a1, b1)), add(s12, times(a1, b2))
                s21, s22 = add(s21, times(a2, b1)), add(s22, times(a2, b2))
            store(memory, at(out, i, j), s11)
            store(memory, at(out, i, j2), s12)
            store(memory, at(out, i2, j), s21)
            store(memory, at(out, i2, j2), s22)


@_helper
def accumulate(memory: Array, out: Matrix, m: Matrix) -> None:
    """out += m; a `repeated` row gains the sum of the rows."""
    for i in range(m[1]):
        for j in range(m[2]):
            total = add(load(memory, at(out, i, j)), load(memory, at(m, i, j)))
            store(memory, at(out, i, j), total)


@_helper
def gate(memory: Array, m: Matrix, by: Matrix) -> None:
    """Zero `m` wherever `by` is zero or less: the ReLU, and its gradient."""
    for i in range(m[1]):
        for j in range(m[2]):
            value, key = load(memory, at(m, i, j)), load(memory, at(by, i, j))
            store(memory, at(m, i, j), where_less(key, splat(_TINY), splat(0), value))


@_helper
def softmax(memory: Array, out: Matrix, m: Matrix) -> None:
    for i in range(m[1]):
        top, mass = load(memory, at(m, i, 0)), splat(0)
        for j in range(1, m[2]):
            value = load(memory, at(m, i, j))
            top = where_less(top, value, value, top)
        for j in range(m[2]):
            below = add(load(memory, at(m, i, j)), times(top, splat(-1)))
            weight = exp(where_less(below, splat(_FAINT), splat(_FAINT), below))
            store(memory, at(out, i, j), weight)
            mass = add(mass, weight)
        scale = divide(splat(1), mass)
        for j in range(m[2]):
            store(memory, at(out, i, j), times(load(memory, at(out, i, j)), scale))


@_helper
def softmax_grad(memory: Array, grad: Matrix, pattern: Matrix) -> None:
    """Turn `grad` from the pattern's into the scores'."""
    for i in range(grad[1]):
        mean = splat(0)
        for j in range(grad[2]):
            mean = add(mean, times(load(memory, at(grad, i, j)), load(memory, at(pattern, i, j))))
        for j in range(grad[2]):
            centred = add(load(memory, at(grad, i, j)), times(mean, splat(-1)))
            store(memory, at(grad, i, j), times(centred, load(memory, at(pattern, i, j))))
