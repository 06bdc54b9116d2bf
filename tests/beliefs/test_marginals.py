import math

import mpmath
import numpy as np
import pytest
import torch

from metabelief.beliefs import correlated
from metabelief.beliefs.marginals import NormalMixture, Warp, log_excess


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("sign", [None, 1, -1])
def test_a_mixture_agrees_with_the_integrals_of_its_density(sign):
    warp = sign and Warp(tensor(sign), tensor(-1), tensor(2), tensor(0.5, 4))
    distribution = NormalMixture(tensor(0.3, 0.7).log(), tensor(-0.4, 0.5), tensor(0.6, 0.3), warp)
    grid = torch.linspace(-12, 12, 24001, dtype=torch.float64)
    mass = distribution.log_prob(grid).exp() * 1e-3
    assert mass.sum() == pytest.approx(1, abs=1e-5)
    assert distribution.mean.item() == pytest.approx((mass @ grid).item(), abs=2e-3)
    assert distribution.variance.item() == pytest.approx(
        (mass @ (grid - distribution.mean) ** 2).item(), rel=2e-2
    )
    assert mass[grid < distribution.icdf(0.8)].sum() == pytest.approx(0.8, abs=2e-3)
    assert distribution.log_improvement(tensor(1.2)).exp().item() == pytest.approx(
        (mass @ (grid - 1.2).clamp(min=0)).item(), rel=1e-3
    )


@pytest.mark.parametrize("score", [-50, -1, 0, 2, 40, 999, 1e5])
def test_expected_excess_is_right_far_into_the_tail(score):
    with mpmath.workdps(60):
        truth = mpmath.log(mpmath.npdf(score) - score * mpmath.ncdf(-score))
    assert log_excess(tensor(score)).item() == pytest.approx(float(truth), rel=1e-9)


@pytest.mark.parametrize("exact_up_to", [300, 100])
def test_joint_draws_have_the_correlations_asked_for(monkeypatch, exact_up_to):
    monkeypatch.setattr(correlated, "EXACT_UP_TO", exact_up_to)
    monkeypatch.setattr(correlated, "ANCHORS", 60)
    line, draws = torch.linspace(0, 3, 200, dtype=torch.float64), 4000
    truth = torch.exp(-((line[:, None] - line) ** 2))
    normals = correlated.correlated_normals(lambda a, b: truth[a][:, b], 200, draws, np.random.default_rng(0))
    assert (normals.T @ normals / draws - truth).abs().max() < 4.5 * math.sqrt(2 / draws)
