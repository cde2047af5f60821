"""The longest word that a dtype decides for certain.

Attention gives a count C as C/(n+1), so a comparison has a margin of a quarter of 1/(n+1),
while averaging n values can be wrong by n roundoffs.
"""

from bisect import bisect_right

from models.logic.gates import BITS, Gate, GateCircuit, size

ROUNDOFF = {"float32": 2.0**-24, "float64": 2.0**-53}


def magnitudes(circuit: GateCircuit) -> dict[Gate, float]:
    """A bound on each gate's value as it is stored."""
    bound: dict[Gate, float] = {}
    for gate in circuit.gates:
        bound[gate] = min(1e100, size(gate.terms, bound)) if gate.kind in ("relu", "select") else 1
    return bound


def longest_word(
    circuit: GateCircuit, dtype: str, exact_bits: bool, post_norm: bool = False
) -> int:
    """A first-order worst case; -1 if even the empty word is in doubt.

    A bit is the difference of two large activations. Without `exact_bits` those may be rounded
    differently, and the next count adds up that noise. With `post_norm` every bit is such a
    difference, even the unit's, and the noise also enters through the norm's scale.
    """
    bound = magnitudes(circuit)
    largest = max(size(gate.terms + gate.bits, bound) for gate in circuit.gates)
    unit = circuit.unit[0][0]

    def worst(n: int) -> float:
        noise = 0.0 if exact_bits else 8 * (n + 1) * largest
        if post_norm:  # The two norms of each block round three times each.
            noise = 2 * noise + 6 * len(circuit.gates)
        error: dict[Gate, float] = {}
        found = 0.0
        for gate in circuit.gates:
            total = size(gate.terms, error) + 4 * size(gate.terms, bound)
            if gate.kind in BITS:
                error[gate], found = noise * (post_norm or bool(gate.inputs)), max(found, total)
            elif gate.kind == "count":
                exact = gate is unit and not post_norm
                error[gate] = 0 if exact else n + 4 + size(gate.bits, error)
            else:
                leak = size(gate.bits, error) + 4 * size(gate.bits, bound)
                error[gate] = min(
                    1e200, total + leak * bound[gate] * (1 if exact_bits else largest)
                )
        # Named terms are read back by rounding, so they must be as exact as comparisons.
        reads = (size(s, error) + 4 * size(s, bound) for s in circuit.reading.values())
        return max(found, *reads) * (n + 1) * ROUNDOFF[dtype]

    return bisect_right(range(10**8), 0.25, key=worst) - 1
