import json

import pytest

import models
from interp.explain import explain, groups, routes
from interp.explain.stage import Experiment
from tests.circuits.test_routes import RELAYS

pytestmark = pytest.mark.slow


def opening(report):
    return " ".join(report["findings"])


def test_the_released_counter_is_explained_as_in_the_post(released):
    report = explain(*released, n=2000, minutes=0)
    assert {s: report["routes"][s] for s in RELAYS} == {s: [e.to_json()] for s, e in RELAYS.items()}
    for statement in (
        "L1H0 attends to b if it is present, else to BOS.",
        "L1H1 attends to f if it is present, else to other symbols (mostly d, g and h).",
        "For a, d, g and h, a layer-0 head each (L0H0 for a, L0H2 for d, L0H3 for g, L0H1 for h) "
        "marks later symbols, and L1H2 reads that at the last symbol that is not b or f.",
        "For c, e, i and j, a layer-0 head each (L0H2 for c, L0H3 for e, L0H0 for i, L0H1 for j) "
        "fetches the symbol to ANS, where it partly cancels L1H3's query and takes its attention "
        "off BOS.",
    ):
        assert statement in opening(report)


def test_arrows_say_what_flows():
    case = Experiment(*models.load("unique-count-built"), 300, 0)
    groups.groups(case)
    flows = routes.trace(case).flows
    labels = {flow: flow.label for flow in flows}
    assert labels["L1H2", "logits"] == "count of a, d, g, h"
    assert labels["L0H2", "L1H3.q"] == "c seen"
    assert len(flows) == 4 + 10


def test_an_untrained_model_has_no_routes():
    report = explain(models.Transformer(22, 12).create(), models.UniqueCount(), n=200, minutes=0)
    assert report["routes"] == {} and "No partition was found" in opening(report)


def test_twelve_heads_are_reported_as_sharing():
    shared = {f"L1H{i}": "abc" for i in range(12)}
    text = opening(explain(*models.planted(shared, models.UniqueCount(3, 4), 12), n=200, minutes=0))
    assert "The count of a, b and c is shared by 12 heads" in text
    assert "No last-layer head" not in text and "No partition" not in text


def test_symbols_that_the_sample_lacks_are_not_blamed_on_the_model():
    task = models.UniqueCount(200, 2)
    planted = {"L1H0": list(task.vocab.symbols[:100]), "L1H1": list(task.vocab.symbols[100:])}
    report = explain(*models.planted(planted, task), n=500, minutes=0)
    assert (report["partition"], report["unassigned"]) == (planted, [])
    assert "miscounts" not in opening(report)
    assert len(report["routes"]) == 26 and "171 more symbols were not tested" in opening(report)
    for symbol, edges in report["routes"].items():
        assert all(symbol in planted[edge["to"][:-2]] for edge in edges)


def test_symbols_without_twins_are_not_tested():
    report = explain(*models.planted({"L1H0": "ab"}, models.UniqueCount(2, 1)), n=50, minutes=0)
    assert (report["untested"], report["unassigned"]) == (["a", "b"], [])
    assert "The counting of a and b was not tested" in opening(report)
    assert "miscounts" not in opening(report) and "No partition" not in opening(report)


def test_with_a_file_the_twins_come_from_the_models_own_task(tmp_path):
    model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 4), 2)
    models.save(model, task, tmp_path / "model")
    rows = [json.dumps({"tokens": row}) for row in task.sample(100).tokens.tolist()]
    (tmp_path / "inputs.jsonl").write_text("\n".join(rows))
    report = explain(
        *models.load(tmp_path / "model", data=tmp_path / "inputs.jsonl"), n=300, minutes=0
    )
    assert list(report["routes"]) == ["a", "b", "c"]
    assert "the model's own task drew" in opening(report)
