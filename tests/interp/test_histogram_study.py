from dataclasses import replace

import pytest
import torch

import models
from interp.histogram import diagnose, entanglement, noise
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


@pytest.mark.slow
def test_explain_reports_the_diagnosis_and_the_simplex(cli):
    report = cli("explain", "histogram-dot-sftm", "--samples", 500, "--json").json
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
    assert cli("explain", "m", "--samples", 500, "--json").json["partition"] == {}
    assert cli("predict", "m", "abab", "--json").json["predictions"][0]["answer"] == ["#2"] * 4


@pytest.mark.slow
def test_reproduce(cli):
    report = cli("reproduce", "histogram", "--json").json
    verdicts = {claim["id"]: claim["verdict"] for claim in report["claims"]}
    for name in ("labels", "orthogonal", "softmax-coded", "lin-boundaries", "dot-midpoints"):
        assert verdicts[name] == "holds"
    assert verdicts["dot-boundaries"] == "fails"  # its ratio is not the paper's 3
    assert {m: len(b) for m, b in report["boundaries"].items()} == {"lin+sftm": 8, "dot+sftm": 8}
    assert "+sftm mixer" in cli("reproduce", "histogram", "--model", "unique-count").err
