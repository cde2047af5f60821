"""Rules that would be accepted by chance, on too little, or where they explain nothing."""

import numpy as np
import pytest
import torch

import models
from circuits import Data, Vocab, force, rules, run, where
from circuits.model import Adapter
from circuits.rules.idleness import idle
from circuits.rules.samples import Samples
from models import Transformer
from tests.circuits.test_rules_planted import BOS, VOCAB, holding, inputs, own_answers, planted


class Sum(models.Task):
    length, vocab = 2, Vocab.of(range(23))

    def answer(self, words):
        return words.sum(1) % 23


def answered_at_the_end(model, words):
    data = Data([[BOS, *word] for word in words], vocab=VOCAB)
    return Data(data.tokens, run(model, data).predicted, VOCAB)


def test_a_small_task_gives_disjoint_samples():
    task = Sum()
    model = Transformer(len(task.vocab.tokens), task.n_positions, n_layers=1).create()
    samples = Samples.of(Adapter(model), task, None, 2000, 0)
    for fitted, fresh in (task.two_samples(2000), (samples.fitted, samples.tested)):
        assert len({*fitted.texts(), *fresh.texts()}) == 2 * len(fresh) == 528


def test_a_fresh_input_begins_no_fitted_one():
    word = np.random.default_rng(0).integers(12, size=(8, 14)).tolist()
    data = Data([each[:length] for each in word for length in range(2, 15)], vocab=VOCAB)
    samples = Samples.of(Adapter(planted(lambda p, _: [0])), data, None, 2000, 0)
    fitted = [f"{text} " for text in samples.fitted.texts()]
    assert samples.n_fresh == len(samples.tested) == 52
    assert not any(f.startswith(f"{text} ") for text in samples.tested.texts() for f in fitted)


def test_a_few_inputs_accept_no_rule_however_often_they_are_repeated():
    model = planted(lambda p, _: [max(0, len(p) - 2)])
    data = own_answers(model, inputs(12, 0))
    for options in ({}, {"test": Data.concat([data] * 20)}):
        finding = rules.discover(model, Data.concat([data] * 20), **options)["L0H0"][-1]
        assert finding.rule == force.PREVIOUS and finding.kept == 1
        assert not finding.survives and "too few inputs" in repr(finding)


def test_a_few_inputs_are_enough_if_they_are_all_that_there_are():
    class Last(models.Task):
        length, vocab = 1, Vocab.of(range(12))

        def answer(self, words):
            return words[:, 0]

    (finding,) = rules.discover(planted(lambda p, _: [max(0, len(p) - 2)]), Last(), 200)["L0H0"]
    assert finding.rule == force.PREVIOUS and finding.accepted and finding.kept_low == 1
    assert finding.method["forced on"].startswith("12 enumerated inputs")


@pytest.mark.parametrize("common", [1, 11])
def test_a_rule_that_loses_a_rare_answer_says_so(common):
    """The head answers with the first symbol, unless the input holds 11, as 1.5% of them do."""
    model = planted(lambda p, _: holding(p, 11) or [min(1, len(p) - 1)])
    words = np.random.default_rng(0).integers(11, size=(900, 6))
    words[:, 0] %= common
    words[:9, 3] = 11
    data = answered_at_the_end(model, words.tolist())
    finding = rules.discover(model, data[600:], test=data[:600])["L0H0"][-1]
    assert finding.kept > 0.98 and finding.kept_low > 0.9 and finding.lost == {"11": 0}
    assert "loses the answer “11” (0% kept)" in repr(finding)
    assert finding.accepted == (common > 1)  # Of two answers, a rule that loses one says nothing.


def test_a_rule_is_idle_where_no_answer_depends_on_it():
    model = planted(lambda p, _: [max(0, len(p) - 2)], lambda p, _: [])
    model.blocks[1].attn.W_O.data.zero_()
    found = rules.discover(model, own_answers(model, inputs(100, 0)))
    before, _, after = found["L0H0"]
    assert before.survives and before.idle and not before.accepted and "idle" in repr(before)
    assert after.accepted and not any(finding.accepted for finding in found["L1H0"])
    assert not before.to_json()["accepted"]


@pytest.mark.parametrize("voters", [3, 5])
def test_heads_that_back_each_other_up_are_not_idle(voters):
    """Each voter writes the token under it, and the majority wins. The last head writes nothing."""
    model = Transformer(14, 16, 1, voters + 1, 28, 14).build()
    model.embed.W_E.data[:, :14] = model.unembed.W_U.data[14:] = torch.eye(14)
    attention = model.blocks[0].attn
    attention.W_V.data[:voters, :14] = attention.W_O.data[:voters, :, 14:] = torch.eye(14)
    attention.hook_attn_scores.add_perma_hook(lambda x, hook: x + 20 * torch.eye(x.shape[-1]))
    data = answered_at_the_end(model, np.random.default_rng(0).integers(12, size=(60, 3)).tolist())
    findings = [
        rules.Finding(f"L0H{head}", where.ANSWER, force.SELF, accuracy=1.0, baseline=1.0)
        for head in range(voters + 1)
    ]
    assert idle(model, data, findings) == [voters]


@pytest.mark.parametrize("favourite", [2, 11])
def test_an_order_needs_more_than_its_first_token(favourite):
    """Without its favourite the head goes by position, where some tokens are commoner."""
    model = planted(lambda p, _: holding(p, favourite) or [len(p) - 1])
    rng = np.random.default_rng(0)
    words = rng.choice([0, 4, 5], size=(2000, 3), p=[0.55, 0.27, 0.18])
    words[rng.random(2000) < 0.75, 1] = favourite
    data = answered_at_the_end(model, words.tolist())
    finding = rules.discover(model, data[:1900], test=data[1900:])["L0H0"][-1]
    assert finding.rule == force.to(str(favourite)) and finding.coverage < 0.95
