"""Write scheduled gates into the weights of a stock HookedTransformer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from circuits.model import Model
from models.architectures import Transformer
from models.logic.channels import (
    Channels,
    Head,
    Neuron,
    Vector,
    dense,
    fill,
    mix,
    passing,
    position_bits,
)
from models.logic.gates import BITS, Gate, GateCircuit, size
from models.logic.precision import magnitudes
from models.logic.schedule import Block


class Wiring(Channels):
    """Gives each gate's output a fresh channel, so nothing is ever overwritten.

    Without normalisation a bit is 0 or 1, and a count C is C/(n+1). With it a bit is ±1, and
    terms can be compared only within one *frame*: the output of one sublayer.
    """

    def __init__(
        self,
        circuit: GateCircuit,
        blocks: Sequence[Block],
        tokens: Sequence[str],
        length: int | None,
    ) -> None:
        """`length` is the longest word, or None for the normalised wiring."""
        self.circuit, self.length, self.n_tokens = circuit, length, len(tokens)
        self.width, self.bound = len(tokens), magnitudes(circuit)
        self.one: Vector = dict.fromkeys(range(len(tokens)), 1.0)
        self.bits: dict[Gate, Vector] = {circuit.one[0][0]: self.one}
        self.bits |= {g: {tokens.index(g.source): 1.0} for g in circuit.gates if g.kind == "token"}
        self.periodic = {g: self._channel() for g in circuit.gates if g.kind == "position"}
        self.bits |= self.periodic
        self.frames: list[dict[Gate, Vector]] = [{}]
        self.heads: list[list[Head]] = []
        self.neurons: list[list[Neuron]] = []
        self.written: list[int] = []  # how many bits each MLP writes
        for block in blocks:
            counts = {gate: self._channel() for gate in block.counts}
            self.heads.append([(self.read(gate.bits), out) for gate, out in counts.items()])
            self._store(counts)
            outputs = {gate: self._channel() for gate in block.gates + block.carried}
            neurons = [n for gate in block.gates for n in self._neurons(gate, outputs[gate])]
            for gate in block.carried:
                neurons += passing(self.frames[-1][gate], {}, outputs[gate])
            self.neurons.append(neurons)
            self.written.append(sum(gate.kind in BITS for gate in block.gates))
            self._store(outputs)

    def _channel(self) -> Vector:
        self.width += 1
        return {self.width - 1: 1.0}

    def _store(self, outputs: Mapping[Gate, Vector]) -> None:
        if self.length is None and any(gate.kind not in BITS for gate in outputs):
            self.frames.append({})
        for gate, out in outputs.items():
            if gate.kind not in BITS:
                self.frames[-1][gate] = out
            else:
                self.bits[gate] = mix((0.5, out), (0.5, self.one)) if self.length is None else out

    def _neurons(self, gate: Gate, out: Vector) -> list[Neuron]:
        bits, terms, unit = map(self.read, (gate.bits, gate.terms, self.circuit.unit))
        if gate.kind == "relu" or (gate.kind == "all" and self.length is not None):
            return [(terms or bits, 0.0, out)]
        if gate.kind == "select":
            # A frame has unit norm, so there no channel exceeds 1.
            reach = size(
                gate.terms, dict.fromkeys(gate.inputs, 1) if self.length is None else self.bound
            )
            return self._select(gate, reach, out)
        if self.length is not None:
            ramp = mix((2 * (self.length + 1), terms), (-(self.length + 1) / 2, unit))
            return [(ramp, 0.0, out), (ramp, -1.0, mix((-1, out)))]
        return self._sign(gate, out)

    def architecture(self, n_ctx: int, n_outputs: int, dtype: Any) -> Transformer:
        n_heads, normalised = max(map(len, self.heads)), self.length is None
        d_head = math.ceil(self.width / n_heads) if normalised else 1
        return Transformer(
            d_vocab=self.n_tokens,
            n_ctx=n_ctx,
            n_layers=len(self.heads),
            n_heads=n_heads,
            d_model=n_heads * d_head if normalised else self.width,
            d_head=d_head,
            d_vocab_out=n_outputs,
            d_mlp=max(1, *map(len, self.neurons)),
            normalization="RMS-after" if normalised else None,
            positions=bool(self.periodic),
            biases=not normalised,
            dtype=dtype,
        )

    @torch.no_grad()
    def build(self, architecture: Transformer, logits: Sequence[Vector]) -> Model:
        model, d = architecture.build(), architecture.d_model

        model.embed.W_E.copy_(torch.eye(self.n_tokens, d))
        holds = position_bits(list(self.periodic), architecture.n_ctx).double()
        model.pos_embed.W_pos.copy_(holds @ dense(list(self.periodic.values()), d))
        model.unembed.W_U.copy_(dense(logits, d).T)
        for block, heads, neurons, n_bits in zip(
            model.blocks, self.heads, self.neurons, self.written, strict=True
        ):
            fill(block, heads, neurons)
            if self.length is None:
                block.ln1.w.fill_(d**-0.5)
                block.ln2.w.fill_(math.sqrt((n_bits or 1) / d))
        return model
