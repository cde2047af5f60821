"""A report that opens with a program: its sentences, its traces, and its page."""

import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

import models
from circuits import CircuitsError, Data, run
from circuits.program import TOKEN, Decompiled, Program, check, variable
from interp.decompile import statements
from interp.decompile.presentation import Presentation
from interp.explain import explain
from interp.report import Report, section, table
from models import logic
from tests import copier
from tests.pages import layout_faults

NAMES = ["<b>&", "$a$", "`after`", *map(str, range(3, 12))]


@pytest.fixture(scope="module")
def copying():
    return explain(copier.model(), copier.inputs(300, NAMES), n=40, minutes=1000)


def told(program, model=None):
    model, data = model or copier.model(), copier.inputs(400)
    return Decompiled(program, check(program, model, data), (), 200, False), model, data


@pytest.fixture(scope="module")
def true():
    return told(copier.program())


def test_an_established_line_is_said_of_the_model_and_any_other_of_the_program(true):
    right, wrong = (
        statements.lines(decompiled, {})["statements"][0]
        for decompiled, *_ in (true, told(copier.program(previous_at="L0H1")))
    )
    assert (right["tag"], wrong["tag"]) == ("established", "a guess")
    assert right["text"] == "L0H0 fetches `previous`: the token at position i − 1."
    assert wrong["text"].endswith("The program puts it in L0H1.") and "(fails)" in wrong["note"]


def test_an_answer_that_is_given_for_lack_of_a_value_is_said():
    after = copier.program().variables[-1]
    early = variable("after", after.expr, at="L1H0", where=TOKEN.ne("3"))
    program = Program(early, otherwise="7")
    decompiled = told(program)[0]
    data = copier.inputs(400)
    share = data.holds("3")[data.answer_positions].double().mean()
    assert abs(decompiled.evidence.by_default - share) < 0.05 < share
    decompiled = replace(decompiled, evidence=replace(decompiled.evidence, match=1.0))
    assert (
        "or '7' where that has no value"
        in statements.lines(decompiled, {})["statements"][-1]["text"]
    )
    assert "For None, the answer is '7'" in program.outline()


def test_a_typed_input_gets_a_set_where_the_file_has_sets(cli):
    built = logic.compile("true", "ab", max_length=4, next_token={"a": "#a < 2", "EOS": "true"})
    models.save(built.model, built.task.vocab, "sets")
    row = {"tokens": ["BOS", "a"], "answers": [["a", "EOS"], ["a", "EOS"]]}
    Path("rows.jsonl").write_text(json.dumps(row))
    done = cli("predict", "sets", "BOS b", "--data", "rows.jsonl", "--sets", "positive", "--json")
    assert set(done.json["predictions"][0]["prediction"]) == {"a", "EOS"}


def test_nothing_is_said_of_a_program_that_neither_matches_nor_has_an_established_line():
    dead = copier.model()
    dead.blocks[0].attn.W_V.data.zero_()
    assert statements.lines(told(copier.program(), dead)[0], {})["statements"] == []


def test_the_models_own_mistakes_are_traced_to_the_broken_head():
    broken = copier.model()
    queries = broken.blocks[0].attn.W_Q.data[0]
    queries[copier.WIDTH + 6] = queries[copier.WIDTH + 7]  # Position 6 fetches its own token.
    data = copier.inputs(600)
    out = run(broken, data)
    data = Data.concat([data.where(out.correct_inputs), out.mistakes()[:3]])
    decompiled = Decompiled(copier.program(), check(copier.program(), broken, data), (), 1, False)
    shown = Presentation.of(decompiled, broken, data, 0, float("inf"))
    partings = [(trace.parting.sites, trace.parting.position) for trace in shown.mistakes]
    assert partings == [(("L0H0",), 6)] * 3
    assert all(trace.truth and trace.parting.mends for trace in shown.mistakes)


def test_a_budget_that_ends_before_the_traces_says_so(true):
    shown = Presentation.of(*true, 0, 0.0)
    assert shown.example is None and "time ran out" in shown.gaps["statements"][-1]["text"]
    assert shown.results["variables"]["after"]["standing"] == "established"


def test_a_program_that_cannot_be_traced_is_still_told(true):
    decompiled, model, data = true
    shown = Presentation.of(decompiled, model, data[:3], 0, float("inf"))
    assert "could not be traced. Too few" in shown.gaps["statements"][-1]["text"]
    assert shown.lines["statements"][0]["tag"] == "established"


def test_a_faithful_verdict_keeps_its_baseline_and_what_the_time_cut_short(true):
    decompiled, model, data = true
    decompiled = replace(decompiled, cut_short=("For lack of time, fewer were tested.",))
    assert decompiled.evidence.verdict == "faithful"
    assert statements.gaps(decompiled)[-1].startswith("For lack of time, fewer were tested.")
    answers = run(model, data).logits[data.answer_positions].argmax(1)
    said = statements.verdict(decompiled)["note"].partition("the commonest gets ")[2]
    share = float(said.partition("%")[0]) / 100
    assert share == pytest.approx(int(answers.bincount().max()) / len(answers), abs=0.03)


