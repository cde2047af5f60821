"""Inputs and their twins: the edges that a route may take, and the patches along them."""

from collections.abc import Iterable, Sequence

from circuits import patch
from circuits.data import Data, Inputs
from circuits.engine.intervention import Intervention
from circuits.engine.references import check_paired
from circuits.errors import CircuitsError
from circuits.graph.nodes import depth, edges_between, parts, receivers_of
from circuits.language.edge import EMBED, SYMBOLS, Edge
from circuits.model import Adapter
from circuits.model.sites import Site
from circuits.where import ANSWER, Where


def every_edge(adapter: Adapter, data: Data, into: Sequence[Site]) -> list[Edge]:
    """The edges into these heads, at each place from which they can reach an answer."""
    answer, last = _answer_name(data), adapter.cfg.n_layers - 1
    places = [SYMBOLS, answer] if (~ANSWER).mask(data).any() else [answer]
    return [
        Edge(edge.sender, place, edge.receiver)
        for edge in edges_between([EMBED, *parts(adapter)], receivers_of(map(str, into)))
        for place in places
        if not (place == SYMBOLS and edge.port == "q" and depth(edge.target) == last)
    ]


def _answer_name(data: Data) -> str:
    ids = data.tokens[data.answer_positions].unique().tolist()
    if data.vocab is None or len(ids) != 1 or data.vocab.tokens[ids[0]] == SYMBOLS:
        return "answer"
    return data.vocab.tokens[ids[0]]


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
    senders: dict[tuple[str, Where | None], list[str]] = {}
    for edge in edges:
        senders.setdefault((edge.receiver, edge.positions), []).append(edge.sender)
    return [patch.path(names, receiver, twins, at) for (receiver, at), names in senders.items()]
