"""The stages on the circuit, the MLPs and the embeddings."""

from pathlib import Path

import pytest

import models
from circuits.model.sites import name_parts
from interp.explain import circuit, embeddings, mlps
from interp.explain.stage import Experiment
from tests.fourier import TASK, planted

EXAMPLE = Path(__file__).parents[2] / "examples" / "modular_addition.py"


def stages(model, task, n=300):
    case = Experiment(model, task, n, 0)
    return [stage.run(case) for stage in (circuit.CIRCUIT, mlps.MLPS, embeddings.EMBEDDING)]


def zoo(external, name):
    folder = external / "zoo" / name
    return stages(*models.load(folder, data=folder / "inputs.jsonl"))


def test_the_planted_circuit_mlp_and_frequencies_are_stated():
    paths, mlp, embedding = stages(planted(), TASK)
    assert paths.flows == [("embed", "L0H0.v"), ("L0H0", "L0.mlp"), ("L0.mlp", "logits")]
    assert not any(flow.label for flow in paths.flows)
    assert paths.results["importance"]["L0H1"] == 0
    assert mlp.mechanism[0].startswith("L0.mlp reads L0H0 and writes the answer: resampling it")
    assert "waves of frequencies 3 and 7" in embedding.mechanism[0]


@pytest.mark.parametrize(("lead", "role"), [(0.33, "part of the answer"), (0.8, "the answer")])
def test_an_mlp_with_a_minor_share_is_not_said_to_write_the_answer(lead, role):
    its = {"importance": 0.2, "by": "resampling", "reads": [], "feeds": [], "lead": lead}
    assert mlps._sentence({"L0.mlp": its}, writes=True).startswith(f"L0.mlp writes {role}:")


def test_an_untrained_model_gets_no_mechanism():
    model = models.Transformer(25, 4, 1, d_vocab_out=23, d_mlp=16).create()
    assert [part.mechanism for part in stages(model, TASK)] == [[], [], []]


def test_only_neighbouring_heads_are_named_as_a_range():
    names = ["logits", "L1H4", "L0.mlp", "L0H3", "L0H1", "L0H2", "L1H6", "L1H7", "embed"]
    expected = "the embedding, L0H1 to L0H3, L0.mlp, L1H4, L1H6, L1H7 and the logits"
    assert name_parts(names) == expected


@pytest.mark.slow
def test_answers_that_depend_on_the_position_alone_have_writers(external):
    paths = zoo(external, "even-length")[0]
    assert "position alone" in paths.mechanism[0]
    assert {flow: flow.label for flow in paths.flows}["L0.mlp", "logits"] == "position"


@pytest.mark.slow
def test_a_sorter_has_an_mlp_and_no_frequencies(external):
    _, mlp, embedding = zoo(external, "sort")
    assert mlp.mechanism[0].startswith("L0.mlp reads L0H0 and writes the answer")
    assert embedding.results["embedding"]["spectrum"] and not embedding.mechanism


@pytest.mark.slow
def test_trained_modular_addition_has_an_mlp_and_frequencies(cli):
    # Stored weights: which waves a training run ends with depends on the processor's rounding.
    trained = Path(__file__).parents[1] / "samples" / "modular-addition"
    report = cli("explain", trained, "--task", EXAMPLE, "--minutes", 0, "--json").json
    opening, waves = " ".join(report["findings"]), report["embedding"]["waves"]
    assert "L0.mlp reads" in opening and "waves of frequencies" in opening
    assert 2 <= len(waves["frequencies"]) <= 5 and waves["without"] < 0.2
