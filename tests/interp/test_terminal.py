"""No name can act on the terminal that shows it, and JSON holds each exactly."""

import unicodedata

import pytest

import models
from circuits import Table, Vocab
from circuits.runtime.progress import notice, progress
from circuits.runtime.terminal import printable
from interp.report import Report, code, section, table

NAMES = ["\x1b[2J", "a\x9b1m", "b\u202ec", "\x07\rd"]
SHOWN = [r"\x1b[2J", r"a\x9b1m", r"b\u202ec", r"\x07\rd"]
TASK = f"""
from circuits import Vocab
from models import Task

class Largest(Task):
    length, vocab = 2, Vocab.of({NAMES!r})

    def answer(self, words):
        return words.amax(1)
"""


def inert(text):
    return text.replace("\n", "").isprintable()


def test_every_control_and_reordering_character_is_escaped_and_no_letter():
    reordering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    active = [
        letter
        for letter in map(chr, range(0x3000))
        if unicodedata.category(letter) in ("Cc", "Zl", "Zp")
        or unicodedata.bidirectional(letter) in reordering
    ]
    shown = printable("".join(active), keep="")
    assert inert(shown)
    assert shown.encode().decode("unicode_escape") == "".join(active)
    spelt = "é 中 שלום می\u200cخواهم 👩\u200d🔬 \\x"
    assert printable(spelt) == spelt


def test_reports_tables_notices_and_progress(capsys):
    numbers = Table.of(NAMES[0], [[1.0] * 4] * 4, ("a", NAMES), ("b", NAMES), {"of": NAMES})
    blocks = table(numbers, brief=True), table([{n: n for n in NAMES}], True), code(NAMES[0])
    report = Report.of(NAMES[0], {}, {}, [*NAMES, "one\ntwo"], [section("all", *blocks)])
    notice(" ".join(NAMES))
    with progress(" ".join(NAMES), 1) as bar:
        texts = [repr(numbers), repr(report), capsys.readouterr().err, str(bar)]
    for text in texts:
        assert inert(text)
        assert all(name in text for name in SHOWN)
    assert r"one\ntwo" in repr(report)
    assert report["findings"][:4] == NAMES


@pytest.fixture
def named(cli, tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    task = models.tasks.find_task("task.py")
    assert task.vocab == Vocab.of(NAMES)
    model = models.Transformer(d_vocab=6, n_ctx=4, n_layers=1, n_heads=1, d_model=8).build()
    models.save(model, task, "m\x1b[1m")
    return "m\x1b[1m", "--task", "task.py"


def test_results_of_commands(cli, named):
    word = f"{NAMES[0]} {NAMES[2]}"
    predicted, verified = cli("predict", *named, word), cli("verify", *named, "--out", "o\x1b")
    assert (predicted.code, verified.code) == (0, 0)
    assert inert(predicted.out + predicted.err + verified.out + verified.err)
    assert predicted.out.startswith(f"{SHOWN[0]} {SHOWN[2]}")
    assert r"m\x1b[1m" in verified.out and r"o\x1b" in verified.out
    exact = cli("predict", *named, word, "--json")
    assert inert(exact.out)
    assert [exact.json["predictions"][0][key] for key in ("input", "answer")] == [word, NAMES[2]]


def test_errors_of_commands(cli, named):
    for arguments in (["zz zz"], ["--data", "\x1b[2J.csv"]):
        failed = cli("predict", *named, *arguments)
        assert failed.code == 2
        assert inert(failed.err) and SHOWN[0] in failed.err
