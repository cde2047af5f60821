"""Write scheduled gates into the paper's own wiring, x ← LayerNorm(x + f(x))."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from circuits.model import Model
from models.architectures import PostNorm
from models.logic.channels import Channels, Head, Neuron, Vector, dense, fill, mix, position_bits
from models.logic.gates import BITS, EMBEDDED, Gate, GateCircuit, size
from models.logic.precision import magnitudes
from models.logic.schedule import Block

# The construction has ε = 0. This is as good, and an ablation that empties the stream gives no NaN.
_EPS = 1e-30


class PostNormWiring(Channels):
    """A value v fills two channels as (v, −v), so the mean is zero and a norm only rescales.

    That scale differs by position, and attention can count only bits of one size. So the last MLP
    of each round erases the terms and leaves every bit, old or new, at ± unit/4, which the norm
    turns into ±1. The next round uses the terms' channels again.
    """

    def __init__(
        self, circuit: GateCircuit, blocks: Sequence[Block], tokens: Sequence[str]
    ) -> None:
        self.circuit, self.tokens, self.bound = circuit, tokens, magnitudes(circuit)
        bits = dict.fromkeys([circuit.one[0][0], *(g for g in circuit.gates if g.kind in BITS)])
        self.pairs = {gate: _pair(index) for index, gate in enumerate(bits)}
        self.one = mix((0.5, _pair(0)))
        self.bits = {g: mix((0.25, pair), (0.5, self.one)) for g, pair in self.pairs.items()}
        self.frames = []
        self.heads: list[list[Head]] = []
        self.neurons: list[list[Neuron]] = []
        self.ends: list[int] = []  # the last block of each round
        for layer, block in enumerate(blocks):
            if block.counts:
                self.frames.append({})
            self.heads.append([(self.read(gate.bits), self._place(gate)) for gate in block.counts])
            self.neurons.append([neuron for gate in block.gates for neuron in self._neurons(gate)])
            if all(gate.kind in BITS for gate in block.gates):
                self.ends.append(layer)
        self.blocks, self.width = blocks, 2 * (len(bits) + max(map(len, self.frames)))

    def site(self, frame: int) -> str:
        return f"L{self.ends[frame]}.resid_mid"

    def _place(self, term: Gate) -> Vector:
        """The direction that writes a term, in the round's next free channels."""
        pair = _pair(len(self.pairs) + len(self.frames[-1]))
        self.frames[-1][term] = mix((0.5, pair))
        return pair

    def _neurons(self, gate: Gate) -> list[Neuron]:
        if gate.kind == "relu":
            return [(self.read(gate.terms), 0.0, self._place(gate))]
        if gate.kind == "select":
            return self._select(gate, size(gate.terms, self.bound), self._place(gate))
        return self._sign(gate, self.pairs[gate])

    def _levelling(self, old: Sequence[Gate], unit: Vector) -> list[Neuron]:
        """Clamps the `old` bits to ± unit/4 and every other channel to zero.

        Each channel has its own neurons: the norm would magnify any rounding error that was left.
        """
        kept = {channel for gate in old for channel in self.pairs[gate]}
        neurons = []
        for channel in range(self.width):
            limit = unit if channel in kept else {}
            for sign in (1.0, -1.0):
                neurons.append((mix((sign, {channel: 1.0}), (-0.25, limit)), 0.0, {channel: -sign}))
        return neurons

    def architecture(self, n_ctx: int, n_outputs: int, dtype: Any) -> PostNorm:
        levelling = dict.fromkeys(self.ends, 2 * self.width)
        return PostNorm(
            d_vocab=len(self.tokens),
            n_ctx=n_ctx,
            n_layers=len(self.heads),
            n_heads=max(map(len, self.heads)),
            d_model=self.width,
            d_head=1,
            d_vocab_out=n_outputs,
            d_mlp=max(len(own) + levelling.get(i, 0) for i, own in enumerate(self.neurons)),
            eps=_EPS,
            positions=any(gate.kind == "position" for gate in self.pairs),
            dtype=dtype,
        )

    @torch.no_grad()
    def build(self, architecture: PostNorm, logits: Sequence[Vector]) -> Model:
        model = architecture.build()
        self._embed(model)
        model.W_U.copy_(dense(logits, self.width).T)
        known, frames = [gate for gate in self.pairs if gate.kind in EMBEDDED], iter(self.frames)
        for layer, block in enumerate(model.blocks):
            neurons = self.neurons[layer]
            if layer in self.ends:
                neurons = neurons + self._levelling(
                    known, self.read(self.circuit.unit, next(frames))
                )
                known += self.blocks[layer].gates
                block.ln2.weight.fill_(math.sqrt(2 * len(known) / self.width))
            fill(block, self.heads[layer], neurons)
        return model

    def _embed(self, model: Model) -> None:
        """Every bit that the embeddings give starts as ±1."""
        plain = [gate for gate in self.pairs if gate.kind in ("one", "token")]
        periodic = [gate for gate in self.pairs if gate.kind == "position"]
        by_token = [[g.kind == "one" or g.source == token for g in plain] for token in self.tokens]
        for table, gates, holds in (
            (model.W_E, plain, torch.tensor(by_token)),
            (model.pos_embed.W_pos, periodic, position_bits(periodic, model.cfg.n_ctx)),
        ):
            pairs = dense([self.pairs[gate] for gate in gates], self.width)
            table.copy_((2 * holds.double() - 1) @ pairs)


def _pair(index: int) -> Vector:
    return {2 * index: 1.0, 2 * index + 1: -1.0}
