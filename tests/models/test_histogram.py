from collections import Counter

import numpy as np
import pytest
import torch

import models
from circuits import CircuitsError, ablate, force, run
from models import MIXERS, Histogram, Mixer, constructions
from models.built.coherence import coherence, search, welch
from tests.reference import close

BUILDERS = {
    **{f"orthogonal {m}": lambda m=m: constructions.orthogonal(m) for m in MIXERS},
    **{f"{m} d=30": lambda m=m: constructions.low_coherence(m, 30) for m in MIXERS[:2]},
    **{f"{m} d=12": lambda m=m: constructions.low_coherence(m, 12) for m in ("dot", "bos")},
    **{
        f"{m} p=1": lambda m=m: constructions.low_coherence(m, 31, "relation")
        for m in ("dot", "bos")
    },
    **{f"softmax d={d}": lambda d=d: constructions.softmax_coded(d) for d in (8, 4)},
}


def partitions(n, largest):
    if n == 0:
        yield []
    for first in range(1, min(n, largest) + 1):
        yield from ([first, *rest] for rest in partitions(n - first, first))


def reference(model, tokens):
    w, spec = (
        {k: v.detach().double().numpy() for k, v in model.named_parameters()},
        model.architecture,
    )
    x = w["W_E"][tokens.numpy()]
    for layer in range(spec.n_layers):
        at, mixed = f"blocks.{layer}", []
        for h, part in enumerate(np.split(x, spec.n_heads, -1)):
            if spec.mixer.startswith("lin"):
                A = w[f"{at}.attn.A"][h]
            else:
                q, k = x @ w[f"{at}.attn.W_Q"][h], x @ w[f"{at}.attn.W_K"][h]
                A = q @ k.transpose(0, 2, 1) / np.sqrt(part.shape[-1])
            if spec.mixer.endswith("sftm"):
                A = np.exp(A) / np.exp(A).sum(-1, keepdims=True)
            mixed.append(A @ part)
        hidden = (x + np.concatenate(mixed, -1)) @ w[f"{at}.mlp.W_in"] + w[f"{at}.mlp.b_in"]
        x = hidden.clip(0) @ w[f"{at}.mlp.W_out"] + w[f"{at}.mlp.b_out"]
    return x


@pytest.mark.parametrize("distribution", Histogram.distributions)
def test_every_position_is_answered_by_its_letters_count(distribution):
    data = Histogram(bos=True).sample(200, distribution=distribution)
    for tokens, answers in zip(data.tokens.tolist(), data.answers.tolist(), strict=True):
        assert answers[1:] == [Counter(tokens)[t] for t in tokens[1:]]


@pytest.mark.parametrize(
    ("distribution", "shares"), [("paper", [0.2, *[0.1] * 8, 0]), ("uniform-label", [0.1] * 10)]
)
def test_label_probabilities(distribution, shares):
    answers = Histogram().sample(50_000, distribution=distribution).answers
    close(answers.flatten().bincount(minlength=11)[1:] / answers.numel(), shares, 0.005)


@pytest.mark.parametrize("mixer", MIXERS)
@pytest.mark.parametrize(("layers", "heads"), [(1, 1), (2, 2)])
def test_a_mixer_matches_the_reference_and_survives_saving(mixer, layers, heads, tmp_path):
    spec = Mixer(mixer, 8, 5, 6, 4, layers, heads)
    models.save(spec.create(1), spec.task, tmp_path / "m")
    model, task = models.load(tmp_path / "m")
    data = task.sample(30)
    for read in ([], [] if model.blocks[0].attn.learned else ["L0H0.q"]):
        close(run(model, data, read=read).logits, reference(spec.create(1), data.tokens))


@pytest.mark.parametrize("name", BUILDERS)
def test_a_construction_is_right_on_every_partition_and_on_random_words(name):
    built, rng = BUILDERS[name](), np.random.default_rng(0)
    words = [
        rng.permutation(np.repeat(rng.permutation(32)[: len(sizes)], sizes))
        for sizes in partitions(10, 10)
        for _ in range(10)
    ]
    assert len(words) == 420
    every = built.task.label(built.task.frame(torch.tensor(np.array(words))))
    assert run(built.model, every).accuracy == 1
    assert run(built.model, built.task.sample(10_000, 1, "uniform-label")).accuracy == 1
    assert built.coherence >= built.welch - 1e-9


def test_the_search_finds_a_known_optimum():
    assert coherence(search(6, 3)) == pytest.approx(5**-0.5, abs=1e-3)  # the icosahedron's axes
    assert welch(6, 3) == pytest.approx(5**-0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: constructions.orthogonal("dot", 31), "d_model ≥ 32, not 31"),
        (lambda: constructions.low_coherence("lin", 28), "Welch bound that takes d_model ≥ 29"),
        (lambda: constructions.low_coherence("dot", 29, "relation"), "d_model ≥ 30"),
        (lambda: constructions.low_coherence("dot", 7), "d_model ≥ 8"),
        (lambda: constructions.low_coherence("dot", 8), "reached only 0.3"),
        (lambda: constructions.low_coherence("dot+sftm", 16), "no low-coherence"),
        (lambda: constructions.softmax_coded(3), "d_model ≥ 4"),
        (lambda: Mixer("conv"), "Unknown mixer"),
        (lambda: Histogram(5, 10), "at least 10"),
    ],
)
def test_an_impossible_request_gives_the_bound(build, message):
    with pytest.raises(CircuitsError, match=message):
        build()


def test_interventions_work_on_a_mixer():
    built = constructions.orthogonal("lin+sftm")
    data = built.task.sample(200)
    assert run(built.model, data, force.attention("L0H0", force.uniform())).accuracy == 1
    assert (run(built.model, data, force.attention("L0H0", force.SELF)).values == 10).all()
    assert (run(built.model, data, ablate.zero("L0H0")).values == 1).all()


def test_the_bundled_models_accuracy():
    def accuracy(name):
        model, task = models.load(f"histogram-{name}")
        return run(model, task.sample(10_000, seed=7)).accuracy

    assert min(map(accuracy, ["lin-sftm", "dot-sftm", "bos-sftm"])) >= 0.99
    assert accuracy("dot-d32-p4") >= 0.95
    assert max(map(accuracy, ["dot-sftm-d32-p4", "lin-sftm-d32-p4"])) < 0.5
