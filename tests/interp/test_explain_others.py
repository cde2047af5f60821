"""`explain` on models that others trained, and the sentences that it must not get wrong."""

import json
import re

import pytest
import torch

import models
from circuits import Data, Result, force, run, where
from circuits.plot import Flow
from circuits.rules import Finding
from interp.explain import behaviour, diagram, explain
from interp.report import Report, render


def explained(cli, external, name):
    folder = external / "zoo" / name
    done = cli(
        "explain",
        folder,
        "--data",
        folder / "inputs.jsonl",
        "--samples",
        500,
        "--minutes",
        0,
        "--json",
    )
    assert done.code == 0, done.err
    return done.json, " ".join(done.json["mechanism"])


@pytest.mark.slow
def test_a_copier_is_explained_at_every_answer(cli, external):
    report, opening = explained(cli, external, "copy")
    assert 0 <= opening.index("previous token") < opening.index("induction")
    assert report["rules_together"] >= 0.95 and report["input_accuracy"] == 1

    # Its last answer alone suggests this rule, which is wrong at nearly all the others.
    model, task = models.load(external / "zoo/copy", data=external / "zoo/copy/inputs.jsonl")
    forced = force.attention("L1H0", "<sep>", fallback=force.UNCHANGED)
    assert run(model, task.sample(50), forced).accuracy < 0.2
    assert "<sep>" not in [each["rule"] for each in report["rules"]["L1H0"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "phrases"),
    [("sort", ["the next larger number"]), ("most-frequent", ["attend evenly", "L0.mlp"])],
)
def test_the_opening_names_the_mechanism(cli, external, name, phrases):
    _, opening = explained(cli, external, name)
    assert [phrase for phrase in phrases if phrase not in opening] == []


@pytest.mark.slow
def test_a_rule_that_fits_but_fails_is_not_in_the_opening(cli, external):
    report, opening = explained(cli, external, "dyck-2")
    assert "evenly" not in opening and report["rules_together"] is None
    assert any("forcing it does harm" in sentence for sentence in report["findings"])


@pytest.mark.slow
def test_a_head_that_finds_the_maximum_is_not_said_to_look_for_nine(cli, external):
    report = cli("explain", external / "puzzles/2026-04-1a", "--minutes", 0, "--json").json
    (finding,) = report["rules"]["L0H3"]
    assert (finding["rule"], finding["coverage"]) == ("the largest number", 1)
    assert "L0H3 attends to the largest number" in " ".join(report["mechanism"])
    assert report["search"]["method"]["kind"] == "exhaustive"
    # That rule fails on the rare lists of small numbers.
    assert "though forcing that loses the answer" in " ".join(report["mechanism"])
    assert min(row["kept"] for row in report["rules_together_by_answer"].values()) < 0.5
    assert any("But together they lose" in sentence for sentence in report["findings"])


def test_a_high_accuracy_does_not_hide_a_rare_answer():
    data = Data(torch.zeros(100, 1).long(), [0] * 96 + [1] * 4)
    out = Result(torch.tensor([[1.0, 0.0]] * 100), data, data.method, {}, {})
    said = behaviour._missed(out)
    assert "“1”, it is right on only 0%" in said and "commonest answer would score 96.0%" in said


@pytest.mark.slow
def test_every_forced_figure_has_its_baseline():
    # This model never counts d, so it is wrong on most inputs, forced or not.
    model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(4, 4), 2)
    report = explain(model, task, n=500, minutes=0)
    unforced = run(model, task.two_samples(500)[1]).accuracy
    forced = [each for its in report["rules"].values() for each in its if each["rule"]]
    assert forced and unforced < 0.5
    assert report["findings"][0].startswith("This model is right on only")
    for each in forced:
        assert f"(unforced {unforced:.3f})" in each["sentence"] and "covers" in each["sentence"]


@pytest.mark.slow
def test_a_few_rows_give_no_mechanism(tmp_path):
    model, task = models.load("unique-count-built")
    rows = [json.dumps({"ids": ids}) for ids in task.sample(6).tokens.tolist()]
    (tmp_path / "few.jsonl").write_text("\n".join(rows))
    report = explain(model, models.read_task(tmp_path / "few.jsonl", model, task), minutes=0)
    assert report["mechanism"] == [] and "only 6 distinct inputs" in report["findings"][0]


def test_the_diagram_keeps_strong_arrows_that_reach_the_logits():
    chain = [Flow("embed", "L0H0.v", strength=0.1), Flow("L0H0", "logits", strength=0.9)]
    weak, stray = Flow("L0H1", "logits", strength=0.5), Flow("embed", "L0H2.q")
    assert diagram._reaching_logits([*chain, weak, stray]) == [*chain, weak]
    assert diagram._reaching_logits([*chain, weak, stray], most=2) == chain


def accepted(queries, rule, **more):
    return Finding("L0H0", queries, rule, accuracy=1.0, baseline=1.0, **more)


def test_an_arrow_is_not_labelled_by_the_rule_at_a_separator():
    at_sep = accepted(where.token("SEP"), force.PREVIOUS)
    after = accepted(where.after("SEP"), force.mirror("SEP"))
    assert diagram._carried("L0H0", [], {"L0H0": [at_sep]}, "") == "the previous token"
    assert diagram._carried("L0H0", [], {"L0H0": [at_sep, after]}, "") == "what it attends to"


def test_an_arrow_is_an_average_only_if_the_head_is_even_wherever_it_matters():
    even = accepted(where.before("SEP"), force.uniform(), even=True)
    unknown = Finding("L0H0", where.after("SEP"), None)
    assert diagram._carried("L0H0", [], {"L0H0": [even]}, "") == "an average over the input"
    assert diagram._carried("L0H0", [], {"L0H0": [even, unknown]}, "") == "what it attends to"
    assert diagram._carried("L0H0", [], {"L0H0": [unknown]}, "") == ""


@pytest.mark.slow
def test_an_adders_opening_leaves_out_the_positions_of_its_operands(external):
    folder = external / "gym/add-digits"
    report = explain(*models.load(folder, data=folder / "inputs.jsonl"), n=500, minutes=0)
    assert not re.search(r"rom (position [1-6]\b|\+)", " ".join(report["mechanism"]))
    assert any(each["idle"] and each["rule"] for each in report["rules"]["L0H0"])


def test_a_page_puts_the_mechanism_first_and_links_each_section():
    sections = [{"title": f"<part {i}>", "blocks": [{"text": "words"}]} for i in range(3)]
    report = Report.of("T", {}, {"mechanism": ["It copies."]}, ["It copies.", "Mostly."], sections)
    body = render.page(report.content).split("<body>")[1]
    order = [
        "How it works",
        "It copies.",
        "How much",
        "Mostly.",
        'href="#section-3"',
        'id="section-3"',
    ]
    assert [body.index(text) for text in order] == sorted(body.index(text) for text in order)
    assert "<part" not in body and "It copies.\n\nHow much that explains:\nMostly." in repr(report)
