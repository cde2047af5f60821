from dataclasses import replace

import pandas as pd
import pytest
import torch

import models
from circuits import CircuitsError, run
from interp.histogram import by_shape, diagnose, entanglement, noise
from interp.histogram.words import figure_words
from interp.studies.histogram import boundaries, conjectures, record, recorded
from interp.studies.histogram.claims import CLAIMS
from interp.studies.histogram.measure import TRAINED
from models import constructions
from tests.models.test_histogram import BUILDERS

RELATION = {"orthogonal dot", "orthogonal bos", "orthogonal bos+sftm", "dot p=1", "bos p=1"}


@pytest.mark.parametrize("name", BUILDERS)
def test_the_diagnosis_recovers_each_construction(name):
    built = BUILDERS[name]()
    expected = "relation" if name in RELATION or "softmax" in name else "inventory"
    assert diagnose(built.model, built.task, n=300).counting == expected


def two_layers(built, counts_in, idle_mixer_repeats=False):
    """A lin or dot construction in one of two layers. The other passes its input through."""
    one, d = built.model, built.model.cfg.d_model
    model = replace(one.architecture, n_layers=2, d_mlp=d).build().requires_grad_(False)
    counter, idle = model.blocks[counts_in], model.blocks[1 - counts_in]
    mlp, (p, outputs) = one.blocks[0].mlp, one.blocks[0].mlp.W_out.shape
    model.W_E.copy_(one.W_E)
    counter.attn.load_state_dict(one.blocks[0].attn.state_dict())
    counter.mlp.W_in[:, :p], counter.mlp.b_in[:p] = mlp.W_in, mlp.b_in
    counter.mlp.W_out[:p, :outputs], counter.mlp.b_out[:outputs] = mlp.W_out, mlp.b_out
    idle.mlp.W_in.copy_(torch.eye(d))
    idle.mlp.W_out.copy_(torch.eye(*idle.mlp.W_out.shape))
    idle.mlp.b_in.fill_(100)  # The ReLU must not cut what is negative.
    idle.mlp.b_out.fill_(-100)
    if idle_mixer_repeats:
        idle.attn.A.copy_(torch.eye(built.task.length))
        idle.mlp.W_in /= 2
    return model


@pytest.mark.parametrize("layer", [0, 1])
@pytest.mark.parametrize(("mixer", "repeats"), [("dot", False), ("lin", False), ("lin", True)])
def test_the_diagnosis_finds_a_construction_in_either_of_two_layers(mixer, repeats, layer):
    built = constructions.orthogonal(mixer, n_symbols=8, length=4)
    with torch.no_grad():
        model = two_layers(built, layer, repeats)
    found = diagnose(model, built.task, n=200)
    assert (found.accuracy, found.counting, found.layer) == (1, built.counting, layer)
    assert f"in layer {layer}" in repr(found)


@pytest.mark.parametrize("n_layers", [1, 2])
def test_an_untrained_mixer_has_no_diagnosis(n_layers):
    model = models.Mixer(d_model=8, n_layers=n_layers).create()
    assert diagnose(model, models.Histogram(), n=300).counting == "none"


@pytest.mark.parametrize("damage", [entanglement, noise])
def test_damage_starts_from_the_model_and_lowers_accuracy(damage):
    built = {m: constructions.orthogonal(m) for m in models.MIXERS}
    table = damage({m: (b.model, b.task) for m, b in built.items()}, (0, 0.5), n=200).frame
    assert (table["0"] == 1).all()
    assert (table["0.5"] < 0.9).all()


@pytest.mark.parametrize(("mixer", "bos"), [("bos+sftm", True), ("dot+sftm", False)])
def test_a_task_with_the_wrong_start_is_refused(mixer, bos):
    model, task = constructions.orthogonal(mixer).model, models.Histogram(bos=not bos)
    with pytest.raises(CircuitsError, match=f"built for .*bos={bos}"):
        diagnose(model, task)
    for damage in (entanglement, noise):
        with pytest.raises(CircuitsError, match=f"Cannot measure mine.*bos={bos}"):
            damage({"mine": (model, task)})


def test_fewer_letters_fit_a_mixer_unless_they_move_its_bos():
    dot, bos = (constructions.orthogonal(mixer).model for mixer in ("dot", "bos"))
    fewer = models.Histogram(n_symbols=16)
    assert diagnose(dot, fewer, n=200).counting == "relation"
    assert noise({"dot": (dot, fewer)}, (0,), n=200)["dot", "0"] == 1
    with pytest.raises(CircuitsError, match="BOS does not match"):
        diagnose(bos, replace(fewer, bos=True))


