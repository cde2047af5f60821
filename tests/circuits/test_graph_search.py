"""Circuits as values, and searches for planted ones."""

import itertools
import math
import random
from pathlib import Path

import pytest
import torch

import models
from circuits import CircuitsError, Pairs, graph, metrics, plot, run
from circuits.graph import Circuit, Graph, Ranking
from circuits.graph.trials import Trials
from circuits.rules.habits import habits
from tests import copier, lens

SAMPLE = Path(__file__).parents[1] / "samples" / "circuit-v1" / "circuit.json"
SMALL = Graph(layers=2, heads=2, mlps=True)
PATH = ["embed -> L0H1.v", "L0H1 -> L1.mlp", "L1.mlp -> logits"]


@pytest.fixture(scope="module")
def noisy():
    model = lens.tiny(n_heads=2)
    clean, corrupt = torch.randint(3, 20, (2, 30, 5), generator=torch.Generator().manual_seed(0))
    best = run(model, clean).logits.topk(2).indices
    return model, Pairs.of(model, clean, corrupt, *best.T)


@pytest.mark.parametrize(
    "shape", [*itertools.product([1, 3], [1, 2], [False, True], [False, True])]
)
def test_the_graph_has_an_edge_to_every_later_receiver(shape):
    layers, heads, mlps, parallel = shape
    senders, wanted = ["embed"], set()
    for layer in range(layers):
        names = [f"L{layer}H{h}" for h in range(heads)]
        wanted |= {(s, f"{name}.{part}") for s in senders for name in names for part in "qkv"}
        if mlps:
            wanted |= {(s, f"L{layer}.mlp") for s in senders + names * (not parallel)}
        senders += names + [f"L{layer}.mlp"] * mlps
    wanted |= {(s, "logits") for s in senders}
    assert set(Graph(*shape).edges) == wanted and len(Graph(*shape)) == len(wanted)


def test_a_graph_past_the_limit_gives_its_size():
    with pytest.raises(CircuitsError, match="has 810,703 edges; the limit is 250,000"):
        Graph(36, 20, mlps=True).edges  # noqa: B018


def test_circuits_combine_as_sets():
    a, b = Circuit.of(SMALL, PATH[:2]), Circuit.of(SMALL, PATH[1:])
    assert a | b == Circuit.of(SMALL, PATH) and list(a & b) == [("L0H1", "L1.mlp")]
    assert list(a - b) == [("embed", "L0H1.v")] and len(~a) == len(SMALL) - 2
    assert a & b <= a and not a <= b and len({a, Circuit.of(SMALL, PATH[1::-1])}) == 1
    assert "l0h1" in a and PATH[0] in a and ("L1.mlp", "logits") not in a
    assert (a | b).without("L0H1") == Circuit.of(SMALL, PATH[2:])
    x, y = Circuit.of_nodes(SMALL, ["L0H1"]), Circuit.of_nodes(SMALL, ["L1.mlp"])
    assert ("L0H1", "L1.mlp") in x | y and (x | y).without("L0H1") == y


@pytest.mark.parametrize(
    ("edge", "message"),
    [
        ("L1H0 -> L0H0.q", "no edge L1H0 → L0H0.q"),
        ("L0H0 -> L1H0", "later head's .q, .k or .v"),
        ("L0H2 -> logits", "in 2 layers of 2 heads"),
        ("L0H0", "An edge is like"),
        (("head", "logits"), "Unknown site"),
    ],
)
def test_a_misspelt_edge_is_refused(edge, message):
    with pytest.raises(CircuitsError, match=message):
        Circuit.of(SMALL, [edge])


def test_circuits_save_and_load(tmp_path):
    assert Circuit.load(SAMPLE) == Circuit.of(SMALL, PATH)
    for circuit in (Circuit.of(SMALL, PATH), Circuit.of_nodes(SMALL, ["L1H0"]), Circuit.of(SMALL)):
        circuit.save(tmp_path / "new" / "c.json")
        loaded = Circuit.load(tmp_path / "new" / "c.json")
        assert loaded == circuit and loaded.chosen == circuit.chosen
    for old, new, message in [
        ('"format_version": 1', '"format_version": 2', "newer"),
        ("L0H1.v", "L0H7.v", "c.json: There is no edge"),
        ('"to"', '"into"', "A circuit has"),
        ('"layers": 2', '"layers": 0', "whole numbers"),
    ]:
        (tmp_path / "c.json").write_text(SAMPLE.read_text().replace(old, new))
        with pytest.raises(CircuitsError, match=message):
            Circuit.load(tmp_path / "c.json")


