import math

import pytest
import torch

import models
from circuits import CircuitsError, plot, probe, run
from tests import fourier

STEPS = torch.arange(31.0)


def circle(frequency):
    angles = STEPS * frequency * 2 * math.pi / len(STEPS)
    return torch.stack([angles.cos(), angles.sin()], 1)


def shape_of(vectors, names=None, **options):
    """Of the last token, in a model whose embeddings are the vectors and whose answers are 0."""
    n = len(vectors)
    model = models.Transformer(n, 2, 1, 1, vectors.shape[1], 1).build()
    model.W_E.data.copy_(vectors)
    tokens = torch.cartesian_prod(torch.arange(min(n, 6)), torch.arange(n))
    values = tokens[:, 1] if names is None else [names[i] for i in tokens[:, 1]]
    return probe.shape(model, tokens, probe.fit(model, tokens, values, "L0.resid_pre"), **options)


def noise(rows, columns, seed=0):
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed))


def test_a_line_has_its_share_of_the_variance():
    vectors = torch.cat([STEPS[:, None], noise(31, 4)], 1)
    shape = shape_of(vectors)
    sizes = torch.linalg.svdvals(vectors - vectors.mean(0)).square()
    assert (shape.kind, shape.share) == ("line", pytest.approx(float(sizes[0] / sizes.sum()), 1e-4))
    assert "hardly depend on it" in repr(shape)


def test_a_weak_multiple_is_a_harmonic_and_a_strong_one_is_not():
    weak = shape_of(torch.cat([circle(9), 0.4 * circle(18), 0.7 * circle(2)], 1))
    assert (weak.frequencies, weak.harmonics) == ((2, 9), {9: (13,)})  # 18 is −13.
    assert "2, 9 (with harmonics 13)" in weak.summary
    strong = shape_of(torch.cat([circle(9), 0.8 * circle(18)], 1))
    assert (strong.frequencies, strong.harmonics) == ((9, 13), {})


def test_an_arc_is_a_curve_and_not_circles():
    shape = shape_of(circle(0.7))
    assert (shape.kind, shape.dimensions, shape.frequencies) == ("curve", 2, ())
    assert plot.shape(shape).data[0].mode.startswith("lines")


@pytest.mark.parametrize(("rows", "columns"), [(31, 16), (31, 3), (8, 4)])
def test_random_vectors_have_no_order(rows, columns):
    shape = shape_of(noise(rows, columns))
    assert (shape.kind, shape.share, shape.alone) == ("no order", None, None)


def test_names_lie_on_a_circle_only_in_a_given_order():
    names = [f"day {i}" for i in range(31)]
    assert shape_of(circle(1), names).method["shapes tried"] == ["line"]
    assert shape_of(circle(1), names, order=names).frequencies == (1,)
    with pytest.raises(CircuitsError, match="each of the 31 classes once"):
        shape_of(circle(1), names, order=names[1:])


def test_numbers_and_constant_sites_have_no_shape():
    with pytest.raises(CircuitsError, match="kind='class'"):
        shape_of(circle(1), STEPS.tolist())
    with pytest.raises(CircuitsError, match="is constant"):
        shape_of(torch.ones(31, 2))


def test_planted_waves_are_found_and_needed():
    model, data = fourier.planted((3, 7)), fourier.TASK.sample(1500, seed=0)
    shape = probe.shape(model, data, probe.fit(model, data, data.answers, "L0.mlp"))
    assert (shape.kind, shape.frequencies) == ("circles", (3, 7))
    assert shape.share > 0.95
    assert shape.alone > 0.95
    assert shape.scrambled < 0.1
    titles = [note.text for note in plot.shape(shape).layout.annotations]
    assert titles[1:] == ["frequency 3", "frequency 7"]


@pytest.mark.slow
def test_a_grokked_sum_lies_on_five_circles_and_can_be_set(external):
    folder = external / "canon" / "nanda-mod113"
    model, task = models.load(folder, data=folder / "inputs.jsonl")
    data = task.sample(3000, seed=0)
    code = probe.fit(model, data, data.tokens[:, :2].sum(1) % 113, "L0.mlp")
    assert probe.shape(model, data, code).frequencies == (6, 23, 37, 39, 41)
    new = torch.arange(len(data)) % 113
    assert (run(model, data.tokens, code.set(new)).predicted == new).double().mean() > 0.99
