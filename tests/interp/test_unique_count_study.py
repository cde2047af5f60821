import pytest
import torch
from pytest import approx

import models
from circuits import CircuitsError
from interp.studies import reproduce
from interp.studies.unique_count.claims import CLAIMS
from models.built.mechanisms import four_mechanisms


def outcome(claims):
    assert [claim["id"] for claim in claims] == list(CLAIMS)
    failed = {claim["id"] for claim in claims if claim["verdict"] != "holds"}
    return {claim["id"]: claim["measured"] for claim in claims}, failed


@pytest.mark.slow
def test_the_released_model(released_source):
    measured, failed = outcome(reproduce("unique-count", released_source)["claims"])
    assert failed == {"f-self", "bos-score", "bos-share"}
    assert measured["force-last"] >= 0.999 and measured["force-first"] <= 0.005
    assert measured["ablate-present"] == approx([0, 0, 0.002, 0.0001], abs=0.002)
    assert measured["ablate-absent"] == approx([1, 1, 0.9975, 1], abs=0.002)
    drops = [
        drop * size
        for drop, size in zip(measured["ablate-drop"][2:], [1, 2, 3, 4] * 2, strict=True)
    ]
    assert drops == approx([0.98, 1.92, 2.85, 3.82, 1.0, 1.98, 2.89, 3.73], abs=0.03)
    assert measured["b-isolated"] == approx([0.987, 0.0], abs=0.005)
    assert measured["b-detected"] == approx([1, 1], abs=0.001)
    assert measured["f-detected"] == approx([1, 0.978], abs=0.01)
    assert (measured["b-shift"], measured["f-shift"], measured["f-hidden"]) == approx(
        (1, 1, 0), abs=0.001
    )
    assert measured["f-self"] == approx(0.58, abs=0.005)
    assert min(measured["anchors"]) >= 0.996 and measured["secondary"] == approx(0.9988, abs=0.001)
    assert measured["query-cancel"] == approx([-0.96] * 4, abs=0.015)
    assert measured["bos-score"] == approx([12.3, 12.4, 10.5, 8.0, 5.3], abs=0.2)
    assert measured["bos-share"] == approx([0.28, 0.68, 0.59, 0.35, 0.16], abs=0.01)


@pytest.mark.slow
def test_without_the_hub_it_says_so_and_runs_on_the_construction(cli, monkeypatch):
    def unreachable(repository):
        raise CircuitsError(f"{repository} is unreachable.")

    monkeypatch.setattr("models.hub.download", unreachable)
    done = cli("reproduce", "unique-count", "--json", "--strict")
    assert done.code == 1 and "andyrdt/05_2026_puzzle_1 is unreachable" in done.err
    assert (
        "could not be had" in done.json["findings"][0]
        and "construction" in done.json["findings"][1]
    )
    measured, failed = outcome(done.json["claims"])
    assert failed == {"f-self", "force-first", "bos-score"}
    assert measured["force-last"] == measured["secondary"] == measured["accuracy"] == 1
    assert measured["anchor-shift"] == approx([0, 1, 2, 3, 4], abs=0.01)
    # The first plain symbol has seen only itself, so it is right if no other anchor follows.
    words = [
        text.replace("b", "").replace("f", "")
        for text in models.UniqueCount().sample(20_000).texts()
    ]
    lucky = [set(word) & set("adgh") <= set(word[:1]) for word in words]
    assert measured["force-first"] == approx(sum(lucky) / 20_000, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("trained", [True, False])
def test_claims_about_particular_heads_do_not_apply_to_other_models(cli, trained):
    models.save(models.Transformer(22, 12).create(), models.UniqueCount(), "blank")
    done = cli(
        "reproduce", "unique-count", "--model", "unique-count" if trained else "blank", "--json"
    )
    verdicts = {claim["id"]: claim["verdict"] for claim in done.json["claims"]}
    assert (done.code, verdicts["partition"], verdicts["anchors"]) == (0, "fails", "not-applicable")
    assert verdicts["ablate-present"] == ("holds" if trained else "not-applicable")


def test_the_bundled_construction_is_what_its_code_builds():
    bundled, built = models.load("unique-count-built")[0], four_mechanisms()[0]
    assert all(map(torch.allclose, bundled.parameters(), built.parameters()))
    assert models.count_parameters(bundled) == 9600
