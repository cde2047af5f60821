"""MLPs and embeddings, on a planted Fourier model and on untrained ones."""

import numpy as np
import pytest
import torch

import models
from circuits import CircuitsError, Vocab, embeddings, mlps, plot, run
from tests.fourier import PHASES, TASK, planted

DATA, OTHER = TASK.two_samples(400)


def test_the_planted_mlp_has_the_whole_lead():
    out, lead = run(planted(), DATA), mlps.lead(planted(), DATA)
    assert out.accuracy == 1
    shares = {"embed": 0, "L0H0": 0, "L0H1": 0, "L0.mlp": 1, "biases": 0}
    assert lead.frame["share"].to_dict() == pytest.approx(shares, abs=1e-5)
    fifth = out.logits[:, 5]
    assert lead["L0.mlp", "5"] == pytest.approx(
        float(fifth[DATA.answers == 5].mean() - fifth.mean())
    )


def test_idle_neurons_rank_last_and_are_not_needed():
    ranked = mlps.neurons(planted(), "L0.mlp", DATA, OTHER)
    assert set(ranked.sizes.frame.index[: 2 * PHASES]) == {f"L0N{i}" for i in range(2 * PHASES)}
    assert PHASES < ranked.enough <= 2 * PHASES
    assert ranked.kept[str(PHASES), "answers kept"] < 0.95


def test_a_neuron_fires_most_at_its_own_phase():
    top = mlps.top_inputs(planted(), "L0N0", TASK.sample(5000))["L0N0"].frame["activation"]
    assert top.index[0] == "BOS 0 0 [ANS]" and top.iloc[0] == pytest.approx(0.5)
    assert len(top) == 3 and top.is_monotonic_decreasing


@pytest.mark.parametrize("frequencies", [(3, 7), (1, 2), (2, 5, 11)])
def test_the_planted_frequencies_are_found(frequencies):
    waves = embeddings.waves(planted(frequencies), DATA)
    assert (waves.frequencies, waves.alone) == (frequencies, 1) and waves.without < 0.2


def test_a_strong_wave_that_nothing_reads_is_not_named():
    model = planted()
    model.W_E[:23, 4:6] = 30 * planted((5, 9)).W_E[:23, :2]
    assert embeddings.spectrum(model, TASK.vocab)["5", "share of variance"] > 0.99
    model.W_U.zero_()
    assert embeddings.waves(model, DATA) is None


@pytest.mark.parametrize("code", [torch.arange(23.0) - 11, torch.arange(23.0).sub(11.5).sign()])
def test_a_code_for_size_has_no_waves(code):
    model = planted()
    model.W_E.zero_()
    model.W_E[:23, 0] = code
    assert embeddings.waves(model, DATA) is None


def test_an_untrained_model_has_no_waves():
    for seed in range(5):
        model = models.Transformer(25, 4, 1, d_vocab_out=23, d_mlp=16).create(seed)
        assert embeddings.waves(model, DATA) is None


@pytest.mark.parametrize("size", [10, 11])
def test_the_spectrum_is_the_variance_along_each_wave_whatever_the_ids(size):
    order = np.random.default_rng(0).permutation(size)
    model, vocab = models.Transformer(size + 2, 4).create(), Vocab.of(order.tolist())
    vectors = model.W_E[:size].detach().double().numpy()
    vectors -= vectors.mean(0)
    for k, share in embeddings.spectrum(model, vocab).frame.iloc[:, 0].items():
        angles = 2 * np.pi * int(k) * order / size
        basis = np.stack([np.cos(angles), np.sin(angles)], 1)
        fitted = basis @ np.linalg.lstsq(basis, vectors, rcond=1e-9)[0]
        assert share == pytest.approx((fitted**2).sum() / (vectors**2).sum())


def test_the_main_directions_of_one_wave_are_a_circle():
    places = embeddings.directions(planted((4,)), TASK.vocab)
    assert np.allclose((places.frame**2).sum(axis=1), 1)
    assert plot.scatter(places).data[0].text == TASK.vocab.symbols


def test_bad_requests_are_refused():
    model = planted()
    for call, cause in [
        (lambda: embeddings.spectrum(model, Vocab.of("abcdefghij")), "evenly spaced"),
        (lambda: embeddings.spectrum(model, Vocab.of([*range(9), 20])), "evenly spaced"),
        (lambda: embeddings.without_frequencies(model, TASK.vocab, [12]), "1 to 11"),
        (lambda: mlps.neurons(model, "L0H0", DATA, OTHER), "Expected an MLP"),
        (lambda: mlps.top_inputs(model, "L0.mlp", DATA), "Expected a neuron"),
    ]:
        with pytest.raises(CircuitsError, match=cause):
            call()
