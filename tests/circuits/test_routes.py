import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import models
from circuits import CircuitsError, Data, heads, patch, routes, run
from circuits.model import Adapter
from circuits.model.sites import Site
from circuits.routes import Edge
from circuits.routes.patching import LastLayer, Patcher, patcher
from circuits.routes.twins import every_edge, paired
from tests.reference import close, forward, random_model, relabelled
from tests.scenarios import Scenario

RELAYS = {s: Edge(f"L0H{h}", "symbols", "L1H2.v") for h, s in enumerate("ahdg")}
RELAYS |= {s: Edge(f"L0H{h}", "ANS", "L1H3.q") for h, s in enumerate("ijce")}


@pytest.fixture(scope="module")
def built():
    return models.load("unique-count-built")


@pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")
@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] if s >= 6 else []) for s in range(0, 24, 2)]
)
def test_the_arithmetic_equals_path_patching_on_any_architecture(seed):
    scenario, rng = Scenario(seed), random.Random(seed)
    adapter, data, cfg = Adapter(scenario.model), scenario.data, scenario.cfg
    data, twins = paired(adapter, data, replace(data, tokens=(data.tokens + 1) % 9))
    into = [Site.parse(head) for head in rng.sample(heads(adapter, -1), 2)]
    every = every_edge(adapter, data, into)
    quick = patcher(adapter, data, twins, every)
    assert isinstance(quick, LastLayer) or cfg.use_normalization_before_and_after
    for edges in (every, rng.sample(every, len(every) // 2), rng.sample(every, 1)):
        scenario.check(quick.logits(edges), Patcher(adapter, data, twins, every).logits(edges))


def test_edges_at_two_places_equal_an_independent_forward_pass():
    task = models.UniqueCount(4, 5)
    model = random_model(task)
    data, twins = patch.twins(task, task.sample(30), "a")
    ours, theirs = (forward(model, each.tokens)[1] for each in (data, twins))
    w_o, w_v = model.W_O.detach().double().numpy(), model.W_V.detach().double().numpy()
    change = (theirs["L0H1"] - ours["L0H1"]) @ w_o[0, 1]
    change[:, -1] = ((theirs["L0H2"] - ours["L0H2"]) @ w_o[0, 2])[:, -1]
    expected = forward(model, data.tokens, {"L1H0.v": lambda v: v + change @ w_v[1, 0]})[0][:, -1]
    edges = [Edge("L0H1", "symbols", "L1H0.v"), Edge("L0H2", "ANS", "L1H0.v")]
    for kind in (Patcher, LastLayer):
        close(kind(Adapter(model), data, twins, edges).logits(edges), expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_built_relays_are_found_under_relabelling(built, seed):
    model, rename = relabelled(*built, seed)
    found = routes.of_symbols(model, built[1], n=400)
    for symbol, edge in RELAYS.items():
        expected = Edge(rename(edge.sender), edge.at, f"{rename(edge.head)}.{edge.part}")
        assert found[rename(symbol)].edges == (expected,)
    for symbol, head in (("b", "L1H0"), ("f", "L1H1")):
        (edge,) = found[rename(symbol)].edges
        assert (edge.sender, edge.at, edge.head) == ("embed", "symbols", rename(head))


def test_a_shared_symbol_needs_both_heads_and_an_uncounted_one_has_no_route():
    model, task = models.planted({"L1H0": "ab", "L1H2": "ac"}, models.UniqueCount(4, 4))
    found = routes.of_symbols(model, task, n=400)
    ends = {symbol: {edge.head for edge in route.edges} for symbol, route in found.items()}
    assert ends["b"] == {"L1H0"} and ends["c"] == {"L1H2"} and "d" not in found
    assert found["a"].method["into"] == ["L1H0", "L1H2"] and found["a"].score >= 0.95
    assert {edge.sender for route in found.values() for edge in route.edges} <= {"embed", "L0H0"}


def test_an_untrained_model_has_none():
    task = models.UniqueCount()
    for model in (models.Transformer(22, 12).create(0), random_model(task, 0, 1.0)):
        assert routes.of_symbols(model, task, n=300) == {}


def test_no_route_comes_with_its_reason(built):
    model, task = built
    data, twins = patch.twins(task, task.sample(100), "a")
    wrong_head = routes.find(model, data, twins, "L1H0")
    assert (wrong_head.edges, wrong_head.ceiling) == ((), 0)
    assert "only 0.0% of answers" in repr(wrong_head)
    assert "answers differ on under two" in routes.find(model, data, data, "L1H2").reason
    json.dumps(wrong_head.to_json(), allow_nan=False)


def test_a_pair_is_never_both_searched_and_scored(built):
    model, task = built
    data, twins = patch.twins(task, task.sample(100), "c")
    rows = [0] * 7 + [1] * 3
    method = routes.find(model, data[rows], twins[rows], "L1H3").method
    assert {method["pairs searched"], method["pairs scored"]} == {7, 3}


def test_a_route_into_an_earlier_layer_from_bare_tokens(built):
    model, task = built
    data, twins = patch.twins(task, task.sample(60), "c")
    route = routes.find(model, data.tokens, twins.tokens, "L0H2")
    assert [(edge.sender, edge.at, edge.head) for edge in route.edges] == [
        ("embed", "symbols", "L0H2")
    ]
    assert run(model, data, route.patches(twins)).shift(run(model, data)) < -0.9
    assert "embed at symbols" in route._repr_html_()
    json.dumps(route.to_json(), allow_nan=False)


def test_effects_equal_an_independent_forward_pass():
    task = models.UniqueCount(4, 5)
    model = random_model(task)
    data, twins = patch.twins(task, task.sample(30), "a")
    ours, theirs = (forward(model, each.tokens)[1] for each in (data, twins))
    to_query = (model.W_O[0, 1] @ model.W_Q[1, 0]).detach().double().numpy()
    lost = (ours["L0H1"] - theirs["L0H1"]) @ to_query
    without = forward(model, data.tokens, {"L1H0.q": lambda q: q - lost})[1]
    does = routes.effects(model, data, twins, [Edge("L0H1", "ANS", "L1H0.q")])
    vectors = (torch.tensor(each[:, -1]) for each in (lost, without["L1H0.q"]))
    cosine = float(torch.cosine_similarity(*vectors).mean())
    assert does.receivers["L1H0.q", "cosine"] == pytest.approx(cosine, abs=1e-4)
    on_bos = np.mean(ours["L1H0.pattern"][:, -1, 0] - without["L1H0.pattern"][:, -1, 0])
    assert does.attention["BOS", "L1H0.q adds"] == pytest.approx(on_bos, abs=1e-4)


def test_bad_input_is_refused(built):
    model, task = built
    data, twins = patch.twins(task, task.sample(20), "a")
    early = Data(twins.tokens, answer_at=3, mask=twins.unpadded)
    for source, into, cause in [
        (twins[:2], "L1H2", "row by row"),
        (early, "L1H2", "same positions"),
        (twins, "L1H2.v", "Expected a head"),
        (twins, "L5H0", "has no L5H0"),
        (twins, [], "needs a head"),
    ]:
        with pytest.raises(CircuitsError, match=cause):
            routes.find(model, data, source, into)


@pytest.mark.slow
def test_every_symbol_of_the_bundled_model_has_a_route(counter):
    model, task = counter
    found = routes.of_symbols(model, task)
    assert list(found) == list(task.vocab.symbols)
    for symbol, route in found.items():
        data, twins = patch.twins(task, task.sample(3000, seed=7), symbol)
        given = run(model, data, route.patches(twins)).predicted == twins.answers
        assert min(route.score, given.double().mean()) >= 0.95
