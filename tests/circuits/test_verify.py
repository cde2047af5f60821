import json
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
import torch

import models
from circuits import CircuitsError, ablate, force, run, verify, where
from circuits.verify import lattice, paths, tables
from circuits.verify.space import Space
from circuits.verify.tally import Tally
from models import UniqueCount
from tests.reference import forward, random_model

TASK = UniqueCount(4, 5)


@pytest.fixture(autouse=True)
def prune_early(monkeypatch):
    """These tasks are so small that they would otherwise be listed whole before any bound."""
    for name, value in {"_CHUNK": 1, "_WAVE": 8, "SHOWN": 1, "cores": lambda: 2}.items():
        monkeypatch.setattr(lattice, name, value)


def everything(task):
    words = torch.tensor([*product(range(len(task.vocab.symbols)), repeat=task.length)])
    return task.label(task.frame(words))


def margins(logits, answers):
    rows, rivals = np.arange(len(logits)), np.array(logits)
    rivals[rows, answers] = -np.inf
    return np.asarray(logits)[rows, answers] - rivals.max(1)


def agrees(found, data, logits):
    exact = margins(logits, data.answers.numpy())
    names = [data.vocab.outputs[i] for i in data.answers[exact <= 0].tolist()]
    assert (found.inputs, found.wrong) == (len(data), len(names))
    assert found.wrong_by_answer == {name: names.count(name) for name in names}
    assert found.min_margin == pytest.approx(exact.min(), rel=1e-5, abs=1e-5)


def counting_model(seed, layers=2, sharpness=1.0):
    """Random, but with only the counts as plausible answers, so that orderings disagree."""
    model = random_model(TASK, seed, n_layers=layers, dtype="float64")
    model.unembed.W_U.data[:, : TASK.n_symbols + 2] = 0
    model.blocks[-1].attn.W_Q.data *= sharpness
    return model


@pytest.fixture(scope="module")
def half_trained():
    return models.train(TASK, recipe=models.Recipe(steps=800, learning_rate=3e-3, attempts=1)).model


@pytest.mark.slow
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("sharpness", [1, 30, 1000, 20_000])
@pytest.mark.parametrize("seed", range(5))
def test_bounds_equal_brute_force(seed, sharpness, layers):
    model, data = counting_model(seed, layers, sharpness), everything(TASK)
    found = verify.exhaustive(model, TASK)
    assert "bounds" in found.method["by"]
    agrees(found, data, forward(model, data.tokens)[0][:, -1])


@pytest.mark.slow
@pytest.mark.parametrize("sharpness", [1, 100, 3000])
@pytest.mark.parametrize("seed", range(4))
def test_no_bound_hides_an_ordering(seed, sharpness):
    """With the bar just above a multiset's least margin, its bound must not settle it."""
    model, data = counting_model(seed, sharpness=sharpness), everything(TASK)
    exact = margins(forward(model, data.tokens)[0][:, -1], data.answers.numpy())
    with torch.no_grad():
        built = tables.tabulate(model, Space.of(TASK), [])
    for row, word in enumerate(built.words):
        its = exact[(data.tokens[:, 1:-1].sort(1).values.numpy() == word).all(1)]
        counts, least, _ = paths.check_multisets(built, np.array([row]), its.min() + 1e-6, 1e-9)
        assert (counts[0, 0], least[0]) == ((its <= 0).sum(), pytest.approx(its.min()))


@pytest.mark.slow
def test_a_half_trained_model_is_partly_settled_by_bounds(half_trained):
    found, data = verify.exhaustive(half_trained, TASK), everything(TASK)
    agrees(found, data, forward(half_trained, data.tokens)[0][:, -1])
    assert 0 < found.wrong < len(data) > found.method["enumerated"]
    worst = found.counterexamples[0]
    assert run(half_trained, TASK.parse(worst["input"])).predictions == [worst["prediction"]]
    assert worst["margin"] == pytest.approx(found.min_margin, abs=1e-3)


BOUNDED = [
    ablate.zero(["L1H0", "L1H2"]),
    ablate.mean("L1H1", TASK.sample(50), at="ANS"),
    force.attention("L1H0", force.last(where.symbol(but="b")), "ANS", force.UNCHANGED),
    force.attention(["L1H0", "L1H1"], force.first(where.token("a", "c")), "ANS", "BOS"),
    force.attention("L1H2", force.priority("b", force.uniform()), where.ANSWER),
]
ENUMERATED = [force.attention("L1H2", force.PREVIOUS, "ANS"), ablate.zero("L0H1")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("intervention", "by"),
    [(each, "bounds") for each in BOUNDED] + [(each, "enumeration") for each in ENUMERATED],
    ids=str,
)
def test_interventions_and_subsets_equal_brute_force(intervention, by):
    model, data = counting_model(3), everything(TASK).containing("ab").without("d")
    found = verify.exhaustive(model, TASK, intervention, containing="ab", without="d")
    assert found.method["by"].startswith(by)
    agrees(found, data, run(model, data, intervention, fast=False).logits.numpy())


@pytest.mark.slow
def test_ablating_a_planted_head_harms_exactly_the_inputs_with_its_symbol():
    model, task = models.planted({"L1H0": "b", "L1H1": "acde"}, UniqueCount(5, 6))
    off = ablate.mean("L1H0", task.sample(100, symbols="acde"))
    assert verify.exhaustive(model, task, off, without="b").wrong == 0
    assert verify.exhaustive(model, task, off, containing="b").wrong == 5**6 - 4**6


