import numpy as np
import pytest
import torch
from scipy import stats

from metabelief.model.latent.codes import Codes
from metabelief.model.latent.normals import Normals, fit_prior


def tasks(n, rng):
    """A bounded number, a constant, a whole number, a skewed number, and one that is often exactly zero."""
    columns = [rng.uniform(2, 5, n), np.ones(n), rng.choice([0, 1, 7], n, p=[0.2, 0.5, 0.3])]
    columns += [rng.lognormal(0, 2, n), rng.normal(size=n) * (rng.random(n) < 0.6)]
    return torch.tensor(np.stack(columns, -1))


@pytest.fixture(scope="module")
def encoded():
    rng, codes = np.random.default_rng(0), Codes(4, 32)
    codes.fit(tasks(30_000, rng))
    fresh = tasks(2000, rng)
    return codes, fresh, codes.encode(fresh, torch.tensor(rng.random((2000, 4))))


def test_codes_of_any_parameter_are_standard_normals(encoded):
    for column in encoded[2].T:
        assert stats.kstest(column, "norm").pvalue > 0.001


def test_the_decoder_reads_back_numbers_and_whole_numbers(encoded):
    codes, fresh, code = encoded
    read = codes(code)
    assert np.corrcoef(read[:, 0], fresh[:, 0])[0, 1] == pytest.approx(1, abs=1e-8)
    assert len({*zip(read[:, 1].tolist(), fresh[:, 2].tolist(), strict=True)}) == 3
    assert len(read[fresh[:, 4] == 0, 3].unique()) == 1
    assert codes.cells(code)[1].isfinite()[:, :2].unique(dim=0).tolist() == [[False, True]]


def test_many_independent_parameters_project_to_a_standard_normal():
    rng, codes = np.random.default_rng(1), Codes(40, 8)
    sample = torch.tensor(rng.random((4000, 40)))
    codes.fit(sample)
    torch.testing.assert_close(
        codes.encode(sample, sample * 0).detach().T.cov(), torch.eye(8), atol=0.1, rtol=0
    )


def test_the_prior_is_standard_unless_parameters_depend_on_each_other():
    code = torch.tensor(np.random.default_rng(2).standard_normal((2000, 2))).float()
    assert torch.equal(fit_prior(code, 8).root, Normals.standard(2).root)
    code[:, 1] = 0.9 * code[:, 0] + 0.19**0.5 * code[:, 1]
    truth = stats.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]]).logpdf(code).mean()
    assert fit_prior(code, 8).log_prob(code[None]).mean() == pytest.approx(truth, abs=0.01)
