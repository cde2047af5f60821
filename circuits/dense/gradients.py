"""Logits with gradients, and an input for each receiver."""

from collections.abc import Callable, Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.data import Data, Inputs
from circuits.dense.checking import checked_network
from circuits.dense.forward import Pass, narrowing_point
from circuits.dense.window import Frame, Window, answer_columns
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.network import Network
from circuits.model.sites import Site

Transform = Callable[[Tensor], Tensor]


def obstacle(model: Model) -> str | None:
    """Why the dense evaluator does not take `model` as it is now, or None if it does.

    >>> dense.obstacle(model), dense.obstacle(model.half())
    (None, 'its weights are torch.float16')
    """
    adapter = Adapter(model)
    network = checked_network(adapter, adapter.example_length)
    return network if isinstance(network, str) else None


def logits(
    model: Model,
    inputs: Inputs,
    edit: Mapping[str, Transform] | None = None,
    receive: Mapping[str, Transform] | None = None,
) -> Float[Tensor, "n *pos output"]:
    """The logits that `run` gives, in one batch, on the model's device and with gradients.

    `edit` maps a site to a function of its activation, [n, pos, d] or [n, query, key]. `receive`
    maps a receiver (`L1H0.q`, `.k`, `.v`, `L1.mlp` or `logits`) to a function of the stream,
    [n, pos, d_model]; that receiver alone reads the result, through its own norm.

    >>> scale = torch.ones((), requires_grad=True)
    >>> dense.logits(model, data, edit={"L1H3": lambda z: scale * z}).square().sum().backward()
    >>> bool(scale.grad != 0)
    True
    """
    adapter = Adapter(model)
    data = adapter.prepare(inputs).to(adapter.device)
    if isinstance(network := checked_network(adapter, data.longest), str):
        raise CircuitsError(f"The dense evaluator does not take this model: {network}.")
    edits = {_site(name, adapter): change for name, change in _changes(edit).items()}
    receivers = {_receiver(name, adapter): change for name, change in _changes(receive).items()}
    frame = Frame.of(data, slice(0, data.tokens.shape[1]), causal=False)
    ends = None if data.per_position else Window.of(answer_columns(data))
    forward = _Changed(network, frame, ends, edits, receivers)
    stream = forward.layers(network.embed(data.tokens, frame.positions))
    if (change := receivers.get(Site(len(network.blocks) - 1, None, "logits"))) is not None:
        stream = _applied(change, stream, "logits")
    return forward.logits(stream) if data.per_position else forward.logits(stream)[:, 0]


def answered_logits(network: Network, data: Data) -> Float[Tensor, "answer output"]:
    """The logits where `data` has answers, in the order of `data.truth[data.answered]`."""
    columns = answer_columns(data)
    frame = Frame.of(data, slice(0, data.tokens.shape[1]), network.causal)
    forward = Pass(network, frame, Window.of(columns))
    answers = forward.logits(forward.layers(network.embed(data.tokens, frame.positions)))
    counts = data.answered.reshape(len(data), -1).sum(1, keepdim=True)
    wanted = torch.arange(columns.shape[1], device=counts.device) < counts
    return answers.flatten(0, 1) if wanted.all() else answers[wanted]


def _changes(given: object) -> Mapping[str, Transform]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(map(callable, given.values())):
        raise CircuitsError(
            f"Give a dict of functions of one tensor, like {{'L0H0': torch.neg}}, not {given!r}."
        )
    return given


def _site(name: str, adapter: Adapter) -> Site:
    site = Site.parse(name)
    site.check(adapter)
    if site.part == "resid_mid" and getattr(adapter.cfg, "parallel_attn_mlp", False):
        raise CircuitsError(f"The model has no {site}: its MLP runs beside its attention.")
    return site


def _receiver(name: str, adapter: Adapter) -> Site:
    if name == "logits":
        return Site(adapter.cfg.n_layers - 1, None, "logits")
    if (site := _site(name, adapter)).part not in ("q", "k", "v", "mlp"):
        raise CircuitsError(f"A receiver is a head's .q, .k or .v, an MLP or logits, not {site}.")
    return site


def _applied(change: Transform, x: Tensor, name: object) -> Tensor:
    new = change(x.clone())  # A copy, so that editing in place reaches nothing else.
    if not isinstance(new, Tensor) or new.shape != x.shape:
        got = list(new.shape) if isinstance(new, Tensor) else type(new).__name__
        raise CircuitsError(f"The function for {name} returned {got}, not {list(x.shape)}.")
    return new


class _Changed(Pass):
    def __init__(
        self,
        network: Network,
        frame: Frame,
        ends: Window | None,
        edits: Mapping[Site, Transform],
        receivers: Mapping[Site, Transform],
    ) -> None:
        self.edits, self.receivers = edits, receivers
        self.touched = {(site.layer, site.part) for site in (*edits, *receivers)}
        last = {part for layer, part in self.touched if layer == len(network.blocks) - 1}
        super().__init__(
            network, frame, ends, "logits" if "logits" in last else narrowing_point(last)
        )

    def watches(self, layer: int, part: str) -> bool:
        return (layer, part) in self.touched

    def folds(self, layer: int) -> bool:
        return False  # It would leave the keys' bias out of the graph.

    def visit(self, layer: int, part: str, x: Tensor) -> Tensor:
        for site, change in self.edits.items():
            if (site.layer, site.part) == (layer, part):
                x = x.clone()
                site.share(x).copy_(_applied(change, site.share(x), site))
        return x

    def receive(self, layer: int, part: str, stream: Tensor) -> Tensor:
        here = {s.head: s for s in self.receivers if (s.layer, s.part) == (layer, part)}
        if not here or part == "logits":
            return stream
        own = {head: _applied(self.receivers[site], stream, site) for head, site in here.items()}
        if part == "mlp":
            return own[None]
        n_heads = self.network.blocks[layer].inputs[part].n_heads
        return torch.stack([own.get(head, stream) for head in range(n_heads)], 2)
