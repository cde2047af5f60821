"""Heads that share their attention among a few keys, in shares that depend on the tokens."""

import numpy as np
import pytest
import torch

import models
from circuits import Data, Vocab, force, rules, run
from interp.explain import diagram, explain
from models import Transformer

VOCAB = Vocab.of([*range(8), *"wxyz"], special=("BOS", "SEP"))
BOS, SEP = 12, 13


def planted(keys, rest=-20.0):
    """One head, which copies the token that it attends to most: the largest among `keys(prefix)`.

    Where that is None, it attends evenly.
    """
    model = Transformer(14, 20, 1, 1, 28, 14).build()
    model.embed.W_E.data[:, :14] = model.unembed.W_U.data[14:] = torch.eye(14)
    attention, batch = model.blocks[0].attn, {}
    attention.W_V.data[0, :14] = attention.W_O.data[0, :, 14:] = torch.eye(14)

    def scores(x, hook):
        new = np.full(x.shape, rest, np.float32)
        for row, query in np.ndindex(len(x), x.shape[-1]):
            prefix = batch["tokens"][row][: query + 1]
            for j in set(keys(prefix) or ()) & set(range(query + 1)):
                new[row, 0, query, j] = 0.6 * prefix[j]
        return x + torch.from_numpy(new)

    model.hook_embed.add_perma_hook(lambda x, hook: batch.update(tokens=x.argmax(-1).tolist()))
    attention.hook_attn_scores.add_perma_hook(scores)
    return model


def inputs(model, lengths=(6,), symbols=8, reply=2, n=120):
    """`BOS word SEP reply`, with the model's own answers from SEP on."""
    rng = np.random.default_rng(0)
    words = [rng.integers(symbols, size=rng.choice(lengths) + reply).tolist() for _ in range(n)]
    tokens = [[BOS, *word[:-reply], SEP, *word[-reply:]] for word in words]
    marks = [[None] * (len(word) - reply + 1) + [0] * (reply + 1) for word in words]
    data = Data(tokens, marks, VOCAB)
    answers = run(model, data).predicted.where(data.answered, -100)
    return Data(data.tokens, answers, VOCAB, mask=data.mask)


def from_sep(keys):
    return lambda prefix: keys(len(prefix) - 1, prefix) if SEP in prefix else None


def stated(model, data):
    findings = rules.discover(model, data)["L0H0"]
    return [(str(finding.queries), finding.action) for finding in findings if finding.accepted]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (lambda i, _: [2, 5], "positions 2 and 5"),
        (lambda i, _: [i - 6, i - 3], "positions i - 6 and i - 3, for a query at i"),
        (lambda i, _: [10 - i, 13 - i], "positions 10 - i and 13 - i, for a query at i"),
        (lambda i, _: [1, i - 3], "positions 1 and i - 3, for a query at i"),
    ],
)
def test_one_rule_with_an_index_covers_every_position(keys, words):
    model = planted(from_sep(keys))
    assert stated(model, inputs(model)) == [("position 7, 8, 9", f"attends within {words}")]


def test_a_position_that_does_something_else_is_not_covered():
    model = planted(
        from_sep(lambda i, _: range(1, 7) if i == 9 else [i - 8, i - 5] if i > 9 else [1, 4])
    )
    found = dict(stated(model, inputs(model, reply=4)))
    assert found["position 10, 11"] == "attends within positions i - 8 and i - 5, for a query at i"
    assert found["position 7, 8"] == "attends within positions 1 and 4"


def test_an_index_counts_from_a_separator_that_moves():
    model = planted(from_sep(lambda i, p: [2 * p.index(SEP) - i - 1, 2 * p.index(SEP) - i - 3]))
    data = inputs(model, lengths=(5, 7, 10))
    (finding,) = [finding for finding in rules.discover(model, data)["L0H0"] if finding.accepted]
    assert finding.confines and finding.fit > 0.999 and finding.kept == 1
    assert finding.queries.mask(data).equal(data.answered)
    assert force.Rule.from_json(finding.to_json()["trees"]["rule"]) == finding.rule
    assert "positions 2 * position(SEP) - i - 3 and 2 * position(SEP) - i - 1" in finding.action


