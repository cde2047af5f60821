"""`interp track`, on series in which each head's arrival is planted."""

import gc
import json
import shutil
import weakref
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import models
from circuits import CircuitsError, run
from circuits.program import TOKEN, Program, key, name, seen, variable
from interp.report import Report
from interp.track import track
from models.series import checkpoints
from tests import copier

TASK = models.UniqueCount(4, 6)
ARRIVALS = {0: {}, 20: {"L1H1": "cd"}, 100: {"L1H0": "ab", "L1H1": "cd"}}


def program():
    terms = [
        variable(f"n_{own}", sum(seen(key(TOKEN).eq(s)) for s in own), at=head)
        for head, own in ARRIVALS[100].items()
    ]
    return Program(name(sum(terms), "#"))


@pytest.fixture
def series(tmp_path):
    for step, groups in ARRIVALS.items():
        models.save(*models.planted(groups, TASK, 2), tmp_path / f"run/checkpoint-{step}")
    program().save(tmp_path / "program.json")
    return tmp_path / "run"


def test_the_variables_arrive_in_the_planted_order(cli, series):
    done = cli("track", series, "--program", "program.json", "--out", "out", "--json")
    rows, variables = done.json["checkpoints"], done.json["variables"]
    assert [(row["step"], row["match"] > 0.9) for row in rows] == [(0, 0), (20, 0), (100, 1)]
    # With one head, the model is right on just the words that lack the other's symbols.
    assert [row["accuracy"] for row in rows] == [0, 2**6 / 4**6, 1]
    assert (variables["n_cd"]["readable_from"], variables["n_ab"]["readable_from"]) == (20, 100)
    assert variables["n_ab"]["used_from"] == 100
    order = "Readable: `n_cd` from step 20; then `n_ab` from step 100."
    assert order in done.json["findings"] and len(Report.load("out").figures) == 3


def test_one_model_is_in_memory_at_a_time(series, monkeypatch):
    load, loaded, alive = models.load, [], []

    def watching(*arguments):
        alive.append(sum(weights() is not None for weights in loaded))
        model, task = load(*arguments)
        loaded.append(weakref.ref(model.embed.W_E))
        return model, task

    monkeypatch.setattr(models, "load", watching)
    gc.disable()
    try:
        track(series, TASK.sample(200), program=program())
    finally:
        gc.enable()
    assert len(alive) == 6 and not any(alive)


@pytest.mark.parametrize("step", [20, 100])
def test_a_damaged_checkpoint_is_named_and_skipped(cli, series, step):
    weights = series / f"checkpoint-{step}/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:200])
    (series / "checkpoint-200").mkdir()  # The trainer was stopped as it began to save.
    done = cli("track", series, "--program", "program.json", "--json")
    assert [row["step"] for row in done.json["checkpoints"]] == sorted({*ARRIVALS} - {step})
    assert [one["step"] for one in done.json["skipped"]] == [step, 200]
    assert f"Skipping checkpoint-{step}" in done.err and "damaged" in done.json["findings"][0]


def test_a_collapse_and_a_model_without_a_step_are_told(series):
    shutil.copytree(series / "checkpoint-0", series / "checkpoint-500")
    shutil.copytree(series / "checkpoint-100", series / "best")
    report = track(series, program=program())
    assert report["left_out"] == ["best"] and "best" in report["findings"][0]
    assert report["findings"][1].startswith("Accuracy is highest at step 100, with 100.0%.")
    assert "`n_ab` is readable at step 100, but not at 500." in " ".join(report["findings"])


def test_a_variable_that_is_lost_and_regained_keeps_its_first_arrival(series):
    for step, source in ((200, 100), (300, 0), (400, 100)):
        shutil.copytree(series / f"checkpoint-{source}", series / f"checkpoint-{step}")
    report = track(series, TASK.sample(400), program=program())
    assert report["variables"]["n_ab"]["used_from"] == 400
    told = "Before that, `n_ab` is used from step 100 to 200, but not at 300."
    assert told in " ".join(report["findings"])


def test_bad_input_is_refused_before_the_search(cli, series):
    def refusal(*arguments):
        done = cli("track", *arguments, "--out", "out")
        assert done.code == 2 and not Path("out").exists()
        return done.err

    assert "is no folder" in refusal("nowhere")
    assert "holds no series" in refusal(series / "checkpoint-0")
    assert "has no sites" in refusal(series, "--program", "program.py")
    assert "is a page. Give its folder" in refusal(series, "--program", "out/report.html")
    models.save(*models.planted({}, TASK, 3), series / "checkpoint-50")
    assert "checkpoint-50 has another shape than checkpoint-100" in refusal(series)