def on_a_path(edges):
    def reached(start, step):
        found = {start}
        while more := {b for a, b in map(step, edges) if a in found} - found:
            found |= more
        return found

    fed = reached("embed", lambda e: (e.sender, e.target))
    used = reached("logits", lambda e: (e.target, e.sender))
    return {edge for edge in edges if edge.sender in fed and edge.target in used}


@pytest.mark.parametrize("seed", range(5))
def test_the_top_of_a_ranking_joins_up(seed):
    shape = Graph(3, 3, mlps=True, parallel=bool(seed % 2))
    ranking = Ranking.random(shape, seed)
    for n in (0, 1, 12, 40, 10**6):
        first, top = Circuit.from_mask(shape, ranking.first(n)), ranking.top(n)
        assert first.connected().edges == on_a_path(first.edges)
        assert top.edges == on_a_path(top.edges) and first.connected() <= top
        assert len(top) == min(n, len(shape))


def test_a_budget_too_small_for_the_first_path_gets_a_shorter_one():
    ranked = [*PATH, "L1H0 -> logits", "L0H0 -> L1H1.q", "embed -> L1H0.k"]
    ranking = Ranking.of(SMALL, {edge: -float(rank) for rank, edge in enumerate(ranked)})
    assert not ranking.top(1) and ranking.top(2) == Circuit.of(SMALL, ranked[3::2])
    assert ranking.top(4) == Circuit.of(SMALL, PATH) and len(ranking.top(9)) == 5


@pytest.mark.slow
def test_a_larger_budget_never_does_worse(counter):
    model, task = counter
    pairs = Pairs.resampled(model, task.sample(20))
    masks = [graph.search(model, pairs, n).circuit.mask for n in (4, 8, 12)]
    assert all(b <= a + 1e-4 for a, b in itertools.pairwise(Trials(model, pairs).kl(masks)))


def test_copies_of_a_pair_do_not_narrow_an_interval(noisy):
    model, pairs = noisy
    once, often, few = (
        graph.judge(model, Circuit.of(model), pairs[rows], nodes=False).table.frame.loc["circuit"]
        for rows in ([*range(6)], [*range(6)] * 5, [0, 1] * 15)
    )
    assert often["KL high"] == pytest.approx(once["KL high"], abs=1e-5) and math.isnan(
        few["KL high"]
    )


def planted(seed):
    rng = random.Random(seed)
    symbols, heads = rng.sample("abcd", 4), [f"L1H{h}" for h in rng.sample(range(3), 2)]
    groups = {heads[0]: symbols[:1], heads[1]: symbols[1:]}
    model, task = models.planted(groups, models.UniqueCount(4, 5), n_heads=3)
    # L0H0 marks first occurrences by BOS's value, which never changes. So does ANS's query.
    true = ["embed -> L0H0.q", "embed -> L0H0.k"]
    for head in heads:
        true += [f"embed -> {head}.k", f"L0H0 -> {head}.k", f"embed -> {head}.v"]
        true += [f"{head} -> logits"]
    return model, Pairs.resampled(model, task.sample(60, seed)), Circuit.of(model, true)


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2, 3))])
def test_the_search_returns_the_planted_edges(seed):
    model, pairs, true = planted(seed)
    found = graph.search(model, pairs, edges=30)
    assert found.method["search"] == "exact" and found.circuit == true
    assert found.ranking.top(len(true)) == true


def lookups(model, n):
    """Five symbols and then one of them again. Where that one stands differs within a pair."""
    words = [random.Random(i).sample(range(copier.SYMBOLS), 5) for i in range(n)]
    rows = [[copier.BOS, *word, word[i % 4]] for i, word in enumerate(words)]
    return Pairs.resampled(model, rows)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "attribution", "mask"])
def test_each_method_finds_induction(method):
    model = copier.model()
    # Positions are the same in a pair, so L0H0's query and key carry nothing.
    true = ["embed -> L0H0.v", "L0H0 -> L1H0.k", "embed -> L1H0.q", "embed -> L1H0.v"]
    pairs = lookups(model, 80)
    found = graph.search(model, pairs, 5, method=method, steps=40 if method == "mask" else None)
    assert found.circuit == Circuit.of(model, [*true, "L1H0 -> logits"])
    assert graph.judge(model, found.circuit, pairs).kl < 1e-6