def test_the_keys_may_be_a_kind_of_token():
    def letters(prefix):
        found = [j for j, token in enumerate(prefix) if 8 <= token < BOS]
        return found[:1] + found[-1:]

    model = planted(letters)
    found = stated(model, inputs(model, lengths=(9, 12), symbols=12))
    assert [action for _, action in found] == ["attends within w or x or y or z"]


def test_nearly_all_the_keys_are_no_rule():
    model = planted(lambda prefix: range(1, len(prefix)))
    findings = rules.discover(model, inputs(model, lengths=(9, 12)))["L0H0"]
    assert not any(finding.confines for finding in findings)


def test_a_confinement_is_refuted_where_the_other_keys_matter():
    model = planted(from_sep(lambda i, _: [2, 5]), rest=-5.0)
    # It reads only the little attention that SEP gets.
    model.unembed.W_U.data[14 + SEP, SEP] = 1e4
    findings = [f for f in rules.discover(model, inputs(model))["L0H0"] if f.confines]
    assert findings and not any(finding.survives for finding in findings)


def test_only_even_attention_is_called_an_average():
    """An input's symbols all write the same value, so any shares give the same output."""
    model, rng = planted(lambda prefix: None), np.random.default_rng(0)
    model.blocks[0].attn.W_V.data[0, :14] = torch.eye(14)[torch.arange(14) // 4]

    def lopsided(x, hook):
        return x + 1.2 * (torch.arange(x.shape[-1]) % 2) * (torch.arange(x.shape[-1]) % 5 > 0)

    values = rng.integers(3, size=200)
    data = Data(4 * values[:, None] + rng.integers(4, size=(200, 12)), values, VOCAB)
    even = rules.discover(model, data)["L0H0"]
    model.blocks[0].attn.hook_attn_scores.add_perma_hook(lopsided)
    uneven = rules.discover(model, data)["L0H0"]
    assert diagram._carried("L0H0", [], {"L0H0": even}, "") == "an average over the input"
    assert uneven[0].accepted and uneven[0].fit < rules.FITS and not uneven[0].even
    assert uneven[0].action.startswith("attends unevenly")
    assert diagram._carried("L0H0", [], {"L0H0": uneven}, "") == "what it attends to"


def test_a_rule_that_finds_no_key_on_the_fresh_inputs_is_not_accepted():
    model = planted(lambda prefix: [j for j, token in enumerate(prefix) if token == 11])
    fitted, test = inputs(model, symbols=12, n=120), inputs(model, symbols=8, n=60)
    assert not any(f.rule for f in rules.discover(model, fitted, test=test)["L0H0"])


@pytest.mark.slow
def test_a_report_states_the_keys_and_that_their_shares_are_not_explained():
    model = planted(from_sep(lambda i, _: [10 - i, 13 - i]))
    report = explain(model, inputs(model), n=120, minutes=0)
    assert report["mechanism"][0] == (
        "From position 7, 8, 9, L0H0 attends within positions 10 - i and 13 - i, for a query at i."
    )
    assert any("1 rule only confines" in sentence for sentence in report["findings"])
    assert "an average over the input" not in str(report.content)


@pytest.mark.slow
def test_an_adders_heads_attend_within_a_column(external):
    folder = external / "gym/add-digits"
    model, task = models.load(folder, data=folder / "inputs.jsonl")
    findings = rules.discover(model, task, 400, of=["L0H1"])["L0H1"]
    (finding,) = [finding for finding in findings if finding.accepted]
    assert str(finding.queries) == "position 8, 9, 10"
    assert finding.action == "attends within positions 11 - i and 15 - i, for a query at i"
