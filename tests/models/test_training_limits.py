from dataclasses import replace

import pytest
import torch

import models
from circuits.data import NO_ANSWER
from circuits.model.network import Network
from models import Recipe, UniqueCount, loading, train
from models.tasks import find_task
from models.training import memory, setup
from models.training.draws import Draws
from models.training.step import Stepper
from models.training.timing import estimate_seconds
from tests.reference import close

TASK = UniqueCount(3, 4)
FAMILIES = [
    ("unique-count", {}),
    ("unique-count", {"normalization": "LN", "d_mlp": 16}),
    ("histogram", {}),
    ("sort", {}),
    ("price-sum", {}),
]


@pytest.mark.parametrize(("name", "shape"), FAMILIES)
def test_a_batch_in_parts_has_the_gradient_of_the_whole(name, shape, monkeypatch):
    task, architecture, recipe = setup(find_task(name), {}, shape, {})
    stepper, batch = Stepper(architecture.create(), recipe), task.sample(11)
    assert stepper.inputs_at_once(batch) >= recipe.batch_size  # Default recipes are not split.
    loss, gradient = stepper.gradient(batch)
    monkeypatch.setattr(Stepper, "inputs_at_once", lambda self, batch: 4)
    parts_loss, parts_gradient = stepper.gradient(batch)
    assert parts_loss == pytest.approx(loss, rel=1e-5)
    close(parts_gradient, gradient, 1e-4)


def test_parts_are_weighted_by_their_answers(monkeypatch):
    task, architecture, recipe = setup(find_task("histogram"), {}, {}, {})
    stepper, batch = Stepper(architecture.create(), recipe), task.sample(6)
    answers = batch.answers.clone()
    answers[:2], answers[2, 1:] = NO_ANSWER, NO_ANSWER
    batch = replace(batch, answers=answers)
    _, gradient = stepper.gradient(batch)
    monkeypatch.setattr(Stepper, "inputs_at_once", lambda self, batch: 2)
    close(stepper.gradient(batch)[1], gradient, 1e-4)


@pytest.mark.parametrize(("name", "shape"), FAMILIES)
def test_autograd_keeps_no_more_than_the_budget(name, shape, monkeypatch):
    monkeypatch.setattr(memory, "AT_ONCE", 2**21)
    task, architecture, recipe = setup(find_task(name), {}, shape, {})
    stepper, kept = Stepper(architecture.create(), recipe), {}
    batch = task.sample(stepper.inputs_at_once(task.sample(1)))

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        stepper._loss(batch)
    assert 0 < sum(kept.values()) <= 4 * memory.AT_ONCE


def test_training_and_evaluation_take_long_inputs_a_few_at_a_time(monkeypatch, spy):
    monkeypatch.setattr(memory, "AT_ONCE", 2**21)
    shape = models.Transformer(8, 6, normalization="LN")
    embedded = spy(Network, "embed")
    train(TASK, recipe=Recipe(steps=1, batch_size=1000, attempts=1), architecture=shape)
    sizes = [len(stream) for stream in embedded]
    assert sum(sizes) >= 21_000 and max(sizes) < 500


def test_long_inputs_are_drawn_in_smaller_numbers(monkeypatch):
    asked, task = [], UniqueCount(10, 4096)
    sample = UniqueCount.sample
    monkeypatch.setattr(
        UniqueCount, "sample", lambda self, n, *_: asked.append(n) or sample(self, 1)
    )
    draws = Draws(task, Recipe(), 0)
    draws.held_out(), next(draws.batches(0, 0))
    assert 1000 < max(asked) <= 2**24 // 4098


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layer-norm", "--heads", 16], "one input of 4,098 positions"),
        (["--batch-size", 65536], "268,566,528 tokens at once"),
    ],
)
def test_what_cannot_be_split_is_refused_first(cli, tmp_path, options, message):
    done = cli("train", "unique-count", "--length", 4096, "--out", "run", *options)
    assert done.code == 2 and message in done.err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "action",
    [
        lambda: models.load("unique-count", "cuda:1"),
        lambda: train(TASK, device="cuda:1"),
        lambda: estimate_seconds(TASK, models.Transformer(8, 6), Recipe(), device="cuda:1"),
    ],
    ids=["load", "train", "estimate"],
)
def test_transformer_lens_is_told_the_index_of_the_device(action, monkeypatch):
    class Moved(Exception):
        pass

    def to(model, device):
        raise Moved(model.cfg.device, str(device))

    for module in (loading, models.training.loop):
        monkeypatch.setattr(module, "check_device", torch.device)
    monkeypatch.setattr(torch.nn.Module, "to", to)
    with pytest.raises(Moved) as moved:
        action()
    assert moved.value.args == ("cuda:1", "cuda:1")
