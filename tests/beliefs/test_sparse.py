"""The sparse Dirichlet against a sum over every support."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
import torch
from scipy.special import gammaln

from metabelief.beliefs.sparse import SparseDirichlet

FAMILY = SparseDirichlet(concentration=0.3, decay=1.5)
COUNTS = [[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [0, 7, 0, 2, 0], [3, 1, 1, 4, 2], [0, 0, 900, 0, 0]]


def evidence(counts):
    """The chance of one sequence with these counts."""
    counts, total = np.array(counts), 0.0
    sizes = np.arange(1, 6) ** -1.5 / (np.arange(1, 6) ** -1.5).sum()
    for k in range(1, 6):
        for support in combinations(range(5), k):
            inside = counts[list(support)]
            if inside.sum() == counts.sum():
                within = (gammaln(inside + 0.3) - gammaln(0.3)).sum()
                within += gammaln(0.3 * k) - gammaln(0.3 * k + counts.sum())
                total += sizes[k - 1] / comb(5, k) * np.exp(within)
    return total


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def test_predictive():
    expected = [[evidence(row + more) / evidence(row) for more in np.eye(5)] for row in np.array(COUNTS)]
    torch.testing.assert_close(FAMILY.predictive(tensor(COUNTS)), tensor(expected))


def test_marginal_likelihood():
    more = np.array([0, 2, 0, 0, 1])
    expected = [np.log(evidence(row + more) / evidence(row)) for row in np.array(COUNTS)]
    torch.testing.assert_close(FAMILY.log_marginal(tensor(COUNTS), tensor(more)), tensor(expected))


def test_moments_of_a_weighted_sum():
    values = np.array([3.0, -1, 0, 2, 7])
    mean, variance = FAMILY.moments(tensor(COUNTS), tensor(values))
    for row, counts in enumerate(np.array(COUNTS)):
        pairs = np.array([[evidence(counts + one + two) for one in np.eye(5)] for two in np.eye(5)])
        pairs /= evidence(counts)
        assert mean[row] == pytest.approx(pairs.sum(0) @ values)
        assert variance[row] + mean[row] ** 2 == pytest.approx(values @ pairs @ values)


@pytest.mark.parametrize("counts", COUNTS[:4])
def test_draws_have_the_posterior_second_moments(counts):
    draws = FAMILY.draw(tensor(counts).expand(40_000, -1), np.random.default_rng(0)).numpy()
    products = draws[:, :, None] * draws[:, None]
    expected = [[evidence(counts + one + two) / evidence(counts) for one in np.eye(5)] for two in np.eye(5)]
    assert (np.abs(products.mean(0) - expected) < 4 * products.std(0) / np.sqrt(len(draws))).all()
