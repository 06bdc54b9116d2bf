import numpy as np
import pytest

import metabelief as mb
from metabelief.histories.features import draw_points
from metabelief.priors.continuous.curves import Steps


@pytest.mark.parametrize("name", ["gp_rbf_1d", "steps", "linear_bandit", "functions", "classifiers"])
def test_every_size_of_a_prior_keeps_the_contract(name):
    rng = np.random.default_rng(0)
    for _ in range(4):
        prior = mb.prior(name).varied(rng)
        mb.check_prior(prior)
        drawn = draw_points(prior, np.array([0, 3, 9]), 4, rng)
        assert drawn.seen.count.sum(1).tolist() == [0, 3, 9]
        assert drawn.mean.isfinite().all()


def test_the_fourier_series_has_the_rbf_covariance():
    prior, tasks = mb.prior("gp_rbf_1d", lengthscale=(0.4, 0.4), signal=(0.5, 0.5)), 20_000
    line = np.array([-2, -1.8, -1.3, 0, 2])
    points = np.tile(line[:, None], (tasks, 1, 1))
    values = prior.mean_reward(prior.sample_tasks(tasks, np.random.default_rng(0)), points[..., :0], points)
    truth = 0.25 * np.exp(-((line[:, None] - line) ** 2) / (2 * 0.4**2))
    assert np.abs(np.cov(values.T) - truth).max() < 4 * 0.25 * np.sqrt(2 / tasks)


def test_behaviour_sees_only_what_the_history_shows():
    class Deafening(Steps):  # outcomes then say nothing of the task, so neither may the inputs
        def noise(self, tasks, mean):
            return 1e6

    tasks = 4000
    drawn = draw_points(
        Deafening(), np.r_[24, np.full(tasks - 1, 4)], 1, np.random.default_rng(0), adaptive=1
    )
    assert abs(drawn.mean.var() - 1) < 4 * np.sqrt(2 / tasks)


def test_the_checker_names_noise_in_the_mean():
    class Restless(Steps):
        def mean_reward(self, tasks, state, action):
            return np.random.default_rng().random(action.shape[:2])

    with pytest.raises(ValueError, match="put noise in `noise`"):
        mb.check_prior(Restless())
