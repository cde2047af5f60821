"""Hand out a model's `Network` only once it has given the model's own activations."""

from typing import Any

import torch
from torch import Tensor

from circuits.dense.forward import Pass
from circuits.dense.window import Frame
from circuits.errors import CircuitsError
from circuits.model import Adapter
from circuits.model.arrangement import Arrangement, obstacle
from circuits.model.checks import gap, tolerance, working
from circuits.model.memory import version
from circuits.model.network import Network

_SLACK = 3  # Rounding errors add up over the layers of a whole pass.
_UNCHECKED = "so its wiring cannot be checked"


def checked_network(adapter: Adapter, length: int) -> Network | str:
    """The model as it is now, for inputs up to `length`; or why it has no such form."""
    if isinstance(arrangement := checked_arrangement(adapter, length), str):
        return arrangement
    return arrangement.read(adapter, length)


def network_for_now(adapter: Adapter, length: int) -> Network | str:
    """Like `checked_network`, but also for a model with parts that are zero, as compiled ones have.

    Zeros hide how those parts are wired, so this check holds only until a weight changes.
    """
    network = checked_network(adapter, length)
    if not isinstance(network, str) or not network.endswith(_UNCHECKED):
        return network
    try:
        with adapter.evaluating():
            arrangement = _checked(adapter, {}, length, zeros=True)
    except CircuitsError as error:
        return str(error)
    return arrangement.read(adapter, length)


def checked_arrangement(adapter: Adapter, length: int) -> Arrangement | str:
    """The model's arrangement, or why it has none. It is checked anew once `memory` lapses."""
    if reason := obstacle(adapter):
        return reason
    if isinstance(memory := adapter.memory, str):
        return memory
    # A check may fail for the weights of the moment, so it is tried again when they are trained.
    versions = [version(weight) for weight in adapter.model.parameters()]
    refused_at, reason = memory.notes.get("refusal", (None, ""))
    if refused_at == versions:
        return str(reason)
    try:
        with adapter.evaluating():
            return _checked(adapter, memory.notes, length)
    except CircuitsError as error:
        memory.notes["refusal"] = versions, str(error)
        return str(error)


def _checked(
    adapter: Adapter, notes: dict[object, Any], length: int, zeros: bool = False
) -> Arrangement:
    """`notes` say which checks have passed already. With `zeros`, a part that is zero passes."""
    if "arrangement" not in notes:
        arrangement = Arrangement(adapter)
        _Comparison(arrangement.read(adapter, adapter.example_length), adapter, zeros).check()
        notes["arrangement"] = arrangement
    # A HookedTransformer states what depends on the length; other code may not.
    if not adapter.is_hooked_transformer and ("length", length) not in notes:
        tokens, network = adapter.example(1, length), notes["arrangement"].read(adapter, length)
        forward = Pass(network, Frame(torch.arange(length, device=adapter.device)[None], None))
        stream = forward.layers(network.embed(tokens, forward.frame.positions))
        theirs = working(adapter.call(tokens, {})[:, -1:])
        _compare(forward.logits(stream[:, -1:]), theirs, "the logits", adapter, zeros)
        notes["length", length] = True
    return notes["arrangement"]


def _compare(
    ours: Tensor, theirs: Tensor, place: str, adapter: Adapter, zeros: bool = False
) -> None:
    if not (zeros or theirs.any()):
        raise CircuitsError(f"it is zero at {place}, {_UNCHECKED}")
    if gap(working(ours), theirs) > _SLACK * tolerance(adapter.dtype):
        raise CircuitsError(f"it first differs from a plain transformer at {place}")


class _Comparison(Pass):
    def __init__(self, network: Network, adapter: Adapter, zeros: bool) -> None:
        self.adapter, self.trace, self.zeros = adapter, adapter.weights.trace, zeros
        positions = torch.arange(self.trace.tokens.shape[1], device=adapter.device)[None]
        super().__init__(network, Frame(positions, None))

    def check(self) -> None:
        stream = self.layers(self.network.embed(self.trace.tokens, self.frame.positions))
        _compare(self.logits(stream), self.trace.logits, "the logits", self.adapter)

    def visit(self, layer: int, part: str, x: Tensor) -> Tensor:
        if part == "pattern" or (part == "resid_mid" and not self.trace.has(layer, part)):
            return x
        theirs = self.trace(layer, part)
        if part in ("k", "v"):
            theirs = self.network.blocks[layer].inputs[part].by_head(theirs, 2)
        _compare(x.flatten(2), theirs.flatten(2), f"L{layer}.{part}", self.adapter, self.zeros)
        return x
