"""`interp circuit`: its files, its messages and its report."""

import json
import os
from pathlib import Path

import pytest

import models
from circuits import CircuitsError, Data, Pairs, Vocab, graph, metrics, run, targets
from interp.circuit import inputs
from interp.explain import explain
from interp.report import Report
from models.tasks.unknown import UnknownTask
from tests import lens

# All symbols count alike, so L1H1 needs nothing from their embeddings.
TRUE = [("embed", "L0H0.q"), ("embed", "L0H0.k"), ("L0H0", "L1H1.k"), ("L1H1", "logits")]
ROW = {"clean": "w3 w4", "corrupt": "w3 w5", "right": " w6", "wrong": " w7"}


@pytest.fixture
def planted(tmp_path):
    model, task = models.planted({"L1H1": "abc"}, models.UniqueCount(3, 4), n_heads=2)
    models.save(model, task, tmp_path / "planted")
    pairs = Pairs.resampled(model, task.sample(60))
    rows = zip(pairs.clean.texts(), pairs.corrupt.texts(), strict=True)
    lines = [f"{a},{b},#{len(set(a))},#{len(set(a)) % 3 + 1}" for a, b in rows]
    (tmp_path / "pairs.csv").write_text("\n".join(["clean,corrupt,right,wrong", *lines]))
    return model, task


@pytest.fixture(scope="module")
def reader():
    model = lens.with_tokenizer(lens.tiny())
    task = UnknownTask(Pairs.of(model, "w3", "w4").clean.vocab, 12, model.tokenizer)

    def read(path, *rows):
        if rows:
            path.write_text("\n\n".join(map(json.dumps, rows)))
        return models.read_pairs(path, model, task)

    return read


def test_the_command_finds_and_judges_a_planted_circuit(cli, planted):
    arguments = ("circuit", "planted", "--data", "pairs.csv", "--out", "out")
    done = cli(*arguments, "--edges", 20, "--json")
    assert sorted((e["from"], e["to"]) for e in done.json["edges"]) == sorted(TRUE)
    assert done.json["kl"] < 1e-6 and done.json["faithfulness"] == pytest.approx(1, abs=1e-4)
    assert "The other edges had no effect" in done.json["findings"][0]
    assert done.json["search"]["n"] + done.json["test"]["n"] == 60
    assert graph.Circuit.load("out/circuit.json") == graph.Circuit.of(planted[0], TRUE)
    assert Report.load("out")["edges"] == done.json["edges"]

    assert "other settings" in cli(*arguments, "--edges", 5).err
    graph.Circuit.of(planted[0]).save("out/circuit.json")
    assert "has been edited" in cli(*arguments, "--edges", 20).err


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "attribution", "mask"])
def test_the_figures_are_those_of_the_test_file(cli, counter, method):
    model, task = counter
    for name, seed in (("search", 0), ("test", 1)):
        Path(f"{name}.csv").write_text("\n".join(["text", *task.sample(30, seed).texts()]))
    options = ("--test", "test.csv", "--edges", 12, "--method", method, "--steps", 8, "--json")
    done = cli("circuit", "unique-count", "--data", "search.csv", *options)
    circuit = graph.Circuit.of(model, [(e["from"], e["to"]) for e in done.json["edges"]])
    pairs = models.read_pairs("test.csv", model, task)
    kept = run(model, pairs.clean, circuit.keep(pairs.corrupt), fast=False)
    kl = float(metrics.kl(kept, run(model, pairs.clean)).mean())
    assert done.json["kl"] == pytest.approx(kl, rel=1e-3)
    # Exact patching gives fewer edges if more would not help.
    assert 0 < len(circuit) <= 12 if method == "exact" else len(circuit) == 12


@pytest.mark.slow
def test_a_test_that_repeats_the_search_is_said_to(cli, planted):
    done = cli("circuit", "planted", "--data", "pairs.csv", "--test", "pairs.csv", "--json")
    assert any("are in the search's pairs too" in each for each in done.json["findings"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"corrupt": "w3"}, "The clean input has 3 tokens and the corrupt one 2"),
        ({"corrupt": "w3 w4"}, "The clean and the corrupt input are identical"),
        ({"right": " w6 w8"}, "The answer ' w6 w8' is 2 tokens"),
        ({"wrong": " w6 w8"}, "The answer ' w6 w8' is 2 tokens"),
        ({"wrong": " w6"}, "The right and the wrong answer are the same"),
        ({"wrong": None}, "There is no wrong"),
        ({"corrupt": ""}, "There is no corrupt"),
        ({"right": ["w6", "w8"]}, "A logit difference needs one right and one wrong"),
        ({"right": 6}, "The answer 6 may be a text or an id"),
        ({"wrong_id": 20}, "20 is not an id from 0 to 19"),
        ({"clean": "w3 " * 20}, "The input has 21 tokens"),
    ],
)
def test_a_bad_row_is_reported_with_its_line(reader, tmp_path, change, message):
    with pytest.raises(CircuitsError, match=f"p.jsonl, line 5: {message}"):
        reader(tmp_path / "p.jsonl", ROW, ROW, ROW | change)