def test_each_phase_claim_is_judged_on_its_own_variant(monkeypatch):
    frame = recorded.read("phases")
    frame["accuracy"] = (frame["architecture.n_heads"] == 1).astype(float)
    monkeypatch.setattr(conjectures, "phases", lambda: by_shape(frame))
    found = {each.claim.id: (each.measured, each.verdict) for each in conjectures.verdicts()}
    assert (found["two-layer-phases"], found["four-head-phases"]) == ((1, "holds"), (0, "fails"))


def test_the_shipped_phases_are_the_sweeps():
    pd.testing.assert_frame_equal(recorded.read("phases"), record.phases())


@pytest.mark.slow
def test_explain_reports_the_diagnosis_and_the_simplex(json_of):
    report = json_of("explain histogram-dot-sftm --samples 500")
    assert report["diagnosis"]["counting"] == "inventory"
    assert "simplex" in [b.get("plot") for s in report["sections"] for b in s["blocks"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [["dot"], ["bos+sftm"], ["lin+sftm", "--layers", 2, "--heads", 2]]
)
def test_any_mixer_is_trained_explained_and_asked(cli, options):
    small = ["--symbols", 5, "--length", 4, "--d-model", 16, "--d-mlp", 16, "--steps", 300]
    assert (
        cli("train", "histogram", "--out", "m", *small, "--mixer", *options, "--json").json[
            "accuracy"
        ]
        > 0.6
    )
    assert cli("explain", "m", "--samples", 500, "--minutes", 0, "--json").json["partition"] == {}
    assert cli("predict", "m", "abab", "--json").json["predictions"][0]["answer"] == ["#2"] * 4


@pytest.mark.parametrize("mixer", record.RUNS)
def test_a_bundled_model_is_the_most_accurate_seed_and_right_on_the_figure(mixer):
    model, task = models.load(TRAINED[mixer])
    assert run(model, figure_words(task)).accuracy >= 0.995
    seeds, about = recorded.read("seeds", mixer).set_index("seed"), models.about(TRAINED[mixer])
    assert (len(seeds), about["steps"]) == record.RUNS[mixer]
    assert about["seed"] == seeds["accuracy"].idxmax()


@pytest.mark.parametrize(("shift", "verdict", "tally"), [(0.01, "holds", 3), (-0.03, "fails", 2)])
def test_one_seed_that_is_off_fails_the_boundaries(shift, verdict, tally):
    even = CLAIMS["lin-boundaries"].expect.published
    seeds = pd.DataFrame([even] * 3, columns=boundaries.COLUMNS).assign(ratio=1.0)
    seeds.loc[1, "boundary.2"] += shift
    (found,) = boundaries.verdicts("lin+sftm", seeds, {})
    assert (found.verdict, found.measured[1]) == (verdict, pytest.approx(0.25 + shift))
    assert f"holds for {tally} of 3" in found.note


@pytest.mark.slow
def test_recording_writes_the_shipped_tables_and_trains_a_seed_once(monkeypatch, tmp_path):
    monkeypatch.setattr(record, "RUNS", dict.fromkeys(["lin+sftm", "bos+sftm"], (1, 2)))
    monkeypatch.setattr(record, "midway", lambda letters: 1.0)  # Two steps learn nothing.
    record.record(tmp_path / "runs", tmp_path)
    monkeypatch.setattr(record, "trace", None)
    record.record(tmp_path / "runs", tmp_path)
    assert list(pd.read_csv(tmp_path / "seeds.csv")) == list(recorded.read("seeds"))
    assert list(pd.read_csv(tmp_path / "letters.csv")) == ["mixer", "letter", "1", "2"]


@pytest.mark.slow
def test_reproduce(cli, json_of):
    report = json_of("reproduce histogram")
    verdicts = {claim["id"]: claim["verdict"] for claim in report["claims"]}
    assert set(verdicts) == set(CLAIMS)
    assert "not-applicable" not in verdicts.values()
    for name in ("labels", "orthogonal", "softmax-coded"):
        assert verdicts[name] == "holds"
    assert verdicts["dot-boundaries"] == "fails"  # its ratio is not the paper's 3
    assert {m: len(b) for m, b in report["boundaries"].items()} == {"lin+sftm": 8, "dot+sftm": 8}
    for mixer, shown in report["boundaries"].items():  # The bundled model is a recorded seed.
        seeds = report["boundaries_by_seed"][mixer]
        assert len(seeds) == 5
        assert shown == pytest.approx(seeds[models.about(TRAINED[mixer])["seed"]], abs=1e-4)
    assert "+sftm mixer" in cli("reproduce", "histogram", "--model", "unique-count").err
