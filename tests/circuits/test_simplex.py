import copy
import math

import numpy as np
import pytest
import torch

import models
from circuits import CircuitsError, plot, run, simplex
from models import UniqueCount, constructions
from tests.reference import close, forward, random_model


@pytest.fixture(scope="module")
def dot():
    built = constructions.orthogonal("dot+sftm")
    return built.model, built.task


def test_the_grid_is_the_readout_of_mixed_embeddings():
    model, task = models.load("histogram-dot-sftm")
    found, E = simplex.probe(model, task, "BCD", "C", resolution=11), model.W_E.detach()
    for i in range(11):
        for j in range(11):
            cell = f"{j / 10:g}", f"{i / 10:g}"
            if i + j > 10:
                assert math.isnan(found.answer[cell])
                continue
            z = E[2] + (i * E[1] + j * E[2] + (10 - i - j) * E[3]) / 10
            top = model.blocks[0].mlp(z).detach().topk(2)
            assert found.answer[cell] == top.indices[0]
            assert found.margin[cell] == pytest.approx(
                float(top.values[0] - top.values[1]), abs=0.01
            )


@pytest.mark.parametrize(
    ("head", "options"),
    [
        ("L1H2", {}),
        ("L0H1", {}),
        ("L1H0", {"normalization": "LN", "biases": True}),
        ("L1H1", {"d_mlp": 6}),
    ],
)
def test_a_transformer_head_mixes_its_values(head, options):
    task = UniqueCount(4, 4)
    model, example = random_model(task, **options), task.parse("abac")
    alpha = torch.tensor([0.2, 0.5, 0.3])

    def pattern(natural):
        natural[0, -1] = [0.5, 0.1, 0, 0.1, 0.3, 0]
        return natural

    expected = forward(model, example.tokens, {f"{head}.pattern": pattern})[0][:, -1]
    close(simplex.mixture(model, example, ["a", "BOS", 4], head=head).logits(alpha[None]), expected)


@pytest.mark.slow
def test_boundaries_and_ratio_of_the_construction_are_the_known_ones(dot):
    alpha = np.array([math.e * k / (math.e * k + 10 - k) for k in range(1, 11)])
    line = simplex.mixture(*dot, "BC", "B").boundaries()
    assert list(line.frame.index) == [f"#{k}→#{k + 1}" for k in range(1, 10)]
    close(line.frame["at"].values, (alpha[1:] + alpha[:-1]) / 2, 1e-5)
    found = simplex.spacing(*dot)
    assert found.ratio == pytest.approx(math.e, rel=1e-3)
    close(np.array(found.row("α")), alpha[:9])
    assert found.unevenness == pytest.approx(0.241, abs=1e-3)


def test_spacing_sends_several_heads_to_the_mixture():
    model, task = models.Mixer("dot+sftm", 8, 8, n_heads=2).create(), models.Histogram()
    with pytest.raises(CircuitsError, match="For one of them, use mixture"):
        simplex.spacing(model, task)
    simplex.mixture(model, task.parse("BBCBBBDEEE"), "BC", "B", head="L0H0").boundaries()


def test_real_inputs_land_where_their_counts_put_them(dot):
    seen = simplex.probe(
        *dot, "BCD", "B", resolution=3, observe=dot[1].parse("BBBCCCCCDD")
    ).observed
    assert list(seen.frame.index) == ["#3"]
    close(seen.frame.values[0], np.array([3 * math.e, 5, 2]) / (3 * math.e + 7))


def test_real_inputs_that_are_answered_wrongly_are_marked(dot):
    model, task = copy.deepcopy(dot[0]), dot[1]
    words = task.label(torch.cat([task.parse(w).tokens for w in ("BBCCCCCDDD", "BBBCCCCCDD")]))

    def drawn():
        found = simplex.probe(model, task, "BCD", "B", resolution=3, observe=words)
        found = simplex.Probe.from_json(found.to_json())
        return found, {t.name: t for t in plot.simplex(found).data if t.showlegend}

    found, marks = drawn()
    assert found.wrong.frame.empty
    assert list(marks) == ["real input"]
    model.blocks[0].mlp.b_out.data[2] = -1e4  # It can no longer answer 2.
    found, marks = drawn()
    assert "2 points; 1 are answered wrongly" in repr(found)
    assert marks["answered wrongly"].text == ("#2",)
    close(marks["answered wrongly"].x, np.array([2 * math.e / (2 * math.e + 8)]))

    earlier = found.to_json() | {"tables": found.to_json()["tables"][:3]}
    assert simplex.Probe.from_json(earlier).wrong is None


