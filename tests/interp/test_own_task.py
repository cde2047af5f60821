import json
import shutil
from pathlib import Path

import pytest
import torch

import models
from circuits import CircuitsError, Vocab, run
from tests.reference import close

EXAMPLE = Path(__file__).parents[2] / "examples" / "first_unique.py"


class Parity(models.Task):
    length = 3
    vocab = Vocab.of(["<b>", "=x"], answers=[0, 1])

    def answer(self, words):
        return words.sum(1) % 2


@pytest.mark.slow
def test_first_unique_with_layer_norm_from_the_command_line(cli, tmp_path):
    shutil.copy(EXAMPLE, "task.py")
    trained = cli(
        "train",
        "task.py",
        "--out",
        "m",
        "--steps",
        500,
        "--batch-size",
        64,
        "--attempts",
        1,
        "--json",
    )
    assert trained.json["accuracy"] > 0.7
    assert "runs no code" in cli("explain", "m").err
    report = cli(
        "explain", "m", "--task", "task.py", "--samples", 500, "--minutes", 0, "--json"
    ).json
    assert report["partition"] == {}
    assert "diagram" in [b.get("plot") for s in report["sections"] for b in s["blocks"]]
    assert len(report["rules"]) == 8
    assert set(report["importance"]) == {*report["rules"], "L0.mlp", "L1.mlp"}
    assert (
        cli("predict", "m", "abacb", "--task", "task.py", "--json").json["predictions"][0]["answer"]
        == "c"
    )
    assert cli("verify", "m", "--task", "task.py", "--json").json["inputs"] == 5**5
    (tmp_path / "task.py").write_text(EXAMPLE.read_text().replace('"abcde"', '"edcba"'))
    assert "differs" in cli("explain", "m", "--task", "task.py").err
    (tmp_path / "task.py").write_text("1 / 0")
    assert "ZeroDivisionError" in cli("explain", "m", "--task", "task.py").err


@pytest.mark.slow
def test_a_task_from_python_whose_names_stay_text(tmp_path):
    from interp.explain import explain

    done = models.train(Parity(), tmp_path / "m", recipe=models.Recipe(50, 16, attempts=1))
    model, task = models.load(tmp_path / "m", task=Parity())
    close(run(model, task.sample(5)).logits, run(done.model, task.sample(5)).logits)
    explain(model, task, "<i>name", n=500, minutes=0).save(tmp_path / "report")
    body = (tmp_path / "report" / "report.html").read_text().split("<body>")[1]
    assert "<b>" not in body and "<i>" not in body and "&lt;b&gt;" in body


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"answer": lambda self, words: words.sum(1) + 5}, "output ids"),
        ({"draw": lambda self, n, size, how, rng: -rng.integers(1, 2, (n, 3))}, "must draw"),
    ],
)
def test_a_faulty_task_is_named(method, message):
    with pytest.raises(CircuitsError, match=message):
        type("Faulty", (Parity,), method)().sample(10)


@pytest.mark.slow
def test_max_of_list_trains_and_is_explained(cli):
    options = "--steps", 300, "--batch-size", 64, "--attempts", 1, "--json"
    assert cli("train", "max-of-list", "--out", "m", *options).json["accuracy"] > 0.95
    assert cli("predict", "m", "3 9 2 0 4", "--json").json["predictions"][0]["prediction"] == "9"
    report = cli("explain", "m", "--samples", 500, "--minutes", 0, "--json").json
    assert max(report["importance"].values()) > 0.1
    (tables,) = (section for section in report["sections"] if section["title"] == "Token tables")
    assert [block["options"]["title"] for block in tables["blocks"][1:]] == [
        "QK tables",
        "OV tables",
    ]


def test_the_april_puzzles_layout(tmp_path):
    shapes = {
        "tok_embed": (14, 64),
        "pos_embed": (12, 64),
        "unembed": (14, 64),
        "layers.0.W_O": (64, 64),
    }
    shapes |= {f"layers.0.heads.{h}.W_{m}": (16, 64) for h in range(4) for m in "QKV"}
    generator = torch.Generator().manual_seed(0)
    w = {name: torch.randn(shape, generator=generator) / 4 for name, shape in shapes.items()}
    torch.save({f"{name}.weight": value for name, value in w.items()}, tmp_path / "model.pt")
    sizes = {"vocab_size": 14, "d_model": 64, "n_heads": 4, "n_layers": 1, "max_seq_len": 12}
    config = {
        "model": sizes,
        "vocab": {"type": "number", "num_range": 10},
        "training": {"list_len": 5},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    model, task = models.load(tmp_path)
    data = task.parse("3,9,2,0,4")
    assert data.tokens.tolist() == [[10, 3, 11, 9, 11, 2, 11, 0, 11, 4, 12]]
    assert (models.count_parameters(model), data.answers.tolist()) == (18_944, [9])
    x = w["tok_embed"][data.tokens[0]] + w["pos_embed"][:11]
    q, k, v = ([x @ w[f"layers.0.heads.{h}.W_{m}"].T for h in range(4)] for m in "QKV")
    z = torch.cat([(k[h] @ q[h][-1] / 4).softmax(0) @ v[h] for h in range(4)])
    close(run(model, data).logits[0], w["unembed"] @ (x[-1] + w["layers.0.W_O"] @ z))
