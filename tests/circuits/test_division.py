"""How heads divide a variable, on a copier whose heads were given their symbols by hand."""

import re

import pytest
import torch

from circuits.program import check
from circuits.program.division import _in_words, division
from circuits.program.hypothesis import Hypothesis
from circuits.program.sample import Sample
from tests import copier

MIDDLE = torch.isin(torch.arange(copier.WIDTH), torch.arange(4, 8)).float()


def planted(layer, *weights):
    """Both heads of the layer attend alike, and each copies each token with its own weight."""
    model = copier.model()
    attention = model.blocks[layer].attn
    for matrix in (attention.W_Q, attention.W_K, attention.W_V, attention.W_O):
        matrix.data[1] = matrix.data[0]
    attention.W_V.data *= torch.stack(weights)[:, None]
    model.blocks[1].attn.W_Q.data *= 0.3  # So that an average symbol is no match for the true one.
    sites = {("previous_at", "after_at")[layer]: [f"L{layer}H0", f"L{layer}H1"]}
    return copier.program(**sites), model, copier.inputs(400)


def notes(layer, *weights):
    program, model, data = planted(layer, *weights)
    hypothesis = Hypothesis(program, *Sample.of(model, data).split(0.4, 0))
    assert hypothesis.sample.agreement(program.evaluate(hypothesis.sample.values)) == 1
    return division(hypothesis, hypothesis.lines[layer])


@pytest.mark.slow
def test_the_evidence_has_the_note():
    notes = check(*planted(1, MIDDLE, 1 - MIDDLE)).notes
    assert notes[0].startswith("The heads of after divide its values: L1H0 serves 4 to 7 (")


@pytest.mark.parametrize("middle", [0, 1])
def test_each_head_is_given_its_own_values_under_either_label(middle):
    said = notes(1, *[MIDDLE, 1 - MIDDLE][:: -1 if middle else 1])
    for head, values in [(middle, "4 to 7"), (1 - middle, "0 to 3, 8 to 11")]:
        clause = rf"L1H{head} serves {values} \((\S+)% lost there, (\S+)%"
        on, off = re.search(clause, said).groups()
        assert float(on) > 60 and float(off) == 0  # A head's mean is right for one of its values.


@pytest.mark.slow
def test_an_earlier_layer_is_judged_one_position_at_a_time():
    said = notes(0, 1 - MIDDLE, MIDDLE)
    assert "The heads of previous divide" in said and "single positions" in said
    assert "L0H0 serves 0 to 3, 8 to 11 (" in said and "L0H1 serves 4 to 7 (" in said


@pytest.mark.parametrize("second", [1, 0, -0.5])
def test_nothing_is_said_of_a_head_that_repeats_or_idles_or_damps_another(second):
    assert notes(1, torch.ones(copier.WIDTH), torch.full([copier.WIDTH], second)) is None


def test_only_ordered_values_become_ranges():
    assert _in_words({-1, 0, 1, 5}, []) == "-1 to 1, 5"
    assert _in_words({*"abce"}, [*"abcde"]) == "'a' to 'c', 'e'"
    assert _in_words({"cat", "ox", "dog"}, ["cat", "ox", "dog", "ant"]) == "'cat', 'dog', 'ox'"
