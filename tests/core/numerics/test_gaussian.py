import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from metabelief.core.numerics.gaussian import Conditioning, cholesky
from metabelief.core.numerics.moments import pool_moments


def test_the_density_of_the_observed_rows_is_scipys():
    rng = np.random.default_rng(0)
    factor, outcome, noise = (torch.from_numpy(rng.random(shape)) for shape in ((5, 5), (5, 1), 5))
    covariance, observed = factor @ factor.T, torch.tensor([True, False, True, True, False])
    given = Conditioning.on(covariance, noise, observed)
    kept = (covariance + noise.diag())[observed][:, observed]
    log_density = -(given.whiten(outcome).square().sum() + given.log_determinant + 3 * np.log(2 * np.pi)) / 2
    assert log_density.item() == pytest.approx(multivariate_normal(cov=kept).logpdf(outcome[observed, 0]))
    torch.testing.assert_close(kept @ given.solve(outcome)[observed], outcome[observed])


def test_only_the_matrix_that_fails_gets_more_jitter():
    covariances = torch.tensor([[[1, 0.5], [0.5, 1]], [[1, 1 + 1e-5], [1 + 1e-5, 1]]], dtype=torch.float64)
    root = cholesky(covariances)
    sound, mended = (root @ root.mT - covariances).abs().amax((1, 2))
    assert sound < 1e-10
    assert 1e-5 < mended < 1e-3


@pytest.mark.parametrize("entry", [2, np.nan])
def test_a_matrix_that_is_no_covariance_is_refused(entry):
    with pytest.raises(ValueError, match="not positive definite"):
        cholesky(torch.tensor([[1, entry], [entry, 1]], dtype=torch.float64))


def test_a_sum_of_pulls_is_one_row_of_its_cell():
    total, count = torch.tensor([[1.0, 12, 7, 0], [1, 3, 1, 0]])
    moments = pool_moments(torch.tensor([0, 0, 2, 2]), total, count, 3)
    assert moments.tolist() == [[4, 2, 3.25, 2.25**2 + 3 * 0.75**2], [0, 0, 0, 0], [1, 1, 7, 0]]
