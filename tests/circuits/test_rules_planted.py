"""Heads whose attention is set by a hook that knows the rule only as a plain loop."""

import numpy as np
import pytest
import torch

from circuits import Data, Pairs, Vocab, force, rules, run, where
from circuits.program import POSITION, TOKEN, Keys, SearchSettings, key
from circuits.program.sample import Sample
from circuits.program.search.heads import Layer
from circuits.rules import queries
from circuits.rules.alphabet import Alphabet
from circuits.rules.habits import habits
from models import Transformer

VOCAB = Vocab.of(range(12), special=("BOS", "SEP"))
BOS, SEP = 12, 13


def inputs(n, seed):
    """`BOS x… SEP x…` of distinct numbers, answered from SEP on."""
    rng = np.random.default_rng(seed)
    words = [rng.permutation(12)[: rng.integers(3, 8)].tolist() for _ in range(n)]
    tokens = [[BOS, *word, SEP, *word] for word in words]
    return Data(tokens, [[None] * (len(w) + 1) + [*w, SEP] for w in words], VOCAB)


def planted(*layers):
    """One head for each layer, whose keys are `pick(prefix, fetched)`. `fetched` holds the token
    that the layer below really brought to each position, read back from the stream.
    """
    model = Transformer(14, 16, len(layers), 1, 28, 14).build()
    model.embed.W_E.data[:, :14] = torch.eye(14)
    model.unembed.W_U.data[14:] = torch.eye(14)
    for layer, (block, pick) in enumerate(zip(model.blocks, layers, strict=True)):
        block.attn.W_V.data[0, :14] = torch.eye(14)
        block.attn.W_O.data[0, :, 14:] = torch.eye(14) * 10**layer
        stream = {}

        def scores(x, hook, pick=pick, stream=stream):
            tokens, fetched = (half.argmax(-1).tolist() for half in stream["x"].chunk(2, -1))
            new = np.zeros(x.shape, np.float32)
            for row, query in np.ndindex(len(x), x.shape[-1]):
                new[row, 0, query, pick(tokens[row][: query + 1], fetched[row]) or [0]] = 20
            return x + torch.from_numpy(new)

        block.hook_resid_pre.add_perma_hook(lambda x, hook, stream=stream: stream.update(x=x))
        block.attn.hook_attn_scores.add_perma_hook(scores)
    return model


def own_answers(model, data):
    answers = run(model, data).predicted.where(data.answered, -100)
    return Data(data.tokens, answers, VOCAB, mask=data.mask)


def holding(prefix, token):
    return [i for i, each in enumerate(prefix) if each == token]


def previous(prefix, fetched):
    return [max(0, len(prefix) - 2)] if SEP not in prefix[:-1] else holding(prefix, SEP)


def induction(prefix, fetched):
    return [1] if prefix[-1] == SEP else holding(fetched[: len(prefix)], prefix[-1])


def test_a_copier_is_previous_token_then_induction_with_its_own_rule_at_the_separator():
    model, data = planted(previous, induction), inputs(80, 0)
    assert run(model, data).accuracy == 1
    found = rules.discover(model, data)
    assert [(str(each.queries), each.rule) for each in found["L0H0"]] == [
        ("symbols before SEP", force.PREVIOUS),
        ("SEP", force.PREVIOUS),
        ("symbols after SEP", force.to("SEP")),
    ]
    at_sep, after = found["L1H0"]
    assert at_sep.rule == force.first(where.symbol())
    assert str(after.rule).endswith("as fetched by L0H0 (induction)") and after.coverage == 1
    assert rules.together(model, inputs(30, 1), found).input_accuracy == 1


def test_a_match_is_not_credited_to_a_head_that_it_does_not_read():
    def unaided(prefix, fetched):
        return [i + 1 for i in holding(prefix[:-1], prefix[-1])]

    model = planted(previous, unaided)
    found = rules.discover(model, own_answers(model, inputs(80, 0)))
    assert found["L1H0"][-1].rule == force.AFTER_SAME_TOKEN


ORDER = [7, 2, 9, 0, 4, 11, 1, 5, 3, 10, 6, 8]
PICKS = {
    "the position 3 back": lambda p, _: [max(0, len(p) - 4)],
    "the largest number": lambda p, _: holding(p, max({*p} - {BOS, SEP}, default=BOS)),
    "the next larger number": lambda p, _: holding(
        p, min((t for t in p if p[-1] < t < BOS), default=BOS)
    ),
    "the token that it most prefers, in the order 7 > 2 > 9 > 0": lambda p, _: holding(
        p, next((t for t in ORDER if t in p), BOS)
    ),
    "the next symbol in reverse order": lambda p, _: [
        max(0, 2 * p.index(SEP) - len(p)) if SEP in p else 0
    ],
    "every position, evenly": lambda p, _: list(range(len(p))),
}


@pytest.mark.parametrize("name", PICKS)
def test_a_planted_rule_is_found(name):
    model = planted(PICKS[name])
    found = rules.discover(model, own_answers(model, inputs(300, 0)))["L0H0"]
    after = next(each for each in found if "after SEP" in str(each.queries))
    assert str(after.rule).startswith(name) and after.survives


def test_a_sentence_gives_its_coverage_and_the_unforced_accuracy():
    model = planted(lambda p, _: holding(p, 9) or [len(p) * 7 % 3 % len(p), len(p) - 1])
    data, test = inputs(200, 0), inputs(100, 1)
    finding = rules.discover(model, data, test=test)["L0H0"][0]
    share = test.holds("9").any(1).double().mean()
    assert finding.rule == force.to("9") and f"covers {share:.1%}" in repr(finding)
    assert f"(unforced {run(model, test).accuracy:.3f})" in repr(finding)


def test_a_symbol_that_separates_is_named_once():
    vocab = Vocab.of("ab|", special=("BOS",))
    data = Data([[3, 0, 1, 2, 1, 0]] * 10, vocab=vocab)
    kinds = [str(kind.queries) for kind in queries.layout(Alphabet(data))]
    assert kinds == ["symbols before |", "|", "symbols after |"]


def every_third(prefix, fetched):
    return list(range(len(prefix) - 1, -1, -3))


def test_explain_the_circuit_report_and_the_decompiler_describe_a_head_alike():
    """No named rule fits this head, so each of them needs the keys that the describer composes."""
    model = planted(every_third)
    data = own_answers(model, inputs(120, 0))
    keys = Keys(((POSITION - key(POSITION)) % 3).eq(0))

    findings = rules.discover(model, data)["L0H0"]
    assert {f.rule.expr for f in findings if f.rule} == {keys} and findings[-1].survives

    seen = habits(model, Pairs.resampled(model, data), ["L0H0"])["L0H0"]
    assert seen[0].startswith(f"from the answer: 100% to {keys}")

    sample = Sample.of(model, data)
    layer = Layer(sample, sample.alphabet, {"L0H0": sample.scored}, [TOKEN], SearchSettings())
    assert max(layer.gathered(), key=lambda found: found.support).gather.keys == keys