@pytest.fixture
def state_dicts(tmp_path):
    """The copier gains its first layer, and then its second."""
    folder, model = tmp_path / "dicts", copier.model()
    folder.mkdir()
    names = ("n_layers", "n_heads", "d_model", "d_head", "n_ctx", "d_vocab", "normalization_type")
    config = {name: getattr(model.cfg, name) for name in names}
    config |= {"attn_only": True, "attention_dir": "causal"}
    (folder / "config.json").write_text(json.dumps(config))
    data = copier.inputs(400)
    (folder / "vocab.txt").write_text("\n".join(data.vocab.tokens))
    for step, layers in ((1000, 2), (500, 1), (5, 0)):
        weights = {name: weight.clone() for name, weight in model.named_parameters()}
        for layer in range(layers, 2):
            weights[f"blocks.{layer}.attn.W_V"].zero_()
        torch.save(weights, folder / f"run7_epoch={step // 5}_step={step}.pt")
    return folder, data


def test_numbered_state_dicts_and_one_of_another_shape(state_dicts):
    folder, data = state_dicts
    variables = track(folder, data, program=copier.program())["variables"]
    arrivals = {name: (own["readable_from"], own["used_from"]) for name, own in variables.items()}
    assert arrivals == {"previous": (500, 1000), "after": (1000, 1000)}

    other = models.Transformer(14, 14, 2, 2, 8, 4, positions=True).create()
    torch.save(dict(other.named_parameters()), folder / "run7_epoch=2_step=10.pt")
    with pytest.raises(CircuitsError, match=r"step=10\.pt has another shape"):
        track(folder, data, program=copier.program())


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["10.pt", "9.pt", "final.pt", "optimizer_9.pt", "optimizer_10.pt"], [9, 10]),
        (["m_0020_loss0.5.pth", "m_0003_loss2.25.pth"], [3, 20]),
        (["step_500.pt", "step_1k.pt", "step_2.5k.pt"], [500, 1000, 2500]),
        (["a_1_5.pt", "a_2_9.pt"], "unclear which number"),
        (["a_1.pt", "a_2.pt", "b_1.pt", "b_2.pt"], "more than one series"),
        (["01.pt", "1.pt"], "of the same step"),
    ],
)
def test_steps_are_read_from_names(tmp_path, names, steps):
    for file in names:
        (tmp_path / file).touch()
    if isinstance(steps, list):
        assert [checkpoint.step for checkpoint in checkpoints(tmp_path)] == steps
    else:
        with pytest.raises(CircuitsError, match=steps):
            checkpoints(tmp_path)


def test_training_keeps_a_series_and_gives_the_same_weights(cli):
    small = ("unique-count", "--symbols", 3, "--length", 4, "--steps", 25)
    assert cli("train", *small, "--out", "kept", "--keep-every", 10).code == 0
    assert cli("train", *small, "--out", "plain", "--attempts", 1).code == 0
    assert [checkpoint.step for checkpoint in checkpoints("kept")] == [0, 10, 20, 25]
    final, *same, first = (
        load_file(f"{folder}/model.safetensors")["embed.W_E"]
        for folder in ("plain", "kept", "kept/checkpoint-25", "kept/checkpoint-0")
    )
    assert all(final.equal(weights) for weights in same) and not final.equal(first)
    refused = cli("train", *small, "--out", "twice", "--keep-every", 10, "--attempts", 2)
    assert refused.code == 2 and "attempts=1" in refused.err


@pytest.mark.parametrize("stop", [3, 15])
def test_an_interrupted_series_is_resumed(tmp_path, stop, monkeypatch):
    def train(folder, **options):
        recipe, task = models.Recipe(steps=20, attempts=1), models.UniqueCount(3, 4)
        models.train(
            task, tmp_path / folder, 0, recipe, keep_every=5, checkpoint_every=10, **options
        )
        return [(c.path / "model.safetensors").read_bytes() for c in checkpoints(tmp_path / folder)]

    def rate(recipe, step, own=models.Recipe.rate):
        if step == stop:
            raise KeyboardInterrupt
        return own(recipe, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(models.Recipe, "rate", rate)
        train("stopped")
    assert train("stopped", resume=True) == train("whole")


@pytest.mark.slow
def test_hugging_face_checkpoints_whose_names_lie_beside_them(cli, external):
    for step in (0, 2700):
        source = external / f"gym/add-digits-training/checkpoint-{step}"
        shutil.copytree(source, f"run/{source.name}", ignore=shutil.ignore_patterns("vocab.txt"))
    Path("run/vocab.txt").write_text((source / "vocab.txt").read_text())
    rows = external / "gym/add-digits/inputs.jsonl"
    Program(TOKEN).save("program.json")
    done = cli("track", "run", "--data", rows, "--program", "program.json", "--json")
    model, task = models.load("run/checkpoint-2700", data=rows)  # It too finds the names.
    first, last = (row["accuracy"] for row in done.json["checkpoints"])
    assert first < 0.2 and last == run(model, task.rows).accuracy
