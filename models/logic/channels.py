"""What the wirings share: directions in the stream, a gate's neurons, and their weights."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuits.model import Model
from models.architectures import Architecture
from models.formulas.expression import Expression
from models.logic.gates import BITS, Gate, GateCircuit, Sum

Vector = dict[int, float]
"""A residual direction, as a weight for each channel that it uses."""
Neuron = tuple[Vector, float, Vector]  # what it reads, its bias, and what it writes
Head = tuple[Vector, Vector]  # what it averages, and what it writes


def mix(*parts: tuple[float | int, Vector]) -> Vector:
    total: Any = Counter()
    for factor, part in parts:
        for channel, weight in part.items():
            total[channel] += float(factor * weight)
    return {channel: weight for channel, weight in total.items() if weight}


class Channels(ABC):
    """Where each gate's output lies. A direction in `bits` reads 0 or 1. Terms can be compared
    only within one of the `frames`, where they share a scale.
    """

    circuit: GateCircuit
    one: Vector
    bits: dict[Gate, Vector]
    frames: list[dict[Gate, Vector]]

    @abstractmethod
    def architecture(self, n_ctx: int, n_outputs: int, dtype: Any) -> Architecture:
        """The smallest model that has room for every channel, head and neuron."""

    @abstractmethod
    def build(self, architecture: Any, logits: Sequence[Vector]) -> Model:
        """That model with its weights, reading each logit from a direction."""

    def site(self, frame: int) -> str | None:
        """Where a frame can be read, if that is not the final stream."""
        return None

    def read(self, total: Sum, frame: Mapping[Gate, Vector] | None = None) -> Vector:
        terms = self.frames[-1] if frame is None else frame
        return mix(*((w, (self.bits if g.kind in BITS else terms)[g]) for g, w in total))

    def _sign(self, gate: Gate, out: Vector) -> list[Neuron]:
        """Writes a bit as ± unit/4. Having no bias, this works on any scale."""
        bits, terms, unit = map(self.read, (gate.bits, gate.terms, self.circuit.unit))
        z = terms if gate.kind == "positive" else mix((2, bits), (-1, self.one))
        ramps = (mix((1, z), (-0.25, unit)), 1), (mix((1, z), (-0.75, unit)), -1), (unit, -0.25)
        return [(read, 0.0, mix((weight, out))) for read, weight in ramps]

    def _select(self, gate: Gate, reach: float, out: Vector) -> list[Neuron]:
        """Writes the gate's terms, of size at most `reach`, where its bit is set."""
        barrier = mix((2 * reach, self.read(gate.bits)), (-2 * reach, self.one))
        return passing(self.read(gate.terms), barrier, out)


def passing(value: Vector, offset: Vector, out: Vector) -> list[Neuron]:
    """Writes `value` where `offset` is zero, and nothing where it is very negative."""
    return [(mix((sign, value), (1, offset)), 0.0, mix((sign, out))) for sign in (1, -1)]


def position_bits(gates: Sequence[Gate], n_ctx: int) -> Bool[Tensor, "pos gate"]:
    """Where each modular predicate holds. BOS is at position 0."""
    holds = torch.zeros(n_ctx, len(gates), dtype=torch.bool)
    for column, gate in enumerate(gates):
        remainder, modulus = cast(Expression, gate.source).value
        holds[remainder::modulus, column] = True
    return holds


def dense(vectors: Sequence[Vector], width: int) -> Float[Tensor, "vector width"]:
    rows = [row for row, vector in enumerate(vectors) for _ in vector]
    channels = [channel for vector in vectors for channel in vector]
    weights = [weight for vector in vectors for weight in vector.values()]
    matrix = torch.zeros(len(vectors), width, dtype=torch.float64)
    matrix[rows, channels] = torch.tensor(weights, dtype=torch.float64)
    return matrix


def fill(block: Any, heads: Sequence[Head], neurons: Sequence[Neuron]) -> None:
    """Set a block's weights. Queries and keys stay zero, so each head averages its prefix."""
    width = len(block.mlp.W_in)
    block.attn.W_V[: len(heads), :, 0] = dense([read for read, _ in heads], width)
    block.attn.W_O[: len(heads), 0] = dense([write for _, write in heads], width)
    block.mlp.W_in[:, : len(neurons)] = dense([read for read, _, _ in neurons], width).T
    block.mlp.b_in[: len(neurons)] = torch.tensor([bias for _, bias, _ in neurons])
    block.mlp.W_out[: len(neurons)] = dense([write for _, _, write in neurons], width)