def wired_edges(model):
    """The edges along which the weights pass anything, found by following non-zero channels."""
    writes, reads = {"embed": model.W_E.ne(0).any(0)}, {"logits": model.W_U.ne(0).any(1)}
    for layer, block in enumerate(model.blocks):
        for head in range(model.cfg.n_heads):
            writes[f"L{layer}H{head}"] = block.attn.W_O[head].ne(0).any(0)
            reads[f"L{layer}H{head}.v"] = block.attn.W_V[head].ne(0).any(1)
        writes[f"L{layer}.mlp"] = block.mlp.W_out.ne(0).any(0)
        reads[f"L{layer}.mlp"] = block.mlp.W_in.ne(0).any(1)
    edges = [e for e in Graph.of(model).edges if e.receiver in reads]
    return {e for e in edges if (writes[e.sender] & reads[e.receiver]).any()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "normalised"), [("#a > #b", False), ("#[#a > #b] > #c", False), ("#a > #b", True)]
)
def test_the_search_returns_a_compiled_programs_edges(program, normalised):
    built = models.logic.compile(program, "abc", max_length=8, normalised=normalised)
    model, pairs = built.model, Pairs.resampled(built.model, built.task.sample(80))
    wired, found = Circuit.of(model, wired_edges(model)).connected(), graph.search(model, pairs, 99)
    assert found.circuit <= wired and (Trials(model, pairs).network is None) == normalised
    assert graph.judge(model, found.circuit, pairs, nodes=False).kl < 1e-6
    # Some wires carry a constant, such as the count of BOS. Each of the others is found.
    whole = run(model, pairs.clean)
    for edge in wired:
        out = run(model, pairs.clean, (wired - Circuit.of(model, [edge])).keep(pairs.corrupt))
        assert (edge in found.circuit) == bool(metrics.kl(out, whole).nanmean() > 1e-6), edge


def test_exact_patching_keeps_one_of_two_edges_that_back_each_other_up():
    model = copier.model()
    attention = model.blocks[0].attn
    for weight in (attention.W_Q, attention.W_K, attention.W_V, attention.W_O):
        weight.data[1] = weight.data[0]
    attention.W_O.data[1] *= 0.5  # L0H0 outvotes a corrupt L0H1.
    pairs = lookups(model, 20)
    assert graph.search(model, pairs, 5, method="exact").circuit.nodes == ["L0H0", "L1H0"]


@pytest.mark.slow
def test_attributions_add_up_to_the_whole_change(noisy):
    model, pairs = noisy
    table = graph.judge(model, Circuit.of(model), pairs).table
    assert float(graph.attribute(model, pairs, steps=100).scores.sum()) == pytest.approx(
        table["empty", "KL"], rel=0.02
    )
    gap = table["whole", "logit difference"] - table["empty", "logit difference"]
    assert float(
        graph.attribute(model, pairs, of="score", steps=100).scores.sum()
    ) == pytest.approx(gap, rel=0.02)


def test_a_mask_improves_on_a_bad_start_and_leaves_the_caller_alone(noisy, monkeypatch):
    model, pairs = noisy
    noise = torch.rand(len(Graph.of(model)), generator=torch.Generator().manual_seed(0)) + 1
    monkeypatch.setattr("circuits.graph.attribution.integrate", lambda *_: noise.double())
    state = torch.get_rng_state()
    with torch.no_grad():
        found = graph.search(model, pairs, 10, method="mask", steps=40)
    learned, start = Trials(model, pairs).kl([found.circuit.mask, found.start.top(10).mask])
    assert len(found.circuit) == 10 and learned < 0.7 * start
    assert torch.get_rng_state().equal(state)