@pytest.mark.parametrize(
    "text",
    [
        'clean,corrupt,right,wrong\nw3 w4,w3 w5," w6"," w7"\n',
        "\ufeffPairs\r\nWrong;Clean;Corrupted;Correct;note\r\n w7;w3 w4;w3 w5; w6;x\r\n;;;;\r\n",
        '{"clean": [1, 3, 4], "corrupt": [1, 3, 5], "right": 6, "wrong": 7}',
        "clean,corrupted,correct_idx,incorrect_idx\nw3 w4,w3 w5,6,7",
    ],
)
def test_files_of_other_forms_read_alike(reader, tmp_path, text):
    (tmp_path / "p").write_bytes(text.encode())
    pairs = reader(tmp_path / "p")
    found = pairs.clean.tokens, pairs.corrupt.tokens, pairs.clean.answers, pairs.wrong
    assert [each.tolist() for each in found] == [[[1, 3, 4]], [[1, 3, 5]], [6], [7]]


def test_sets_and_answers_by_position_keep_their_meaning(reader, tmp_path, capsys):
    row = {"clean": "w3 w4", "corrupt": "w3 w5"}
    sets = reader(tmp_path / "p.jsonl", row | {"right": ["w6", "w7"], "label": 1})
    assert sets.clean.target == targets.ANY_OF and sets.clean.truth[0].nonzero().tolist() == [
        [6],
        [7],
    ]
    assert "not read: label" in capsys.readouterr().err
    several = reader(tmp_path / "p.jsonl", row | {"answers": [None, "w8", "w9"]})
    assert several.clean.truth.tolist() == [[-100, 8, 9]]
    with pytest.raises(CircuitsError, match="has wrong. Give right"):
        reader(tmp_path / "p.jsonl", row | {"wrong": "w6"})


def test_the_report_shows_how_the_pairs_were_read():
    model = lens.tiny()
    vocab = Vocab((*(f"w{i}" for i in range(18)), "is", " is"), symbols=(), joiner="")
    model.unembed.b_U.data[19] = 50
    pairs = Pairs.of(model, Data(lens.TOKENS % 18, vocab=vocab), lens.OTHER % 18, right="is")
    said = " ".join(inputs.findings(model, pairs[:4], Pairs.of(model, pairs.corrupt, pairs.clean)))
    assert "The right answer is 'is'" in said
    assert "4 of the 6 test inputs are in the search's pairs too" in said
    assert "lack a leading space" in " ".join(inputs.findings(model, pairs[:2], pairs[2:]))


def test_a_model_without_a_graph_is_refused(cli):
    done = cli("circuit", "histogram-dot-sftm", "--edges", 5)
    assert done.code == 2 and not Path("reports").exists()


@pytest.mark.slow
def test_explain_draws_the_search(planted):
    report = explain(*planted, n=300, minutes=0)
    assert sorted((e["from"], e["to"]) for e in report["edges"]) == sorted(TRUE)
    assert "layers" in [b.get("plot") for each in report["sections"] for b in each["blocks"]]


@pytest.mark.slow
def test_the_page_shows_a_heads_rule_on_hover_without_a_network(cli, planted, browser_page):
    assert cli("circuit", "planted", "--edges", 6, "--out", "out").code == 0
    page, problems = browser_page
    page.goto(Path("out/report.html").resolve().as_uri())
    page.locator(".textpoint", has_text="L0H0").first.hover(force=True)
    hover = page.locator(".hovertext").first.text_content()
    assert "L0H0" in hover and "from " in hover and "feeds L1H1.k" in hover and not problems


@pytest.mark.slow
def test_indirect_objects_in_gpt2(cli, external):
    """A short search, which must already be far better than no edges on other templates."""
    if not os.environ.get("INTERP_GPT2"):
        pytest.skip("set INTERP_GPT2=1 to download GPT-2")
    for name, n in (("search", 8), ("test", 3)):
        lines = (external / "ioi" / f"{name}.jsonl").read_text().splitlines()
        Path(f"{name}.jsonl").write_text("\n".join(lines[:n]))
    files = ("--data", "search.jsonl", "--test", "test.jsonl")
    done = cli("circuit", "openai-community/gpt2", *files, "--edges", 500, "--steps", 4, "--json")
    assert len(done.json["edges"]) == 500 and {"from": "L9H9", "to": "logits"} in done.json["edges"]
    assert done.json["kl"] < 0.7 * done.json["judgement"]["empty"]["KL"]
    assert "to the right answer's token" in done.json["attention"]["L9H9"][0]
