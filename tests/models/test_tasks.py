import dataclasses
import hashlib
import json

import pytest
import torch

import models
from circuits import CircuitsError, Data, Vocab, verify
from models import Layout, Reply, Symbols
from models.checkpoint import describe
from models.formulas.task import Language
from models.tasks import find_task
from models.training import setup
from models.training.defaults import default_architecture
from tests.models.shapes import Commonest

# Of the first release: its samples, and its default settings as checkpoints and sweeps store them.
RELEASED = [
    (models.UniqueCount(), "459b625c6093", "5fc3653fa4e5"),
    (models.Histogram(), "f62eaefb707a", "2aba973b3daa"),
    (models.Histogram(6, 4, bos=True), "1f624a80398d", "3ffefbf5638e"),
    (models.MaxOfList(), "949a3710b07c", "b2fd3b5b755f"),
    (Language("#a > #b", ("a", "b"), 20), "d9e8002bfc00", "691ab3c5da44"),
    (find_task("subarray"), "ce3cf9c4755d", "09725756844b"),
    (find_task("sort"), "c2e9b01b5d07", "dc253d3059b1"),
    (find_task("price-multitask"), "5754042707af", "263fa7df1739"),
]


@pytest.mark.parametrize(("task", "samples", "settings"), RELEASED)
def test_seeded_samples_and_defaults_are_the_released_ones(task, samples, settings):
    n = 70_000 if task.kind == "unique-count" else 200
    drawn = [task.sample(n, 3, distribution) for distribution in task.distributions]
    if task.sizes[1] > 1:
        drawn.append(task.sample(50, 4, task.training_distribution, task.vocab.symbols[1:4]))
    content = b"".join(
        data.tokens.numpy().tobytes() + data.answers.numpy().tobytes() + data.describe().encode()
        for data in drawn
    )
    assert hashlib.sha256(content).hexdigest()[:12] == samples
    chosen, architecture, recipe = setup(task, {}, {}, {})
    stored = json.dumps([describe(chosen), describe(architecture), dataclasses.asdict(recipe)])
    assert hashlib.sha256(stored.encode()).hexdigest()[:12] == settings


class First(models.Task):
    length = 4
    vocab = Vocab.of("abc", special=("BOS", "SEP", "ANS"))

    def answer(self, words):
        return words[:, 0]


def changed(**members):
    return type("Changed", (First,), members)()


def untrained(task):
    return default_architecture(task).create()


class OwnFrame(First):
    """A separator in the middle, without a layout."""

    n_positions = 7

    def frame(self, words):
        plain = super().frame(words)
        return torch.cat([plain[:, :3], torch.full_like(plain[:, :1], 4), plain[:, 3:]], 1)

    def label(self, tokens):
        return Data(tokens, self.answer(tokens[:, [1, 2, 4, 5]]), self.vocab)


def test_a_task_with_its_own_frame():
    task = OwnFrame()
    assert task.parse("cabb").tokens.tolist() == [[3, 2, 0, 4, 1, 1, 5]]
    data = task.sample(20)
    assert (data.tokens[:, 3] == 4).all() and data.answers.equal(data.tokens[:, 1])
    assert verify.exhaustive(untrained(task), task).inputs == 3**4


def test_a_frame_that_adds_symbols_is_not_counted_over():
    class Echo(OwnFrame):
        def frame(self, words):
            return torch.cat([First().frame(words), words[:, :1]], 1)

    for check in (verify.exhaustive, verify.search):
        with pytest.raises(CircuitsError, match="adds symbols to the word"):
            check(untrained(Echo()), Echo())


def test_prefix_suffix_separator_and_takes():
    task = changed(prefix=(), suffix=("ANS", "ANS"), separator="SEP", takes=lambda self, n: n > 1)
    assert task.n_positions == 9
    assert task.label(task.frame(torch.tensor([[2, 1]]))).tokens.tolist() == [[2, 4, 1, 5, 5]]


def test_answers_at_each_position_are_decoded_at_the_symbols():
    task = changed(separator="SEP", answer=lambda self, words: self.frame(words))
    assert task.decode(task.parse("cabb").truth[0]) == list("cabb")


@pytest.mark.slow
def test_a_sampler_that_may_leave_words_out_is_warned_of():
    def draw(self, n, size, distribution, rng):
        return rng.integers(size, size=(n, 1)).repeat(4, 1)

    silent = changed(draw=draw)
    inheriting = type("Inheriting", (models.UniqueCount,), {"draw": draw})(3, 4)
    for task, warned in [
        (silent, True),
        (inheriting, True),
        (changed(draw=draw, admits_every_word=True), False),
        (models.UniqueCount(3, 4), False),
    ]:
        model = untrained(task)
        for found in (verify.exhaustive(model, task), verify.search(model, task, n=100)):
            assert ("does not say which words are valid" in found.summary) == warned


@pytest.mark.slow
def test_bounds_leave_out_invalid_words_too():
    task = Commonest()
    found = verify.exhaustive(untrained(task), task)
    assert "bounds" in found.method["by"]
    assert found.inputs == 3**4 - 3 * 6  # Three pairs of symbols can tie, each in six orders.


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"draw": lambda *_: 1 / 0}, "draw function of First failed: ZeroDivisionError"),
        ({"draw": lambda *_: None}, "draw function of First failed"),
        ({"draw": lambda self, n, *_: [[0, 1]] * n}, "must draw n words of 4"),
        ({"answer": lambda *_: {}.x}, "answer function of First failed: AttributeError"),
        ({"answer": lambda self, words: words}, r"shape \[5, 4\].*needs \[5\] or \[5, 6\]"),
        ({"admits": lambda self, words: words[:, 0]}, "one boolean for each word"),
        ({"admits": lambda self, words: words[:, 0] < 0}, "admits 0 of"),
        ({"layout": Layout("GO", Symbols(4))}, "GO, which the vocabulary lacks"),
        ({"layout": Layout(Symbols(4), Reply(2))}, r"needs \[5, 2\]"),
    ],
)
def test_a_faulty_task_is_named(members, cause):
    with pytest.raises(CircuitsError, match=cause):
        changed(**members).sample(5)


@pytest.mark.parametrize(
    ("parts", "options", "cause"),
    [
        (["BOS"], {}, "at least one run"),
        ([Reply(2), Symbols(2)], {}, "only last"),
        ([Symbols(range(1, 3)), Symbols(range(1, 4))], {}, "same range"),
        ([Symbols(2)], {"answers_from": "SEP"}, "names a token of the layout"),
    ],
)
def test_a_faulty_layout_is_refused(parts, options, cause):
    with pytest.raises(CircuitsError, match=cause):
        Layout(*parts, **options)
