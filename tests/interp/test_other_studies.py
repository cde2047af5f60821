import inspect
from pathlib import Path

import pandas as pd
import pytest
import torch

import models
from circuits import CircuitsError
from circuits.claims import Claim, equals
from interp import scaling, studies, sweep
from interp.studies.positional import claims, runs, training
from interp.studies.study import Study, StudyResult


@pytest.mark.slow
def test_counting_logic(json_of):
    found = json_of("reproduce counting-logic")["claims"]
    assert "not-applicable" not in {claim["verdict"] for claim in found}
    ours = {claim["id"] for claim in found if claim["reference"]}
    assert ours == {"bounded-2048", "bounded-64", "normalised", "default-epsilon"}
    held = {claim["id"] for claim in found if claim["verdict"] == "holds"}
    assert held >= {"depths", "compiles", "generation", "reverse", "bounded-2048", "normalised"}
    assert "post-norm" in held


def test_references_are_shown_apart_and_not_counted():
    theirs = Claim("theirs", "", equals(1), "a paper").check(1)
    ours = Claim("ours", "", equals(1), "our notes", reference=True).check(2)
    report = studies.report(Study("", {}, [], lambda: StudyResult([theirs, ours])))
    assert [(c["id"], c["reference"]) for c in report["claims"]] == [
        ("theirs", False),
        ("ours", True),
    ]
    (summary,) = report["findings"]
    assert "Of 1 claims, 1 hold and 0 fail. Apart from those, 0 of our own 1 " in summary
    verdicts, references = (str(section) for section in report["sections"][:2])
    assert "our" not in verdicts.replace("Source", "")
    assert "'ours'" in references and "'fails'" in references and "theirs" not in references


@pytest.mark.slow
def test_positional_attention_has_its_gap(json_of):
    report = json_of("reproduce positional-attention")
    for task in ("sum", "sort"):
        positional, standard = (report["mse"][task][v] for v in ("positional", "standard"))
        assert max(positional["1"], standard["1"]) <= 3e-3
        assert standard["3"] >= 30 * positional["3"]
        assert set(report["gap_closed"][task]) == {"2", "3", "5", "10"}
        for variant in ("positional", "standard"):
            its = [
                run for run in report["runs"] if (run["task"], run["variant"]) == (task, variant)
            ]
            assert sorted(run["seed"] for run in its) == [0, 1, 2]
    assert "not-applicable" not in {claim["verdict"] for claim in report["claims"]}
    assert all("training seeds" in claim["method"] for claim in report["claims"])


def test_a_claim_is_judged_on_the_median_seed_and_needs_both_models():
    errors = {"positional": (1, 2, 90), "standard": (100, 700, 800)}
    rows = pd.DataFrame(
        {"task": "sum", "variant": variant, "seed": seed, **{f"mse.{c}": mse for c in range(1, 11)}}
        for variant, its in errors.items()
        for seed, mse in enumerate(its)
    )
    found = {verdict.claim.id: verdict for verdict in claims.verdicts(rows)}
    assert (found["sum-gap"].measured, found["sum-gap"].verdict) == (350, "holds")
    assert "positional 1 to 90" in found["sum-gap"].note
    assert found["sort-gap"].verdict == found["variants"].verdict == "not-applicable"


@pytest.mark.parametrize("name", ["lists", "prices", "seeds"])
def test_the_recorded_tables_are_those_of_the_shipped_sweeps(name):
    cells = sweep.read(Path(__file__).parents[2] / f"sweeps/positional-{name}.toml")
    recorded = pd.read_csv(runs.FOLDER / f"{name}.csv", dtype={"key": str})
    assert list(recorded["key"]) == [cell.key for cell in cells]
    assert recorded["error"].isna().all()


@pytest.mark.parametrize("layer", [0, 2])
def test_held_gates_equal_a_hook_on_the_mlp(layer):
    model, task = models.load("sum-standard")
    found = scaling.held(model, task, (1, 4), n=50)
    assert found.frame["1"].to_numpy() == pytest.approx(found["nothing", "1"], rel=1e-3)

    data, mlp, gates = task.sample(50, scale=4), model.blocks[layer].mlp, []

    def gated(module, inputs, output):
        before = inputs[0] @ mlp.W_in + mlp.b_in
        gates.append(before > 0)
        return (before * gates[0]) @ mlp.W_out + mlp.b_out

    with torch.no_grad(), mlp.register_forward_hook(gated):
        model(data.tokens / 4)
        wrong = model(data.tokens)[..., 0] - data.answers
    expected = float(wrong.square().nanmean())
    assert found[f"L{layer} gates", "4"] == pytest.approx(expected, rel=1e-3)


def test_only_attention_that_sees_values_drifts():
    fixed, free = (
        scaling.cause(*models.load(f"sum-{v}"), (1, 5), n=200) for v in ("positional", "standard")
    )
    assert not fixed.drift.frame.values.any()
    assert fixed.mse["forced", "5"] == fixed.mse["free", "5"]
    assert free.drift.frame["1"].max() == 0 < 0.05 < free.drift.frame["5"].max()
    assert free.mse["forced", "1"] == free.mse["free", "1"]
    assert free.mse["forced", "5"] != free.mse["free", "5"]
    assert free.closed(5, reference=0.0) == pytest.approx(
        1 - free.mse["forced", "5"] / free.mse["free", "5"]
    )
    assert all(pd.isna(free.closed(5, k * free.mse["free", "5"])) for k in (1, 2))  # No gap.


def test_scaling_names_a_slip():
    model, task = models.load("sum-standard")
    for function, arguments, message in (
        (scaling.errors, (model, task), "Give each model a name"),
        (scaling.errors, ({"m": model}, models.Histogram()), "Only a task of real numbers"),
        (scaling.errors, ({"m": model}, task, 3), "list of scales"),
        (scaling.held, (model, task, ()), "list of scales"),
        (scaling.cause, (model, task, ()), "list of scales"),
    ):
        with pytest.raises(CircuitsError, match=message):
            inspect.unwrap(function)(*arguments)  # As users call it, with no check of types.


@pytest.mark.slow
def test_retraining_estimates_first_and_keeps_its_models(cli, monkeypatch):
    monkeypatch.setitem(training.PRESETS, "quick", {"steps": 3})
    arguments = "reproduce", "positional-attention", "--train", "--only", "min-positional", "--json"
    first, again = cli(*arguments), cli(*arguments)
    assert first.err.startswith("Training 1 models will take about")
    assert again.err.startswith("Training 0 models")
    assert list(first.json["mse"]) == ["min"] and first.json["mse"] == again.json["mse"]
    assert "Unknown preset" in cli(*arguments, "--preset", "long").err


@pytest.mark.slow
def test_explain_on_real_numbers(cli):
    assert (
        cli("explain", "sort-standard", "--samples", 500, "--minutes", 0, "--json").json["mse"]["3"]
        > 0.1
    )
