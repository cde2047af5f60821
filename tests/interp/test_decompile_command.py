"""`interp decompile`: its files, its messages, and models that others trained."""

import itertools
import json
import runpy
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import models
from circuits import CircuitsError, run
from circuits.language.gathers import seen_symbol
from circuits.language.listing import code_length
from circuits.program import (
    TOKEN,
    Decompiled,
    Program,
    SearchSettings,
    choose,
    count,
    key,
    name,
    seen,
    variable,
)
from circuits.program.sample import Sample
from interp.decompile import diagram, exact, sentences
from interp.report import Report
from models import logic

NO_BUDGET = ("--minutes", "1000")  # So that a slow machine finds the same.


@pytest.fixture
def planted(tmp_path):
    model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 5), 2)
    models.save(model, task, tmp_path / "planted")
    return tmp_path / "planted"


def groups_of(report):
    variables = Program.from_json(report["program"]).variables
    assert {seen_symbol(each.expr) for each in variables if each.route} == set("abcdefghij")
    return {
        each.sites[0]: sorted(filter(None, map(seen_symbol, each.below())))
        for each in variables
        if each.sites
    }


def match_by_hugging_face(answers, folder, rows):
    """Of a stand-alone program, against a forward pass that uses none of our code."""
    model = GPT2LMHeadModel.from_pretrained(folder).eval()
    names, alike = (folder / "vocab.txt").read_text().splitlines(), []
    for row in rows:
        with torch.no_grad():
            logits = model(torch.tensor([[*map(names.index, row["tokens"])]])).logits[0]
        same = []
        for ours, wanted, its in zip(answers(row["tokens"]), row["answers"], logits, strict=True):
            if isinstance(wanted, list):
                same.append(set(ours) == {names[i] for i in (its > 0).nonzero()[:, 0]})
            elif wanted is not None:
                same.append(ours == names[its.argmax()])
        alike.append(all(same))
    return sum(alike) / len(alike)


def from_the_zoo(cli, folder, budget=NO_BUDGET):
    """The report on the first 600 rows, and the program's match on the rest and on long ones."""
    lines = (folder / "inputs.jsonl").read_text().splitlines()
    Path("rows.jsonl").write_text("\n".join(lines[:600]))
    done = cli("decompile", folder, "--data", "rows.jsonl", "--out", "out", "--json", *budget)
    assert done.code == 0 and code_length(Path("out/program.py").read_text()) <= 5000, done.err
    answers = runpy.run_path("out/program.py")["answers"]
    return done.json, *(
        match_by_hugging_face(answers, folder, map(json.loads, its))
        for its in (lines[600:800], (folder / "long.jsonl").read_text().splitlines())
    )


@pytest.mark.slow
def test_the_files_stand_alone_and_an_edited_program_is_kept(cli, planted):
    done = cli("decompile", planted, "--out", "out", "--json", *NO_BUDGET)
    assert (done.code, done.json["verdict"], done.json["match"]) == (0, "faithful", 1)
    assert (done.json["exact"]["inputs"], done.json["exact"]["disagreements"]) == (243, 0)
    assert Program.load("out/program.json").source() in Report.load("out")["source"]
    use = "print(answers(['BOS', 'c', 'a', 'c', 'c', 'ANS'])[-1])"
    code = Path("out/program.py").read_text() + use
    assert subprocess.check_output([sys.executable, "-I", "-S", "-c", code]).strip() == b"#2"

    hasty = cli("decompile", planted, "--out", "out", "--minutes", "0.001")
    assert hasty.code == 2 and "had 1000 minutes" in hasty.err
    Path("out/program.py").write_text(code)
    again = cli("decompile", planted, "--out", "out", *NO_BUDGET)
    assert again.code == 2 and "has been edited" in again.err
    assert Path("out/program.py").read_text() == code


def test_a_budget_that_runs_out_gives_the_best_so_far(cli, planted):
    done = cli("decompile", planted, "--minutes", "1e-9", "--out", "out")
    assert done.code == 0 and "The time ran out" in done.out
    assert Report.load("out")["verdict"] != "faithful"
    assert Report.load("out")["settings"] == vars(SearchSettings())
    alone = runpy.run_path("out/program.py")
    assert alone["EXAMPLE"][::6] == ["BOS", "ANS"] and len(alone["answers"](alone["EXAMPLE"])) == 7