def test_a_judgement_has_the_figures_of_plain_runs(noisy):
    model, pairs = noisy
    circuit = graph.attribute(model, pairs).top(12)
    judged, whole = graph.judge(model, circuit, pairs), run(model, pairs.clean)

    def kept(each):
        return run(model, pairs.clean, each.keep(pairs.corrupt), fast=False)

    def difference(out):
        return float(
            (
                out.logits.gather(1, torch.stack([pairs.clean.answers, pairs.wrong], 1))
                @ torch.tensor([1.0, -1])
            ).mean()
        )

    ours, full, empty = map(difference, (kept(circuit), whole, run(model, pairs.corrupt)))
    assert judged.faithfulness == pytest.approx((ours - empty) / (full - empty), abs=1e-4)
    kls, table = metrics.kl(kept(circuit), whole), judged.table
    assert judged.kl == pytest.approx(float(kls.mean()), abs=1e-5)
    width = table["circuit", "KL high"] - table["circuit", "KL low"]
    assert width == pytest.approx(2 * 1.96 * float(kls.std()) / math.sqrt(30), rel=0.15)
    assert table.frame["edges"].tolist() == [12, 12, 0, len(circuit.graph)]
    assert table.frame["faithfulness"].tolist()[2:] == [0, 1] and table["whole", "KL"] == 0
    assert sorted(judged.nodes.frame.index) == sorted(circuit.nodes)
    for node in circuit.nodes:
        rise = metrics.kl(kept(circuit.without(node)), whole).mean() - kls.mean()
        assert judged.nodes[node, "KL rise"] == pytest.approx(float(rise), abs=1e-5)


def test_faithfulness_is_not_given_where_it_means_nothing():
    model = lens.tiny()
    model.unembed.W_U.data[:, 1] = model.unembed.W_U.data[:, 2]
    pairs = Pairs.of(model, lens.TOKENS, lens.OTHER, right=1, wrong=2)
    assert math.isnan(graph.judge(model, Circuit.of(model), pairs).faithfulness)


def test_the_two_areas_are_trapezoids_over_mibs_sizes(noisy):
    model, pairs = noisy
    ranking, shares = (
        graph.attribute(model, pairs),
        [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1],
    )
    sizes = [int(share * len(ranking.graph)) for share in shares]
    heights = [
        graph.judge(model, Circuit.of(model, ranking.edges[:n]), pairs, nodes=False).faithfulness
        for n in sizes
    ]

    def area(ys):
        return sum(
            (x1 - x0) * (y0 + y1) / 2
            for (x0, y0), (x1, y1) in itertools.pairwise(zip(shares, ys, strict=True))
        )

    areas = graph.curves(model, ranking, pairs).areas
    assert areas["ranking", "CPR"] == pytest.approx(area(heights), abs=1e-5)
    assert areas["ranking", "CMD"] == pytest.approx(area([abs(1 - y) for y in heights]), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": 0}, "edges must be a whole number"),
        ({"method": "acdc"}, "auto, exact, attribution, mask"),
        ({"method": "mask"}, "for a number of edges"),
    ],
)
def test_bad_settings_are_refused(noisy, options, message):
    with pytest.raises(CircuitsError, match=message):
        graph.search(*noisy, **options)


def test_limits_give_the_size(noisy, monkeypatch):
    monkeypatch.setattr("circuits.graph.searching.MAX_EXACT", 40)
    with pytest.raises(CircuitsError, match="up to 40 edges, and this graph has 46"):
        graph.search(*noisy, method="exact")
    monkeypatch.setattr("circuits.graph.cost.MAX_HELD", 1000)
    with pytest.raises(CircuitsError, match=r"at least [\d,]+ numbers at once; the limit is 1,000"):
        graph.search(*noisy)


def test_attention_is_described_by_what_it_favours():
    model = copier.model()
    seen = habits(model, Pairs.resampled(model, copier.inputs(20)), ["L0H0", "L0H1", "L1H0"])
    assert seen["L0H0"][0] == "from the answer: 100% to the previous token" and not seen["L0H1"]
    assert "to what follows other copies of its token" in seen["L1H0"][0]
    assert "to the right answer's token" in seen["L1H0"][0]


def test_a_large_circuit_is_folded_and_unfolds_whole():
    circuit = Ranking.random(Graph(6, 6, mlps=True)).top(500)
    figure = plot.circuit(circuit)

    def drawn(visible):
        lines = [
            t for t, on in zip(figure.data, visible, strict=True) if on and t.hoverinfo == "skip"
        ]
        return sum(trace.x.count(None) for trace in lines)

    assert drawn([trace.visible for trace in figure.data]) == 60
    steps = figure.layout.sliders[0].steps
    assert [drawn(step.args[1]) for step in steps] == [int(step.label) for step in steps]
    assert steps[-1].label == "500" and not plot.circuit(Circuit.of(SMALL)).data[-1].x
