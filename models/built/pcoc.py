"""Parallel computation with oracle communication, and its compilation to positional attention.

Machine i starts with entry i of a list in its first slot, and ends with output i there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model import Model
from models.architectures import Positional
from models.settings import require_range

__all__ = ["Algorithm", "Message", "Round", "prefix_minimum", "prefix_sum", "sorting_network"]

_SHARPNESS = 50  # Attention leaks e^−50 to each other position.


@dataclass(frozen=True)
class Message:
    """Machine i receives `slot` of machine `sources[i]`, or 0 if that is None."""

    sources: Sequence[int | None]
    slot: int = 0


@dataclass(frozen=True)
class Round:
    """Every machine then applies `step(own, received, relu)` to get its new slots.

    A step adds, subtracts and scales its inputs and `relu`s of them, with no constants.
    """

    messages: Sequence[Message]
    step: Callable[..., Sequence[Any]]


@dataclass(frozen=True)
class Algorithm:
    """Rounds of messages among machines that each hold `slots` numbers."""

    machines: int
    rounds: Sequence[Round]
    slots: int = 1

    def __post_init__(self) -> None:
        require_range(1, 1024, machines=self.machines, slots=self.slots)
        require_range(1, 256, rounds=len(self.rounds))
        for message in (message for each in self.rounds for message in each.messages):
            require_range(0, self.slots - 1, slot=message.slot)
            sources = [source for source in message.sources if source is not None]
            if len(message.sources) != self.machines or not set(sources) <= {*range(self.machines)}:
                raise CircuitsError(
                    f"A message names a source from 0 to {self.machines - 1}, or None, for each "
                    f"of the {self.machines} machines; {message.sources} does not."
                )

    def simulate(self, values: Sequence[float]) -> list[float]:
        if len(values) != self.machines or not np.isfinite(values).all():
            raise CircuitsError(f"This algorithm takes {self.machines} finite numbers.")
        memory = [[value] + [0.0] * (self.slots - 1) for value in values]
        for each in self.rounds:
            inboxes = [
                [0.0 if (j := m.sources[i]) is None else memory[j][m.slot] for m in each.messages]
                for i in range(self.machines)
            ]
            pairs = zip(memory, inboxes, strict=True)
            memory = [list(each.step(own, inbox, lambda x: max(x, 0.0))) for own, inbox in pairs]
        return [slots[0] for slots in memory]

    @torch.no_grad()
    def compile(self) -> Model:
        """A positional model with a layer for each round and a head for each message."""
        n, heads = self.machines, max(1, *(len(each.messages) for each in self.rounds))
        steps = [_trace(each, self.slots) for each in self.rounds]
        sizes = len(steps), heads, heads * self.slots, max(len(reads) for reads, _ in steps)
        model = Positional("positional", "one-hot", n + 1, *sizes).build()
        model.W_in[0, 0] = model.W_U[0, 0] = 1
        for block, each, (reads, writes) in zip(model.blocks, self.rounds, steps, strict=True):
            attn, d = block.attn, model.cfg.d_model
            for head, message in enumerate(each.messages):
                sources = [n if j is None else j for j in (*message.sources, None)]
                attn.W_Q[head, range(n + 1), sources] = _SHARPNESS * attn.attn_scale
                attn.W_K[head] = torch.eye(n + 1)
                attn.W_V[head, message.slot, 0] = attn.W_O[head, 0, head] = 1
            inputs = [*range(self.slots), *range(d, d + len(each.messages))]
            block.mlp.W_in[inputs, : len(reads)] = reads.T.to(block.mlp.W_in)
            block.mlp.W_out[: len(reads), : self.slots] = writes
        self._check(model)
        return model

    def _check(self, model: Model) -> None:
        lists = torch.randn(8, self.machines, generator=torch.Generator().manual_seed(0))
        expected = torch.tensor([self.simulate(row) for row in lists.tolist()])
        found = model(torch.nn.functional.pad(lists, (0, 1)))[:, :-1, 0]
        if not (found - expected).abs().max() <= 1e-4 * expected.abs().max():
            raise CircuitsError("A step is not a sum of multiples of its inputs and relus of them.")


def _trace(
    each: Round, slots: int
) -> tuple[Float[Tensor, "unit input"], Float[Tensor, "unit slot"]]:
    """A step as one hidden layer, found by running it on basis vectors."""
    n_inputs, units = slots + len(each.messages), list[np.ndarray]()
    basis = np.eye(n_inputs + 64)

    def relu(x: np.ndarray) -> np.ndarray:
        if x[n_inputs:].any() or n_inputs + len(units) == len(basis):
            raise CircuitsError("A step takes up to 64 relus, none inside another. Add a round.")
        units.append(x[:n_inputs])
        return basis[n_inputs + len(units) - 1]

    outputs = np.array(each.step(list(basis[:slots]), list(basis[slots:n_inputs]), relu))
    if outputs.shape != (slots, len(basis)):
        raise CircuitsError(f"A step returns a list of {slots} values computed from its inputs.")
    linear, bent = outputs[:, :n_inputs], outputs[:, n_inputs : n_inputs + len(units)]
    # The linear part passes as relu(x) − relu(−x).
    reads, writes = (
        np.array([*units, *linear, *-linear]),
        np.vstack([bent.T, np.eye(slots), -np.eye(slots)]),
    )
    return torch.tensor(reads).float(), torch.tensor(writes).float()


def _doubling(n: int, alone: Callable[[int], int | None], step: Callable[..., Any]) -> Algorithm:
    require_range(2, 1024, n=n)
    gaps = [2**r for r in range((n - 1).bit_length())]
    routes = ([i - gap if i >= gap else alone(i) for i in range(n)] for gap in gaps)
    return Algorithm(n, [Round([Message(route)], step) for route in routes])


def prefix_sum(n: int = 8) -> Algorithm:
    """Machine i ends with the sum of the entries up to i.

    >>> prefix_sum(4).simulate([3.0, 4.0, 1.0, 2.0])
    [3.0, 7.0, 8.0, 10.0]
    """
    return _doubling(n, lambda i: None, lambda own, got, relu: [own[0] + got[0]])


def prefix_minimum(n: int = 8) -> Algorithm:
    """Machine i ends with the least of the entries up to i.

    >>> prefix_minimum(4).simulate([3.0, 4.0, 1.0, 2.0])
    [3.0, 3.0, 1.0, 1.0]
    """
    return _doubling(n, lambda i: i, lambda own, got, relu: [own[0] - relu(own[0] - got[0])])


def sorting_network(n: int = 8) -> Algorithm:
    """Bitonic sort. Machines cannot tell who they are, so the routing picks minimum or maximum:
    each takes the larger of itself and one message, or the smaller of itself and the other.

    >>> sorting_network(4).simulate([3.0, 4.0, 1.0, 2.0])
    [1.0, 2.0, 3.0, 4.0]
    """
    require_range(2, 1024, n=n)

    def step(own: Any, got: Any, relu: Any) -> list[Any]:
        return [own[0] + relu(got[0] - own[0]) - relu(own[0] - got[1])]

    rounds = []
    for level in range(1, (n - 1).bit_length() + 1):
        for flip in (2**level - 1, *(2**k for k in reversed(range(level - 1)))):
            pairs = [(i, i ^ flip if i ^ flip < n else i) for i in range(n)]
            rounds.append(Round([Message([*map(end, pairs)]) for end in (min, max)], step))
    return Algorithm(n, rounds)