def test_the_heading_gives_disagreements_that_the_sample_missed(cli, planted, monkeypatch):
    counted = {"inputs": 243, "disagreements": 2, "borderline": 0, "method": {"words": "of 5"}}
    monkeypatch.setattr(exact, "count", lambda *args, **options: counted)
    assert cli("decompile", planted, "--minutes", "1e-9", "--out", "out").code == 0
    assert "It differs on 2 of all inputs." in runpy.run_path("out/program.py")["__doc__"]


def test_the_example_and_then_the_heading_give_way_to_the_program(monkeypatch):
    model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 5), 2)
    data = task.sample(200)
    written = Program(name(variable("n", count(key(TOKEN).eq("a")), at="L1H0"), "#"))
    evidence = Mock(verdict="none", match=0.1, tested_on="9 inputs", failed={}, notes=())
    decompiled = Mock(Decompiled, program=written, evidence=evidence, resisting=(), cut_short=())
    parts = decompiled, Sample.of(model, data), "Not counted"
    text = sentences.source(*parts)
    for kept in ({"EXAMPLE", "__doc__"}, {"__doc__"}, set()):
        scope = {}
        exec(text, scope)
        assert {"EXAMPLE", "__doc__"} & set(scope) == kept
        assert "Verdict: none" in text and written.source() in text
        monkeypatch.setattr(sentences, "MAX_CODE_LENGTH", limit := code_length(text) - 1)
        text = sentences.source(*parts)
        assert code_length(text) <= limit or not kept


def test_the_files_say_what_failed_or_was_not_tested_and_refuse_a_token_never_seen(cli, planted):
    assert cli("decompile", planted, "--minutes", "1e-9", "--out", "out").code == 0
    alone, saved = (
        runpy.run_path("out/program.py"),
        json.loads(Path("out/program.json").read_text()),
    )
    assert saved["evidence"]["verdict"] == Report.load("out")["verdict"] != "faithful"
    assert saved["evidence"]["failed"]["the program"] == ["match"]
    assert saved["evidence"]["untested"] == {"the program": ["whole"]}
    assert saved["evidence"]["lengths"] == [7, 7]
    heading = " ".join(alone["__doc__"].split())
    assert "all 243 inputs of 7 tokens" in heading and "tests: the program (match)" in heading
    assert "the program (whole) were not tested: the time ran out" in heading
    with pytest.raises(ValueError, match="never saw the token 'z'"):
        alone["answers"](["BOS", "z"])
    with pytest.raises(CircuitsError, match="never saw the token 'z'"):
        Program.load("out/program.json").answers(["BOS", "z"])


def test_the_diagram_has_only_the_arrows_that_the_program_claims():
    depth = variable("depth", count(key(TOKEN).eq("(")), at="L0H0")
    dipped = variable("dipped", seen(key(depth < 0)), at="L1H0")
    flows = diagram(Program(choose(dipped, "no", "yes"))).flows
    assert [(each.sender, each.receiver) for each in flows] == [
        ("embed", "L0H0.v"),
        ("L0H0", "L1H0.v"),
        ("L1H0", "logits"),
    ]


def test_the_diagram_follows_a_variable_through_a_step_without_a_site():
    depth = variable("depth", count(key(TOKEN).eq("(")), at="L0H0")
    flows = diagram(Program(choose(variable("deep", depth > 2), "no", "yes"))).flows
    assert (flows[-1].sender, flows[-1].receiver, flows[-1].label) == ("L0H0", "logits", "depth")


def test_bad_input_gets_one_plain_message(cli, planted):
    Path("few.jsonl").write_text('{"tokens": ["a", "b", "c", "a", "a"]}\n' * 50)
    for arguments, cause in [
        ((planted, "--data", "few.jsonl"), "Too few distinct inputs: 1."),
        ((planted, "--minutes", "0"), "more than 0 minutes"),
    ]:
        done = cli("decompile", *arguments, "--out", "out")
        assert done.code == 2 and cause in done.err and not Path("out").exists()


