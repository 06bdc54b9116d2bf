import numpy as np
import pytest
import torch
from scipy import stats

from metabelief.core.outcomes.category import Category, Flag, Label
from metabelief.core.outcomes.normal import Normal
from metabelief.core.outcomes.vector import RealVector


def fitted(kind, values, origin=None):
    head = kind.head()
    head.fit(torch.as_tensor(values), origin)
    return head


def some(head, *batch, origin=None, size=0.5):
    return head(size * torch.randn(*batch, head.outputs, generator=torch.Generator().manual_seed(0)), origin)


def test_the_atoms_and_the_density_of_a_number_sum_to_one_and_match_its_draws():
    rng = np.random.default_rng(0)
    head = fitted(Normal(), 1e6 + rng.normal(size=2000) * (rng.random(2000) < 0.5))
    one, grid = some(head), 1e6 + torch.linspace(-30, 30, 60_000, dtype=torch.float64)
    atom = one.log_prob(torch.tensor(1e6)).exp()
    assert atom > 0.05
    assert atom + one.log_prob(grid).exp().sum() * 0.001 == pytest.approx(1, abs=2e-3)
    drawn = head.draw(one.expand([20_000]), rng)
    assert (drawn == 1e6).double().mean() == pytest.approx(atom.item(), abs=0.015)
    assert drawn.mean() == pytest.approx(one.mean.item(), abs=4 * one.stddev.item() / 20_000**0.5)
    assert (drawn <= 1e6 + 0.3).double().mean() == pytest.approx(one.cdf(1e6 + 0.3).item(), abs=0.015)


def test_a_coupled_vector_has_the_density_and_the_moments_of_its_draws():
    rng = np.random.default_rng(1)
    origin = torch.as_tensor(rng.normal(size=(500, 2)))
    head = fitted(
        RealVector((None,) * 2, (None,) * 2), origin + torch.as_tensor(rng.normal(size=(500, 2))), origin
    )
    one = some(head, origin=origin[0])
    grid = torch.cartesian_prod(*[torch.linspace(-12, 12, 401, dtype=torch.float64)] * 2)
    mass = one.log_prob(grid).exp() * 0.06**2
    drawn = head.draw(one.expand([40_000]), rng)
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    torch.testing.assert_close(mass @ grid, one.mean, atol=2e-3, rtol=0)
    torch.testing.assert_close(
        grid.T.cov(aweights=mass, correction=0).diag(), one.variance, atol=0, rtol=0.01
    )
    torch.testing.assert_close(grid.T.cov(aweights=mass, correction=0), drawn.T.cov(), atol=0.03, rtol=0.03)


def test_no_change_is_an_atom():
    rng = np.random.default_rng(2)
    origin = torch.as_tensor(rng.normal(size=(500, 1)))
    head = fitted(
        RealVector((None,), (None,)),
        origin + torch.as_tensor(rng.normal(size=(500, 1)) * (rng.random((500, 1)) < 0.5)),
        origin,
    )
    assert (head.draw(some(head, 500, origin=origin), rng) == origin).double().mean() > 0.05


def test_smoothing_fills_the_gaps_between_sharp_worlds():
    """256 points of a correlated normal, each almost without noise, should predict about as that normal does."""
    rng, truth = np.random.default_rng(3), stats.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]])
    centres, fresh = (torch.as_tensor(truth.rvs(n, rng)) for n in (256, 2000))
    head = fitted(RealVector((None,) * 2, (None,) * 2), fresh, 0 * fresh)
    sharp = some(head, 256, origin=centres, size=0)
    sharp = sharp.replaced(loc=0 * sharp.loc, scale=0 * sharp.scale + 0.005)
    mixed = head.mixed(sharp, torch.zeros(256).log_softmax(0))
    assert truth.logpdf(fresh).mean() - mixed.log_prob(fresh).mean() < 0.04
    torch.testing.assert_close(mixed.variance, centres.var(0, correction=0), atol=1e-3, rtol=0)
    torch.testing.assert_close(mixed.cdf(mixed.icdf(0.9)), torch.full((2,), 0.9).double(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", [Category((0.0, 1.0, 5.0)), Label(4), Flag()])
def test_a_mixture_of_chances_is_their_average(kind):
    head, weight = kind.head(), torch.tensor([0.2, 0.8])
    worlds, value = some(head, 3, 2), torch.tensor(1.0)
    expected = worlds.log_prob(value).exp().double() @ weight.double()
    torch.testing.assert_close(
        head.mixed(worlds, weight.log()).log_prob(value).exp().double(), expected, atol=1e-6, rtol=0
    )