@pytest.mark.slow
def test_ties_are_wrong_and_borderline():
    model = counting_model(0)
    model.unembed.W_U.data[:, -1] = model.unembed.W_U.data[:, -2] = 100 * model.W_E[5].detach()
    model.blocks[1].attn.W_O.data *= 0
    model.blocks[0].attn.W_O.data *= 0
    found = verify.exhaustive(model, TASK)
    assert (found.wrong, found.borderline) == (4**5, len(everything(TASK).with_answer(3, 4)))


def test_other_models_are_enumerated_or_refused():
    model, data = random_model(TASK, d_mlp=6, positions=True), everything(TASK)
    agrees(verify.exhaustive(model, TASK), data, forward(model, data.tokens)[0][:, -1])
    built = models.constructions.orthogonal("dot", n_symbols=4, length=4)
    assert verify.exhaustive(built.model, built.task).wrong == 0
    with pytest.raises(CircuitsError, match="1,125,899,906,842,624 inputs"):
        verify.exhaustive(*models.load("histogram-dot-sftm"))


@pytest.mark.slow
def test_misleading_requests_are_refused():
    @dataclass(frozen=True)
    class First(UniqueCount):
        def answer(self, words):
            return words[:, 0]

    model = counting_model(0)
    for task, edits, message in [
        (First(4, 5), [], "reordering changes its answers"),
        (TASK, [ablate.resample("L1H0", TASK.sample(5))], "no exact count"),
        (TASK, [ablate.zero("L1H0", at="a")], "does not touch the answer"),
        (TASK, [force.attention("L1H0", "a", "ANS")], "no key"),
    ]:
        with pytest.raises(CircuitsError, match=message):
            verify.exhaustive(model, task, *edits)
    with pytest.raises(CircuitsError, match="no inputs containing a and without a"):
        verify.exhaustive(model, TASK, containing="a", without="a")


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [False, True])
def test_words_without_an_answer_are_not_inputs(bounds):
    class WithoutA(UniqueCount):
        order_free = bounds

        def answer(self, words):
            return super().answer(words).masked_fill((words == 0).any(1), -100)

    model, data = counting_model(1), everything(TASK).without("a")
    found = verify.exhaustive(model, WithoutA(4, 5))
    assert found.method["by"].startswith("bounds") == bounds
    agrees(found, data, forward(model, data.tokens)[0][:, -1])


def interrupted(model, task, path, monkeypatch):
    add = Tally.add

    def stop(self, *step):
        add(self, *step)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Tally, "add", stop)
        verify.exhaustive(model, task, resume=path)


@pytest.mark.slow
def test_an_interrupted_check_resumes(tmp_path, monkeypatch):
    task, path = UniqueCount(5, 6), tmp_path / "progress.json"
    model = random_model(task)
    interrupted(model, task, path, monkeypatch)
    assert json.loads(path.read_text())["done"] == 8
    with pytest.raises(CircuitsError, match="not the progress of this check"):
        verify.exhaustive(random_model(task, seed=1), task, resume=path)
    with (
        monkeypatch.context() as other_method,
        pytest.raises(CircuitsError, match="not the progress"),
    ):
        other_method.setattr(UniqueCount, "order_free", False)
        verify.exhaustive(model, task, resume=path)
    resumed, whole = verify.exhaustive(model, task, resume=path), verify.exhaustive(model, task)
    assert resumed.to_json() == whole.to_json()
    assert not path.exists()


@pytest.mark.slow
def test_a_search_finds_a_rare_fault_and_says_that_it_is_one(half_trained):
    exact, found = verify.exhaustive(half_trained, TASK), verify.search(half_trained, TASK, n=2000)
    assert (found.wrong, found.method["kind"]) == (None, "search")
    assert found.min_margin == pytest.approx(exact.min_margin, abs=1e-3)


@pytest.mark.slow
def test_the_released_model_on_three_multisets(released):
    model, task = released
    with torch.no_grad():
        found = tables.tabulate(model, Space.of(task, without="adg"), [])
    for text, orderings, wrong in [
        ("bbbbbbbeih", 720, 360),
        ("bbbbbbbbbf", 10, 2),
        ("cjjfffffff", 360, 1),
    ]:
        (row,) = np.flatnonzero((found.words == sorted(map("bcefhij".index, text))).all(1))
        counts, _, _ = paths.check_multisets(found, np.array([row]), -np.inf, 1e-3)
        assert (found.orderings[row], counts[0, 0]) == (orderings, wrong)
    assert verify.search(model, task).counterexamples


@pytest.mark.slow
def test_the_command(cli):
    found = cli("verify", "unique-count", "--without", "abcdef", "--strict", "--json")
    assert (found.code, found.json["inputs"], found.json["wrong"]) == (0, 4**10, 0)
    found = cli(
        "verify",
        "unique-count",
        "--without",
        "defghij",
        "--ablate",
        "L1H3",
        "--mean-without",
        "a",
        "--strict",
        "--json",
    )
    assert found.code == 1
    assert found.json["wrong"] >= 0.99 * (3**10 - 2**10)
    assert "--search" in cli("verify", "histogram-dot-sftm").err
    assert "A search" in cli("verify", "histogram-dot-sftm", "--search").out


@pytest.mark.slow
def test_repair_ends_with_no_wrong_input(cli, half_trained):
    models.save(half_trained, TASK, "before")
    before = verify.exhaustive(half_trained, TASK).wrong
    history = cli("repair", "before", "--out", "after", "--json").json["wrong_by_round"]
    assert history[0] == before > history[-1] == 0
    assert run(models.load("after")[0], everything(TASK), fast=False).accuracy == 1


@pytest.mark.slow
def test_the_bundled_counter_is_right_on_every_input(counter, monkeypatch):
    monkeypatch.undo()
    found = verify.exhaustive(*counter)
    assert (found.inputs, found.wrong, found.borderline) == (10**10, 0, 0)
