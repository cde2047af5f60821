"""The three reports on a post-norm model whose mechanism is known: induction, built by hand."""

import pytest
import torch

from circuits import Pairs
from interp.circuit import Settings, circuit
from interp.decompile import decompile
from interp.explain import explain
from models import PostNorm
from tests import copier

pytestmark = pytest.mark.slow
# Inputs of one length are copied from the same positions, so a pair differs only in the values.
COPYING = [{"from": "L1H0", "to": "logits"}, {"from": "embed", "to": "L1H0.v"}]


@pytest.fixture(scope="module")
def model():
    plain, width = copier.model(), copier.WIDTH
    made = PostNorm(width, width, 2, 2, 4 * width, width, d_mlp=None, positions=True).build()
    weights = {name.removeprefix("embed."): w for name, w in plain.named_parameters()}
    weights["W_U"] = 3 * weights["unembed.W_U"]
    made.load_state_dict({name: weights.get(name, w) for name, w in made.state_dict().items()})
    for block in made.blocks:
        torch.nn.init.constant_(block.ln1.weight, 0.25)
    return made


def test_explain_finds_its_paths_and_its_edges(model):
    report = explain(model, copier.inputs(200), minutes=0)
    paths = {(path["from"], path["to"], path["through"]) for path in report["circuit"]}
    assert {("L0H0", "L1H0", "K"), ("embed", "L1H0", "Q"), ("L1H0", "logits", "logits")} <= paths
    assert not {"L0H1", "L1H1"} & {name for path in paths for name in path}
    assert sorted(report["edges"], key=str) == COPYING
    assert "induction" in " ".join(report["mechanism"])


def test_a_learned_mask_finds_its_circuit(model):
    pairs = Pairs.resampled(model, copier.inputs(80))
    report = circuit(model, pairs, Settings(edges=2, method="mask", steps=10))
    assert sorted(report["edges"], key=str) == COPYING and report["faithfulness"] > 0.99


def test_it_decompiles(model):
    report = decompile(model, copier.inputs(300))
    assert (report["verdict"], report["match"]) == ("faithful", 1)
