import pytest
import torch
from torch.nn.functional import one_hot

from circuits.probe.additive import BACKGROUND, Moments, Summand


@pytest.fixture
def cells():
    generator = torch.Generator().manual_seed(0)
    first = torch.randint(4, (300,), generator=generator)
    second = (first + torch.randint(3, (300,), generator=generator)) % 6 - 1  # Some are unknown.
    numbers = torch.randn(300, 2, generator=generator) + first[:, None]
    design = torch.cat([one_hot(first), numbers, one_hot(second + 1)[:, 1:]], 1).double()
    effects, noise = (torch.randn(n, 7, generator=generator).double() for n in (11, 300))
    return [first, numbers, second], design, design @ effects + 0.1 * noise + 3


def test_streamed_moments_give_the_least_squares_fit(cells):
    columns, design, x = cells
    moments = Moments([Summand(4), Summand(2), Summand(5)], 7)
    for rows in torch.arange(300).split(64):
        moments.add(x[rows], [column[rows] for column in columns])
    fit = moments.solve()
    design = torch.cat([design, torch.ones(300, 1)], 1)
    weights = torch.linalg.lstsq(design, x, driver="gelsd").solution
    assert torch.allclose(fit.predict(columns), design @ weights, atol=1e-5)
    assert torch.allclose(fit.effects[1], weights[4:6], atol=1e-5)
    assert torch.allclose(fit.noise, (x - design @ weights).T.cov(correction=0), atol=1e-8)
    assert fit.variance == pytest.approx(float(x.var(0, correction=0).sum()))
    assert fit.nearest(0, x - fit.predict([None, *columns[1:]])).equal(columns[0])


def test_one_term_alone_is_the_fit_without_the_others(cells):
    columns, _, x = cells
    alone = Moments([Summand(2), Summand(4)], 7).add(x, columns[1::-1]).alone(1).solve()
    means = torch.stack([x[columns[0] == value].mean(0) for value in range(4)])
    assert torch.allclose(alone.effects[0] + alone.constant, means, atol=1e-5)


def test_what_two_terms_explain_equally_goes_to_the_smaller_penalty():
    tokens = torch.arange(600) % 6
    x = torch.tensor([[-1.0], [1.0]])[tokens % 2]
    fit = Moments([Summand(2), Summand(6, BACKGROUND)], 1).add(x, [tokens % 2, tokens]).solve()
    assert fit.effects[0].flatten().tolist() == pytest.approx([-1, 1], abs=1e-3)
    assert fit.effects[1].abs().max() < 1e-3
