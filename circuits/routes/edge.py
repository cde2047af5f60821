"""An edge into a head, and the path patches that a set of edges stands for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from circuits import patch
from circuits.data import Data, Inputs
from circuits.engine.intervention import Intervention
from circuits.engine.references import check_paired
from circuits.errors import CircuitsError
from circuits.model import Adapter
from circuits.model.sites import Site, heads
from circuits.patch.paths import EMBED
from circuits.where import ANSWER

SYMBOLS = "symbols"


@dataclass(frozen=True, repr=False)
class Edge:
    """What `sender` writes at some positions, as the query, key or value `receiver` reads it.

    The sender is `embed`, a head or an MLP. `at` is the token at which answers are read (`answer`
    if that varies), or `symbols` for all other positions.
    """

    sender: str
    at: str
    receiver: str

    @property
    def at_answer(self) -> bool:
        return self.at != SYMBOLS

    @property
    def head(self) -> str:
        return self.receiver[:-2]

    @property
    def part(self) -> str:
        return self.receiver[-1]

    @property
    def source(self) -> Site:
        return EMBED if self.sender == "embed" else Site.parse(self.sender)

    def __repr__(self) -> str:
        return f"{self.sender} at {self.at} → {self.receiver}"

    def to_json(self) -> dict[str, str]:
        return {"from": self.sender, "at": self.at, "to": self.receiver}


def every_edge(adapter: Adapter, data: Data, into: Sequence[Site]) -> list[Edge]:
    """The edges into these heads that can reach an answer."""
    places = [_answer_name(data)]
    if (~ANSWER).mask(data).any():
        places.insert(0, SYMBOLS)
    edges = []
    for head in into:
        senders = ["embed"]
        for layer in range(head.layer):
            senders += heads(adapter, layer)
            if adapter.has_mlps:
                senders.append(f"L{layer}.mlp")
        last = head.layer == adapter.cfg.n_layers - 1
        edges += [
            Edge(sender, place, f"{head}.{part}")
            for part in "qkv"
            for sender in senders
            for place in places
            if not (last and part == "q" and place == SYMBOLS)
        ]
    return edges


def _answer_name(data: Data) -> str:
    found = data.tokens[data.answer_positions].unique().tolist()
    if data.vocab is None or len(found) != 1 or data.vocab.tokens[found[0]] == SYMBOLS:
        return "answer"
    return data.vocab.tokens[found[0]]


def paired(adapter: Adapter, inputs: Inputs, source: Inputs) -> tuple[Data, Data]:
    """Inputs and twins with one layout."""
    data, twins = adapter.prepare(inputs).to("cpu"), adapter.prepare(source).to("cpu")
    check_paired(data, twins)
    if not data.unpadded.equal(twins.unpadded):
        raise CircuitsError("An input and its twin must fill the same columns. Pad them alike.")
    declared = twins.answers is not None or twins.answer_at is not None
    if declared and not data.answer_positions.equal(twins.answer_positions):
        raise CircuitsError("An input and its twin must be answered at the same positions.")
    # Only the model's own answers are compared, so bare twins can take the inputs' layout.
    return data, data._with(tokens=twins.tokens, subset=twins.subset)


def patches(edges: Iterable[Edge], twins: Data) -> list[Intervention]:
    """The interventions that patch these edges from the twins."""
    senders: dict[tuple[str, bool], list[str]] = {}
    for edge in edges:
        senders.setdefault((edge.receiver, edge.at_answer), []).append(edge.sender)
    return [
        patch.path(its, receiver, twins, at=ANSWER if at_answer else ~ANSWER)
        for (receiver, at_answer), its in senders.items()
    ]