def test_a_head_that_resists_and_is_not_needed_is_said_to_be_spare():
    decompiled = told(copier.program(previous_at="L0H1"))[0]
    said = statements.gaps(replace(decompiled, needed=("L0H0", "L1H0")))[0]
    assert "L0H1" in said.partition("resist")[0] and "do without L0H1, named only" in said


@pytest.mark.slow
def test_a_crowded_table_splits_only_very_long_words(tmp_path, browser_page):
    row = {"part": "L0.mlp", "resists": "yes", "best": "some words " * 30, "token": "x" * 300}
    Report.of("Crowded", {}, {}, [], [section("Parts", table([row]))]).save(tmp_path)
    assert layout_faults(browser_page[0], tmp_path / "report.html", 800) == []


@pytest.mark.slow
def test_an_explanation_opens_with_its_program(copying):
    assert (copying["verdict"], copying["match"]) == ("faithful", 1)
    assert copying["findings"][0].startswith("Faithful: ")
    assert "L0H0 fetches `previous`" in copying["mechanism"][0]
    assert "no rule captures" not in " ".join(copying["findings"])
    lines = {own["sites"][0]: own for own in copying["variables"].values()}
    assert lines["L0H0"]["attention"]["L0H0"]["the line's keys"] > 0.8  # Position 0 has none.
    assert Program.from_json(copying["program"]).answers(["BOS", *"345", "SEP", "3"])[-1] == "4"


@pytest.mark.slow
def test_the_page_fits_at_both_widths_and_keeps_names_as_text(copying, tmp_path, browser_page):
    page, problems = browser_page
    copying.save(tmp_path)
    for width in (800, 1400):
        faults = layout_faults(page, tmp_path / "report.html", width)
        assert faults == []
    assert "L0H0 fetches previous" in page.inner_text("#findings") and not problems
    assert page.locator("b").count() == 0 and "<b>&" in page.inner_text("main")
    with page.expect_download() as download:
        page.locator("#lead button", has_text="SVG").click()
    assert "previous" in Path(download.value.path()).read_text()


@pytest.mark.slow
def test_figures_are_plotly_figures_and_are_saved(copying, tmp_path):
    figures = copying.figures
    assert next(iter(figures)).startswith("What the answer at position") and len(figures) > 5
    first = Report({**copying.content, "sections": copying["sections"][:1]})
    (svg,), (png,) = (first.save_figures(tmp_path, format) for format in ("svg", "png"))
    assert "previous" in "".join(ElementTree.parse(svg).getroot().itertext())
    with Image.open(png) as image:
        assert image.width > 1000
    with pytest.raises(CircuitsError, match="svg or png"):
        first.save_figures(tmp_path, "gif")


def test_a_model_that_the_search_cannot_take_still_gets_its_measurements():
    report = explain(copier.model(), copier.inputs(5), n=5)
    assert (report["program"], report["accuracy"]) == (None, 1)
    assert "no search for a program. Too few" in " ".join(report["findings"])
    with pytest.raises(CircuitsError, match="more than 0 minutes"):
        explain(copier.model(), copier.inputs(5), minutes=-1)


def test_a_wrong_prediction_says_which_answer_is_the_true_one(cli):
    models.save(*models.planted({"L1H0": "a"}, models.UniqueCount(2, 2)), "half")
    assert cli("predict", "half", "ab").out == "ab  #1  (wrong; the true answer is #2)\n"


def test_predict_traces_a_saved_program(cli):
    broken, data = copier.model(), copier.inputs(300)
    broken.blocks[1].attn.W_K.data.zero_()
    models.save(broken, data, "broken")
    copier.program().save("program.json")
    names = [
        [data.vocab.tokens[i] for i in row[mask]]
        for row, mask in zip(data.tokens, data.unpadded, strict=True)
    ]
    rows = [json.dumps({"tokens": tokens}) for tokens in names]
    Path("rows.jsonl").write_text("\n".join(rows))
    given = ("predict", "broken", "BOS 3 4 5 SEP 4", "--trace", "--program", "program.json")
    (row,) = cli(*given, "--data", "rows.jsonl", "--json").json["predictions"]
    assert row["trace"]["parting"]["sites"] == ["L1H0"]
    assert "L1H0" in cli(*given, "--data", "rows.jsonl").out
    for refused, cause in ((given, "--data"), ((*given[:3], *given[4:]), "with --trace")):
        assert cause in cli(*refused).err


@pytest.mark.slow
def test_a_published_adder_is_told_as_waves(cli, external, browser_page):
    folder = external / "canon/nanda-mod113"
    options = ("--samples", 500, "--minutes", 1000, "--out", "out", "--json")
    report = cli("explain", folder, "--data", folder / "inputs.jsonl", *options).json
    assert report["variables"]["sum_mod_113"]["code"]["frequencies"] == [6, 23, 37, 39, 41]
    assert any("L0.mlp computes `sum_mod_113`" in said for said in report["mechanism"])
    assert layout_faults(browser_page[0], Path("out/report.html"), 800) == []
