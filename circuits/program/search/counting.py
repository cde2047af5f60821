"""The formula search's inner loop: at how many of some cells each of many tests holds."""

import numpy as np

from circuits.runtime.compiled import Array, compiled


@compiled()
def common_ones(tests: Array, cells: Array) -> Array:
    """For bits of shape [test, word] and [set, word], the counts [set, test]."""
    one, two, four = np.uint64(1), np.uint64(2), np.uint64(4)
    counts = np.zeros((len(cells), len(tests)), dtype=np.int64)
    for test in range(len(tests)):
        for kind in range(len(cells)):
            total = np.uint64(0)
            for word in range(tests.shape[1]):
                # The compiler knows this idiom, and makes it one instruction.
                x = tests[test, word] & cells[kind, word]
                x = x - ((x >> one) & np.uint64(0x5555555555555555))
                x = (x & np.uint64(0x3333333333333333)) + (
                    (x >> two) & np.uint64(0x3333333333333333)
                )
                x = (x + (x >> four)) & np.uint64(0x0F0F0F0F0F0F0F0F)
                total += (x * np.uint64(0x0101010101010101)) >> np.uint64(56)
            counts[kind, test] = total
    return counts