def test_a_wrong_answer_at_the_last_position_is_marked():
    model, task = models.planted({"L1H0": "abc"}, UniqueCount(4, 4))  # It overlooks d.
    for word, wrong in (("abca", []), ("abcd", ["#4"])):
        example = task.parse(word)
        found = simplex.probe(model, example, ["BOS", "a", "b"], None, "L1H0", 3, example)
        assert list(found.wrong.frame.index) == wrong


@pytest.mark.slow
def test_trained_boundaries_are_even_for_lin_and_crowd_for_dot():
    lin, dot = (simplex.spacing(*models.load(f"histogram-{m}-sftm")) for m in ("lin", "dot"))
    even = (np.arange(1, 9) + 0.5) / 10
    close(np.array(lin.row("boundary")), even, 0.02)
    crowded = np.array(dot.row("boundary"))
    close(crowded, dot.row("midpoint"), 0.02)
    assert (crowded > even + 0.02).all()
    assert crowded[-1] - crowded[-2] < 0.75 * (crowded[1] - crowded[0])


def test_the_bos_sweep_is_a_staircase():
    built = constructions.softmax_coded(8)
    answers = (
        simplex.mixture(built.model, built.task, ["BOS", "B"], "A").sweep().frame.loc["answer"]
    )
    assert [answers[a] for a in ("0.5", "0.33", "0.25", "0.1")] == [1, 2, 3, 9]


def test_the_counters_head_counts_its_symbol_as_attention_moves_to_it():
    model, task = models.load("unique-count-built")
    example = task.parse("baaaaaaaaa")
    answers = simplex.mixture(model, example, ["b", "BOS"], head="L1H0").sweep(2)
    assert answers.frame.loc["answer"].tolist() == [1, run(model, example).values[0]] == [1, 2]


def test_the_figure_names_each_colour_by_its_answer(dot):
    probes = [simplex.probe(*dot, "BCD", query, resolution=40) for query in "BCD"]
    figure = plot.simplex(probes)
    legend = figure.layout.coloraxis.colorbar.ticktext
    assert legend == tuple(f"#{k}" for k in range(1, 11))
    for probe, drawn in zip(probes, figure.data, strict=True):
        np.testing.assert_array_equal(drawn.z + 1, probe.answer.frame.values)
    triangle = next(t.z for t in plot.simplex(probes[0], ternary=True).data if t.type == "heatmap")
    assert (legend[int(triangle[0, -1])], legend[int(triangle[0, 0])]) == ("#10", "#1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("BBC", "B"), "different corners"),
        (("BC?", "B"), "Unknown symbol '\\?'"),
        (("BC", "B"), "three corners, not 2"),
        (("BCD", "BC"), "one token"),
        (("BCD", "B", "L0H1"), "no L0H1"),
        (("BCD", "B", None, 10**6), "resolution"),
    ],
)
def test_bad_probes(dot, arguments, message):
    with pytest.raises(CircuitsError, match=message):
        simplex.probe(*dot, *arguments)


def test_probes_that_would_mislead(counter):
    built = constructions.orthogonal("dot")
    with pytest.raises(CircuitsError, match="do not sum to one"):
        simplex.probe(built.model, built.task, "BCD", "B")
    with pytest.raises(CircuitsError, match="depends on the whole input"):
        simplex.probe(*counter, "abc", head="L1H3")
    with pytest.raises(CircuitsError, match="has no c"):
        simplex.probe(counter[0], counter[1].parse("ababababab"), "abc", head="L1H3")
