import numpy as np
import pytest
import torch
from scipy import integrate, stats

from metabelief.core.numerics.univariate import Univariate


class Mixed(Univariate):
    """Normals at −3 and 2, and with chance `atom` an exact zero."""

    def __init__(self, atom=0.0):
        self.atom = atom
        super().__init__(torch.Size([1]), validate_args=False)

    def cdf(self, value):
        smooth = 0.3 * torch.special.ndtr(value + 3) + 0.7 * torch.special.ndtr((value - 2) / 0.5)
        return (1 - self.atom) * smooth + self.atom * (value >= 0)

    def log_prob(self, value):
        return torch.as_tensor(density(value.numpy())).log()


def density(value):
    return 0.3 * stats.norm.pdf(value, -3) + 0.7 * stats.norm.pdf(value, 2, 0.5)


def test_quantiles_invert_the_cdf_and_land_on_an_atom():
    chances = torch.tensor([[1e-9], [0.1], [0.6], [0.999]], dtype=torch.float64)
    torch.testing.assert_close(Mixed().cdf(Mixed().icdf(chances)), chances)
    assert Mixed(atom=0.5).icdf(0.4).item() == 0


def test_entropy_matches_an_integral():
    truth, _ = integrate.quad(lambda x: -density(x) * np.log(density(x)), -12, 8)
    assert Mixed().entropy().item() == pytest.approx(truth, abs=0.02)


def test_expanded_copies_are_independent_draws():
    torch.manual_seed(0)
    drawn = Mixed().expand([2000]).sample()
    assert stats.kstest(drawn, lambda x: Mixed().cdf(torch.as_tensor(x)).numpy()).pvalue > 0.001
