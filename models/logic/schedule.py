"""Decide which block computes each gate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from models.logic.gates import BITS, EMBEDDED, Gate, GateCircuit, Sum


@dataclass
class Block:
    """A head for each of `counts`; then an MLP that computes `gates` and copies `carried`."""

    counts: list[Gate] = field(default_factory=list)
    gates: list[Gate] = field(default_factory=list)
    carried: list[Gate] = field(default_factory=list)


def earliest(circuit: GateCircuit) -> list[Block]:
    """Without normalisation, every gate runs as soon as its inputs exist."""
    blocks: list[Block] = []
    step: dict[Gate, int] = {}  # 2b is block b's attention, and 2b + 1 its MLP
    for gate in circuit.gates:
        if gate.kind in EMBEDDED:
            step[gate] = -1
            continue
        ready = 1 + max((step[each] for each in gate.inputs), default=-1)
        step[gate] = ready + (ready % 2 == (gate.kind == "count"))
        blocks += [Block() for _ in range(step[gate] // 2 + 1 - len(blocks))]
        block = blocks[step[gate] // 2]
        (block.counts if gate.kind == "count" else block.gates).append(gate)
    return blocks


def in_rounds(circuit: GateCircuit, wanted: Sequence[Sum]) -> list[Block]:
    """With normalisation, each sublayer's output has a scale of its own at each position.

    So a round counts afresh all that it needs, carries those terms through each MLP of min, max
    and conditionals, and ends in an MLP that writes only bits, whose equal sizes normalise to
    ±1. Each of the `wanted` terms is also left whole on one scale.
    """
    level: dict[Gate, int] = {}  # the round that computes a bit, or that must precede a term
    for gate in circuit.gates:
        below = max((level[each] for each in gate.inputs), default=0)
        level[gate] = below + (gate.kind in ("positive", "all"))
    needs = [(level[g], g.terms) for g in circuit.gates if g.kind in ("positive", "all")]
    needs += [
        (1 + max(level[gate] for gate, _ in each), each) for each in (circuit.unit, *wanted) if each
    ]

    blocks = []
    for now in range(1, max(when for when, _ in needs) + 1):
        final = {g for when, terms in needs if when == now for g, _ in terms + circuit.unit}
        terms, stage = _with_inputs(final), dict[Gate, int]()
        for gate in terms:
            stage[gate] = max((1 + stage[each] for each, _ in gate.terms), default=0)
        stages = [Block() for _ in range(max(stage.values()) + 1)]
        stages[0].counts = [gate for gate in terms if gate.kind == "count"]
        for index, block in enumerate(stages[:-1]):
            later = final | {each for g in terms if stage[g] > index + 1 for each, _ in g.terms}
            block.gates = [gate for gate in terms if stage[gate] == index + 1]
            block.carried = [gate for gate in terms if stage[gate] <= index and gate in later]
        stages[-1].gates = [g for g in circuit.gates if g.kind in BITS and level[g] == now]
        blocks += stages
    return blocks


def _with_inputs(terms: Iterable[Gate]) -> list[Gate]:
    found, pending = set[Gate](), list(terms)
    while pending:
        if (gate := pending.pop()) not in found:
            found.add(gate)
            pending += [each for each, _ in gate.terms]
    return sorted(found, key=lambda gate: gate.index)
