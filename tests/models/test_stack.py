import pytest
import torch
from torch.nn.functional import cross_entropy

import models
from models.architectures import MIXERS
from models.training import mixer_gradients
from models.training.draws import Draws
from models.training.stack import Stack, stacked
from tests.reference import close


def stack_of(shape, count, scale=1.0):
    stack = Stack([shape.create(seed) for seed in range(count)], models.Recipe())
    stack.flat.data *= scale
    return stack, shape.task.batches(count, 7, 0)


def own_gradient(model, weights, batch):
    torch.nn.utils.vector_to_parameters(weights.detach().double(), model.double().parameters())
    loss = cross_entropy(model(batch.tokens).flatten(0, 1), batch.truth.flatten())
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("mixer", MIXERS)
@pytest.mark.parametrize(
    ("sizes", "scale", "compiles"),
    [
        ((8, 8, 32, 10), 1, True),
        ((5, 3, 6, 5), 1, True),
        ((1, 1, 2, 2), 1, True),
        ((4, 6, 5, 4), 6, True),  # with saturated softmaxes
        ((4, 4, 5, 4, 2), 1, False),
        ((4, 4, 5, 4, 1, 2), 1, False),
    ],
)
def test_each_member_gets_its_own_models_gradient(mixer, sizes, scale, compiles, spy):
    stack, batches = stack_of(models.Mixer(mixer, *sizes), 9, scale)
    compiled = spy(mixer_gradients, "cross_entropy")
    found = stack.gradient(*stacked(batches))
    assert bool(compiled) == compiles
    for ours, *member in zip(found, stack.members, stack.flat, batches, strict=True):
        close(ours, own_gradient(*member).float(), 1e-5 if scale == 1 else 1e-3)


@pytest.mark.parametrize("mixer", ["lin", "dot+sftm"])
@pytest.mark.parametrize("n_layers", [1, 2])
@pytest.mark.parametrize("bad", [torch.nan, 1e30])
def test_a_member_that_diverges_is_named_and_affects_no_other(mixer, n_layers, bad):
    shape = models.Mixer(mixer, 4, 4, 5, 4, n_layers)
    (sound, batches), (broken, _) = stack_of(shape, 3), stack_of(shape, 3)
    broken.flat.data[1] *= bad
    assert sound.step(batches, 0.01).all()
    assert broken.step(batches, 0.01).tolist() == [True, False, True]
    assert broken.flat[::2].equal(sound.flat[::2])


def test_inputs_that_do_not_fit_never_reach_the_compiled_loop():
    stack, _ = stack_of(models.Mixer("dot", 4, 4, 5, 4), 2)
    with pytest.raises((IndexError, RuntimeError)):
        stack.step(models.Histogram(30, 4).batches(2, 7, 0), 0.01)


def test_joined_batches_are_those_of_a_model_trained_alone():
    draws = Draws(models.Histogram(6, 4), models.Recipe(steps=12, batch_size=5000), seed=3)
    alone, joined = stacked(list(draws.batches(0, 0)))[0], list(draws.joined_batches(2))
    assert torch.cat([each.tokens for each in joined])[:60_000].equal(alone.flatten(0, 1))