@pytest.mark.slow
def test_the_exact_count_is_that_of_brute_force(planted):
    model, task = models.load(planted)
    program = Program(name(1 + seen(key(TOKEN).eq("a")) + seen(key(TOKEN).eq("b")), "#"))
    words = ["".join(word) for word in itertools.product("abc", repeat=5)]
    theirs = [run(model, task.parse(word)).predictions[0] for word in words]
    wrong = sum(
        program.answers(["BOS", *word, "ANS"])[-1] != answer
        for word, answer in zip(words, theirs, strict=True)
    )
    assert exact.count(model, task, program)["disagreements"] == wrong == 32


@pytest.mark.slow
def test_the_exact_count_of_a_large_task_is_by_bounds():
    model, task = models.planted({"L1H0": "a", "L1H1": "bc"}, models.UniqueCount(3, 12), 2)
    program = Program(name(1 + seen(key(TOKEN).eq("a")) + seen(key(TOKEN).eq("b")), "#"))
    counted = exact.count(model, task, program)
    assert counted["method"]["by"].startswith("bounds")
    # The program takes c for granted, so it is wrong on the words of a and b.
    assert (counted["inputs"], counted["disagreements"]) == (3**12, 2**12)


def test_the_exact_count_takes_sets_at_every_position():
    built = logic.compile("true", "ab", max_length=5, next_token={"a": "#a < 2", "EOS": "true"})
    right = choose(count(key(TOKEN).eq("a")) < 2, {"a", "EOS"}, {"EOS"})
    found = [
        exact.count(built.model, built.task, Program(answer))["disagreements"]
        for answer in (right, choose(TOKEN.eq("b"), {"a", "EOS"}, right))
    ]
    words = ["".join(word) for word in itertools.product("ab", repeat=5)]
    assert found == [0, sum(word[: max(0, word.rfind("b"))].count("a") >= 2 for word in words)]


@pytest.mark.slow
def test_an_untrained_gpt2_with_odd_names_gets_a_page_that_keeps_them_as_text(cli, browser_page):
    names = ["<script>alert(1)</script>", "'''", "a\\", "#", "{x}", "</pre>"]
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=6, n_positions=12, n_embd=16, n_layer=1, n_head=2)
    GPT2LMHeadModel(config).save_pretrained("odd")
    Path("odd/vocab.txt").write_text("\n".join(names))
    rows = [{"tokens": [names[i] for i in row]} for row in torch.randint(6, (60, 8))]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = cli("decompile", "odd", "--data", "rows.jsonl", "--out", "out", "--minutes", 0.5)
    assert done.code == 0, done.err
    assert set(runpy.run_path("out/program.py")["answers"](names)) <= set(names)

    page, problems = browser_page
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.goto(Path("out/report.html").resolve().as_uri())
    shown = "".join(page.locator("pre").all_text_contents())
    outline = Program.load("out/program.json").outline().splitlines()
    assert all(row in shown for row in outline if not row.startswith(("#", "def ")))
    assert "nan" not in page.locator("td").all_text_contents() and not problems


@pytest.mark.slow
def test_the_released_counter_gets_its_own_groups_and_routes(cli, released_source):
    words = models.UniqueCount().sample(2000).tokens[:, 1:-1].tolist()
    rows = [json.dumps({"tokens": ["abcdefghij"[i] for i in word]}) for word in words]
    Path("rows.jsonl").write_text("\n".join(rows))  # With a file, nothing is enumerated.
    theirs = cli("decompile", released_source, "--data", "rows.jsonl", "--json", *NO_BUDGET).json
    assert groups_of(theirs) == {"L1H0": ["b"], "L1H1": ["f"], "L1H2": [*"adgh"], "L1H3": [*"ceij"]}
    assert theirs["verdict"] == "faithful"


@pytest.mark.slow
@pytest.mark.parametrize("model", ["copy", "dyck-2", "even-length"])
def test_a_program_holds_on_unseen_and_longer_inputs(cli, external, model):
    report, short, long = from_the_zoo(cli, external / "zoo" / model)
    assert min(report["match"], short, long) >= 0.9


@pytest.mark.slow
def test_a_model_that_resists_is_reported_with_its_true_match(cli, external):
    report, short, _ = from_the_zoo(cli, external / "zoo/copy-early", ("--minutes", 0.4))
    assert report["verdict"] == "none" and report["differences"]
    assert abs(report["match"] - short) < 0.13  # Three standard errors of the two samples.
