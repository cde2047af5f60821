import copy
import pickle

import pytest

from circuits import CircuitsError, graph, routes, where
from circuits.graph import Edge, Graph
from circuits.graph.nodes import edges_between, receivers_of


def test_a_place_is_optional():
    plain, placed = Edge("L0H2", "L1H3.q"), Edge("L0H2", "ANS", "L1H3.q")
    assert graph.Edge is routes.Edge and plain != placed
    assert (plain, placed) == (("L0H2", "L1H3.q"), ("L0H2", "ANS", "L1H3.q"))
    assert plain == Edge(sender="L0H2", receiver="L1H3.q")
    assert placed == Edge("L0H2", receiver="L1H3.q", at="ANS")
    assert (plain.at, plain.positions, placed.positions) == (None, None, where.ANSWER)
    assert Edge("embed", "symbols", "L0H0.v").positions == ~where.ANSWER
    assert plain.to_json() == {"from": "L0H2", "to": "L1H3.q"}
    assert placed.to_json() == {"from": "L0H2", "at": "ANS", "to": "L1H3.q"}
    for edge in (plain, placed):
        assert (edge.sender, edge.target, edge.port) == ("L0H2", "L1H3", "q")
        assert repr(pickle.loads(pickle.dumps(copy.deepcopy(edge)))) == repr(edge)
    with pytest.raises(CircuitsError, match="needs a receiver"):
        Edge("L0H2")


def test_a_sender_feeds_the_receivers_that_run_after_it():
    senders, receivers = ["L0.mlp", "L0H0", "embed"], receivers_of(["L0.mlp", "L0H0", "logits"])
    into_head = [("embed", f"L0H0.{port}") for port in "qkv"]
    rest = [("embed", "L0.mlp"), *into_head, *((sender, "logits") for sender in senders)]
    assert edges_between(senders, receivers) == [("L0H0", "L0.mlp"), *rest]
    assert edges_between(senders, receivers, parallel=True) == rest


@pytest.mark.parametrize("mlps, parallel", [(False, False), (True, False), (True, True)])
def test_a_stage_s_slice_holds_the_edges_into_it(mlps, parallel):
    whole = Graph(3, 2, mlps, parallel)
    assert len(whole.edges) == len(whole) == whole.stages[-1].edges.stop
    for stage in whole.stages:
        senders = whole.nodes[: stage.n_senders]
        assert whole.edges[stage.edges] == [(s, r) for r in stage.receivers for s in senders]
