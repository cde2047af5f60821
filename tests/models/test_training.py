import dataclasses
import shutil
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy

import models
from circuits import CircuitsError, files, run
from circuits.qkov import TokenTables, gradients
from models import Recipe, UniqueCount, train
from models.architectures import trainable
from models.training.step import Stepper
from tests.reference import close, random_model

TASK = UniqueCount(3, 4)
SHORT = Recipe(steps=20, batch_size=16, warmup=5, attempts=2, target=1.0)


def stop_at(step):
    def stop(steps, model):
        if steps == step:
            raise KeyboardInterrupt

    return stop


@pytest.mark.parametrize(
    ("layers", "d_head", "scale"),
    [(1, 8, 0.5), (2, 4, 0.5), (2, 8, 0.5), (2, 16, 0.3), (2, 8, 100)],
)
def test_qkov_gradients_are_the_real_models(layers, d_head, scale, spy):
    model, data = (
        random_model(TASK, 0, min(scale, 0.5), n_layers=layers, d_head=d_head),
        TASK.sample(64),
    )
    model.blocks[0].attn.W_Q.data *= max(1, scale)  # too wide for the compiled step
    loss = cross_entropy(model(data.tokens)[:, -1], data.answers)
    real = torch.autograd.grad(loss, list(trainable(model).values()))
    compiled, by_tables = spy(gradients, "cross_entropy"), spy(TokenTables, "logits")
    value, gradient = Stepper(model, Recipe()).gradient(data)
    compiles = layers == 2 and d_head > 4 and scale < 1
    assert (any(compiled), bool(by_tables)) == (compiles, not compiles)
    assert value == pytest.approx(loss.item(), rel=1e-4)
    close(gradient, torch.cat([each.flatten() for each in real]), 1e-5 if scale < 1 else 1e-3)


@pytest.mark.slow
def test_it_learns_and_positions_and_biases_stay_zero(tmp_path, spy):
    state, compiled = torch.get_rng_state(), spy(gradients, "cross_entropy")
    done = train(TASK, tmp_path, recipe=Recipe(steps=1500, batch_size=64))
    assert sum(map(bool, compiled)) == done.steps
    done.model.reset_hooks(including_permanent=True)
    for model in (done.model, models.load(tmp_path)[0]):
        assert run(model, TASK.sample(500, 7), fast=False).accuracy > 0.99
        frozen = [w for name, w in model.named_parameters() if ".b_" in name or "W_pos" in name]
        assert len(frozen) == 10 and not any(w.any() or w.requires_grad for w in frozen)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
@pytest.mark.parametrize("step", [10, 20, 30, 40])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, step):
    whole = train(TASK, recipe=SHORT)
    with pytest.raises(KeyboardInterrupt):
        train(TASK, tmp_path, 0, SHORT, checkpoint_every=10, on_checkpoint=stop_at(step))
    assert models.about(tmp_path)["steps"] == step and models.load(tmp_path)[1] == TASK
    resumed = train(TASK, tmp_path, 0, SHORT, resume=True)
    assert resumed.steps == whole.steps == 40
    assert all(map(torch.equal, resumed.model.parameters(), whole.model.parameters()))
    assert not torch.equal(train(TASK, None, 1, SHORT).model.W_E, whole.model.W_E)


def test_a_version_1_run_resumes_but_only_as_it_was_started(tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "samples" / "unfinished-v1", tmp_path / "run")
    small = models.Transformer(8, 6, 2, 1, 4, 2)
    with pytest.raises(CircuitsError, match="unfinished run"):
        train(TASK, out, 0, SHORT, small)
    with pytest.raises(CircuitsError, match="steps=20, not 30"):
        train(TASK, out, 0, dataclasses.replace(SHORT, steps=30), small, resume=True)
    with files.exclusive(out), pytest.raises(CircuitsError, match="Another process"):
        train(TASK, out, 0, SHORT, small, resume=True)
    assert train(TASK, out, 0, SHORT, small, resume=True).steps == 40
    with pytest.raises(CircuitsError, match="finished model"):
        train(TASK, out, 0, SHORT, small, resume=True)


def test_divergence_stops_the_run_and_keeps_the_last_checkpoint(tmp_path):
    def spoil(steps, model):
        model.embed.W_E.data *= 1e30

    with pytest.raises(CircuitsError, match="diverged.*step 11"):
        train(TASK, tmp_path, 0, SHORT, checkpoint_every=10, on_checkpoint=spoil)
    assert models.load(tmp_path)[0].W_E.abs().max() < 10
