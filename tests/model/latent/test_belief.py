"""The shipped latent models, against closed forms, exact beliefs and the simulators themselves."""

import numpy as np
import pytest
import torch

import metabelief as mb
from metabelief.histories.trajectories import sample_trajectories


def played(prior, tasks, steps):
    return sample_trajectories(prior, tasks, steps, np.random.default_rng(5), anywhere=False).rows


@pytest.mark.parametrize("proposes", [True, False])
def test_the_gains_predictive_is_the_conjugate_one_in_any_grouping_of_rows(proposes):
    model = mb.load("unknown_gain")
    model.network.proposes = proposes
    action, change = np.array([[1.0], [-0.5], [0.8]]), np.array([[-1.2], [0.3], [-0.5]])
    rows = {"state": np.full((3, 1), 2), "action": action, "next_state": 2 + change}
    rows["reward"] = -((2 + change) ** 2 + 0.1 * action**2)[:, 0]
    stepwise = model.belief()
    for row in range(3):
        stepwise = stepwise.update(**{name: column[row] for name, column in rows.items()})
    precision = 1 + (action**2).sum() / 0.25
    gain = (action * change).sum() / 0.25 / precision
    for belief in (stepwise, model.belief().update(**rows)):
        reached = belief.predict(state=[1], action=[2]).next_state
        assert reached.mean.item() == pytest.approx(1 + 2 * gain, abs=0.08)
        assert reached.stddev.item() == pytest.approx(np.sqrt(0.25 + 4 / precision), rel=0.06)
        assert not belief.outside_prior


def test_eight_unknowns_are_inferred_as_by_linear_regression():
    prior, rng = mb.prior("linear_system"), np.random.default_rng(0)
    rows = played(prior, 3, 24)
    exact, learned = (
        each.absorb(rows[:, :16])
        for each in (prior.exact_belief(tasks=3), mb.load(prior.name).belief(tasks=3))
    )
    inputs = {"state": rows.state[:, 16:], "action": rows.action[:, 16:]}
    outcomes = [exact.imagine(*inputs.values(), rng).next_state for _ in range(4)]
    truth, ours = (each.predict(**inputs).next_state for each in (exact, learned))
    gaps = torch.stack([truth.log_prob(value) - ours.log_prob(value) for value in outcomes])
    assert gaps.mean() < 0.02 + 2 * gaps.std() / gaps.numel() ** 0.5


@pytest.mark.parametrize("side", [-1, 1])
def test_the_hint_settles_which_door_pays(side):
    blank, at_door = mb.load("signpost").belief(), {"state": [0.6, 0.5, 0], "action": [1, 1]}
    told = blank.update(state=[0, -0.38, 0], action=[0, -1], reward=-0.01, next_state=[0, -0.48, side])
    assert abs(blank.predict(**at_door).reward.mean) < 0.1
    assert told.predict(**at_door).reward.mean.item() == pytest.approx(side - 0.01, abs=0.05)
    assert told.predict(**at_door).terminated.mean > 0.95


@pytest.mark.parametrize(("name", "steps"), [("machine_wear", 20), ("drifting_bandit", 210)])
def test_a_table_is_close_to_exact_at_every_input_even_past_the_horizon(name, steps):
    prior = mb.prior(name)
    rows = played(prior, 1, steps)
    exact, learned = (
        each.absorb(rows) for each in (prior.exact_belief(tasks=1), mb.load(name).belief(tasks=1))
    )
    p, q, blank = (
        each.forecast(*exact.every_input()).outcome_probs().flatten(2)
        for each in (exact, learned, prior.exact_belief(tasks=1))
    )
    ours, ignorant = ((p.xlogy(p) - p.xlogy(other)).sum(-1).mean() for other in (q, blank))
    assert ours < min(0.005, ignorant / 4)


def test_smoothing_keeps_the_shape_of_a_prior_predictive_that_is_far_from_normal():
    prior, rng, size = mb.prior("pendulum"), np.random.default_rng(0), 20_000
    state, action = np.tile([1.0, 0, 0], (size, 1)), np.full((size, 1), 2.0)
    speeds = prior.step(prior.sample_tasks(size, rng), state, action, rng)[1][:, 2]
    reached = mb.load("pendulum").belief().predict(state=state[0], action=action[0]).next_state
    for level in (-0.6, -0.25, -0.04, 0.04, 0.25, 0.6):  # the wiring leaves a gap about zero
        assert reached.cdf(level)[0, 2].item() == pytest.approx((speeds < level).mean(), abs=0.02)


@pytest.mark.parametrize(("mass", "outside"), [(1, False), (2, True)])
def test_a_mass_outside_the_prior_is_noticed_and_predictions_stay_honest(mass, outside):
    rows = played(mb.prior("pendulum", mass=(mass, mass), length=(0.7, 1)), 2, 48)
    belief, future = mb.load("pendulum").belief(tasks=2).absorb(rows[:, :32]), rows[:, 32:]
    assert belief.outside_prior.tolist() == [outside] * 2
    speed = belief.predict(state=future.state, action=future.action).next_state.marginal(2)
    errors = (speed.mean - future.next_state[..., 2]).abs()
    assert (errors < 3 * speed.stddev + 1e-6).double().mean() > 0.9
    assert outside or errors.median() < 0.005


def test_a_world_outside_the_prior_errs_the_same_way_at_every_step():
    rows = played(mb.prior("pendulum", mass=(2, 2), length=(0.7, 1)), 1, 16)[0]
    worlds = mb.load("pendulum").belief().update(**vars(rows)).sample_worlds(200, seed=0)
    first, second = (worlds.step([0, 1, 0], [0], seed=seed).next_state[:, 2] for seed in (1, 2))
    assert (first - second).abs().median() < 0.1 * (first - first.median()).abs().median()


def test_a_long_history_keeps_few_particles_and_a_sharp_posterior():
    prior = mb.prior("unknown_gain")
    rows = played(prior, 1, 300)
    exact, learned = (
        each.absorb(rows) for each in (prior.exact_belief(tasks=1), mb.load(prior.name).belief(tasks=1))
    )
    truth, ours = (each.predict(state=[[[3]]], action=[[[1]]]).next_state for each in (exact, learned))
    assert learned.particles.code.shape[1] == 256
    assert (ours.mean - truth.mean).abs() < 0.05
    assert (ours.stddev / truth.stddev - 1).abs() < 0.05
