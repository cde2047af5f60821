"""Each shape of task, against its plain reference, through every use of a task."""

import itertools

import numpy as np
import pytest
import torch

import models
from circuits import CircuitsError, targets, verify
from models.training.defaults import default_architecture
from tests.models import shapes

SHAPES = [
    shapes.Missing,
    shapes.LargestPair,
    shapes.Last,
    shapes.DropA,
    shapes.Commonest,
    shapes.Listed,
    shapes.Unread,
    shapes.Present,
]


@pytest.fixture(params=SHAPES, ids=lambda kind: kind.__name__)
def task(request):
    return request.param()


def valid_words(task):
    words = (w for n in range(1, 6) for w in itertools.product(task.vocab.symbols, repeat=n))
    return {word: found for word in map("".join, words) if (found := task.expected(word))}


def named(task, data, row):
    """A row's tokens and its answers, which in all these tasks are at its last positions."""
    end = int(data.last[row]) + 1
    tokens = [task.vocab.tokens[i] for i in data.tokens[row, :end]]
    if data.tokens.shape == data.answered.shape:
        assert data.answered[row, end - 1] and not data.answered[row, end:].any()
    answers = task.decode(data.truth[row])
    return tokens, answers if isinstance(answers, list) else [answers]


def said(task, logits):
    names = np.array(task.vocab.outputs)
    if task.set_target is targets.POSITIVE_SET:
        return names[(logits[-1] > 0).numpy()].tolist()
    if task.set_target is targets.LIKELY_SET:
        return [names[(p >= p.max() / 2).numpy()].tolist() for p in logits.softmax(-1)]
    return names[logits.argmax(-1).numpy()].tolist()


def wrong_words(model, task):
    """By the model's own forward pass, one unpadded input at a time."""
    wrong = set()
    for word, (tokens, answers) in valid_words(task).items():
        logits = model(torch.tensor([task.vocab.ids(tokens)]))[0, -len(answers) :]
        if said(task, logits) != answers:
            wrong.add(word)
    return wrong


def test_parsing_gives_the_reference(task):
    expected = valid_words(task)
    together = task.parse(*expected)
    for row, (word, reference) in enumerate(expected.items()):
        assert named(task, task.parse(word), 0) == reference
        assert [task.vocab.tokens[i] for i in together.tokens[row]][: len(reference[0])] == (
            reference[0]
        )
        assert task.decode(together.truth[row]) == task.decode(task.parse(word).truth[0])


def test_samples_are_valid_and_are_labelled_again(task):
    data, references = task.sample(300, seed=1), list(valid_words(task).values())
    assert all(named(task, data, row) in references for row in range(len(data)))
    assert data.tokens.shape[1] == task.n_positions
    again = task.label(data.tokens)
    assert again.tokens.equal(data.tokens) and again.truth.equal(data.truth)
    assert again.last.equal(data.last)


@pytest.mark.slow
def test_verification_covers_just_the_valid_inputs(task):
    model = default_architecture(task).create(seed=1)
    wrong, valid = wrong_words(model, task), valid_words(task)
    found, searched = verify.exhaustive(model, task), verify.search(model, task, n=500)
    assert (found.inputs, found.wrong, searched.inputs) == (len(valid), len(wrong), len(valid))
    for each in (found, searched):
        assert each.counterexamples and "Warning" not in each.summary
        assert {example["input"] for example in each.counterexamples} <= wrong
    first = task.vocab.symbols[0]
    some = verify.exhaustive(model, task, containing=first)
    assert (some.inputs, some.wrong) == tuple(sum(first in w for w in ws) for ws in (valid, wrong))


@pytest.mark.slow
def test_from_the_command_line(task, cli):
    source = f"{shapes.__file__}:{type(task).__name__}"
    options = "--steps", 400 if task.set_target else 150, "--batch-size", 32, "--attempts", 1
    assert cli("train", source, "--out", "m", *options).code == 0
    model, loaded = models.load("m", task=task)
    valid, wrong = valid_words(loaded), wrong_words(model, loaded)
    assert len(wrong) < len(valid)

    words = list(valid)[-3:]
    rows = cli("predict", "m", *words, "--task", source, "--json").json["predictions"]
    for word, row in zip(words, rows, strict=True):
        assert row["answer"] in (valid[word][1], valid[word][1][0])
        assert row["correct"] == (word not in wrong)
    found = cli("verify", "m", "--task", source, "--json").json
    assert (found["inputs"], found["wrong"]) == (len(valid), len(wrong))
    found = cli("verify", "m", "--task", source, "--search", "--json").json
    assert {example["input"] for example in found["counterexamples"]} <= wrong
    report = cli("explain", "m", "--task", source, "--samples", 500, "--minutes", 0, "--json")
    assert report.code == 0, report.err
    weighed = [name for name in report.json["importance"] if not name.endswith(".mlp")]
    assert weighed and list(report.json["rules"]) == weighed


@pytest.mark.slow
@pytest.mark.parametrize("task", [shapes.Commonest(), shapes.DropA()], ids=["ties", "replies"])
def test_repair_trains_on_valid_inputs(task):
    model = default_architecture(task).create()
    done = models.repair(model, task, rounds=1, recipe=models.Recipe(100, 32, warmup=10))
    assert done.verification.inputs == len(valid_words(task))
    assert len(wrong_words(done.model, task)) == done.wrong[1] < done.wrong[0]


def test_separators_may_be_typed_where_they_belong():
    task = shapes.Missing()
    assert task.parse("abc SEP ca").tokens.equal(task.parse("abcca").tokens)
    assert task.is_one_input(["a", "b", "c", "SEP", "c", "a"])
    for text, cause in [
        ("ab SEP cca", "SEP is not a symbol"),
        ("abcc", "takes exactly 5"),
        ("abcdd", "does not admit"),
    ]:
        with pytest.raises(CircuitsError, match=cause):
            task.parse(text)


def test_labelling_adds_a_missing_reply_and_refuses_a_wrong_one():
    task = shapes.LargestPair()
    whole = task.parse("12 20").tokens
    assert task.label(whole[:, :-2]).tokens.equal(whole)
    whole[0, -1] = 1
    with pytest.raises(CircuitsError, match="has the form BOS <4 symbols, SEP after every 2> ANS"):
        task.label(whole)
