"""The simulator priors against their definitions, and their exact beliefs against brute force."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import metabelief as mb
from metabelief.priors.base import take

VECTORS = ["unknown_gain", "linear_system", "semicircle", "signpost", "pendulum"]


@cache
def named(name):
    return mb.prior(name, **{"pendulum": {"noise": 0.03}}.get(name, {}))


def played(prior, size, steps, seed=0, fresh=False):
    """Tasks, and their histories under random play; with `fresh`, from a new state at every step."""
    rng, rows = np.random.default_rng(seed), []
    tasks = prior.sample_tasks(size, rng)
    state = prior.checked_reset(tasks, rng)
    for _ in range(steps):
        state = prior.checked_reset(tasks, rng, anywhere=True) if fresh else state
        action = prior.space.action.sample((size,), rng)
        outcome = prior.checked_step(tasks, state, action, rng)
        rows.append(prior.space.rows(state, action, outcome))
        state = outcome.next_state
    return tasks, mb.History.extend(*rows)


def scripted(prior, task, policy):
    """The total reward of a policy, over the first episode."""
    rng, total, problem = np.random.default_rng(0), 0.0, prior.problem()
    state = prior.checked_reset(task, rng)
    for step in range(problem.episode or problem.horizon):
        reward, state, ended = prior.checked_step(task, state, np.array([policy(step, state[0])], float), rng)
        total += reward[0]
        if ended[0]:
            break
    return total


def test_the_pendulum_is_gymnasiums():
    tasks, history = played(mb.prior("pendulum"), 40, 1, fresh=True)
    env = gym.make("Pendulum-v1").unwrapped
    for (env.m, env.l, wiring), row in zip(tasks, (history[task, 0] for task in range(40)), strict=True):
        env.state = np.array([np.arctan2(row.state[1].item(), row.state[0].item()), row.state[2]])
        observation, reward, *_ = env.step(wiring * row.action.numpy())
        assert (*row.next_state.tolist(), row.reward.item()) == pytest.approx(
            (*observation, reward), abs=1e-5
        )


@pytest.mark.parametrize("side", [-1.0, 1.0])
def test_reading_the_signpost_earns_the_optimum(side):
    hints = []

    def policy(step, state):
        hints.append(state[2])
        return (0, -1) if step < 4 else (hints[4] * (step < 11), 1)

    assert scripted(named("signpost"), np.array([[side]]), policy) == pytest.approx(0.88)


def test_a_known_goal_on_the_semicircle_earns_the_published_total():
    angles = np.pi * (np.arange(40) + 0.5) / 40
    goals = np.stack([np.cos(angles), np.sin(angles)], -1)
    prior, state, total = named("semicircle"), np.zeros((40, 2)), 0
    for _ in range(100):
        action = ((goals - state) / 0.1).clip(-1, 1)
        reward, state = prior.step(angles[:, None], state, action, np.random.default_rng(0))
        total += 3 * reward.mean()
    assert total == pytest.approx(280.1, abs=0.3)


def test_the_unknown_gains_predictive_is_the_integral_over_the_gain():
    _, history = played(named("unknown_gain"), 1, 4)
    x, u, reached = (part.flatten().numpy() for part in (history.state, history.action, history.next_state))
    gains = np.linspace(-6, 6, 4001)
    each = (
        stats.norm.logpdf(reached, x + gains[:, None] * u, 0.5).cumsum(1) + stats.norm.logpdf(gains)[:, None]
    )
    belief = named("unknown_gain").exact_belief().absorb(history[:, :3])
    predicted = belief.predict(state=[x[3:]], action=[u[3:]])
    assert predicted.next_state.log_prob(
        torch.tensor([reached[3:].tolist()], dtype=torch.float64)
    ).item() == pytest.approx(logsumexp(each[:, 3]) - logsumexp(each[:, 2]))
    reward = softmax(each[:, 2]) @ (-((x[3] + gains * u[3]) ** 2) - 0.25 - 0.1 * u[3] ** 2)
    assert predicted.reward.mean.item() == pytest.approx(
        reward, abs=4 * predicted.reward.stddev.item() / 512**0.5
    )


def test_the_linear_systems_worlds_have_the_textbook_posterior():
    _, history = played(named("linear_system"), 1, 3)
    inputs = torch.cat([history.state, history.action], -1)[0].numpy()
    covariance = np.linalg.inv(np.diag(np.array([0.4, 0.4, 1, 1]) ** -2.0) + inputs.T @ inputs / 0.01)
    mean = (covariance @ inputs.T @ history.next_state[0].numpy() / 0.01).T.ravel()
    worlds = named("linear_system").exact_belief().absorb(history).sample_worlds(4000, seed=0)
    white = np.linalg.solve(np.linalg.cholesky(np.kron(np.eye(2), covariance)), (worlds.table.tasks - mean).T)
    assert np.abs(white.mean(1)).max() < 4 / 4000**0.5
    assert np.abs(np.cov(white) - np.eye(8)).max() < 4 * (2 / 4000) ** 0.5


def test_an_unstable_system_leaves_the_posterior_calibrated():
    prior, rng = named("linear_system"), np.random.default_rng(0)
    task, state, belief = np.array([[1.1, 0.3, 1, 0, 0, 0.5, 0.5, 1]]), np.ones((1, 2)), prior.exact_belief()
    for _ in range(256):  # the state grows to 1e10
        action = rng.uniform(-1, 1, (1, 2))
        reward, reached = prior.step(task, state, action, rng)
        belief, state = belief.update(state=state, action=action, reward=reward, next_state=reached), reached
    drawn = belief.sample_worlds(500, seed=0).table.tasks
    assert (np.abs(drawn.mean(0) - task) < 4 * drawn.std(0)).all()


def test_the_pendulums_quadrature_matches_importance_sampling_even_at_the_top_speed():
    prior = named("pendulum")
    _, history = played(prior, 1, 3, fresh=True)
    rows = {"state": [[0, 1, 7.4]], "action": [[1]], "reward": [0], "next_state": [[0, 1, 8]]}
    history = history[:, :2].extend(prior.space.read_history(None, count=None, **rows), history[:, 2:])
    mass, length, wiring = prior.sample_tasks(200_000, np.random.default_rng(1)).T[..., None]
    (_, sin, speed), torque, seen = (
        history.state[0].numpy().T,
        history.action[0, :, 0].numpy(),
        history.next_state[0, :, 2].numpy(),
    )
    mean = speed + 0.05 * (15 * sin / length + 3 * wiring * torque / (mass * length**2))
    each = np.where(seen == 8, stats.norm.logsf(8, mean, 0.03), stats.norm.logpdf(seen, mean, 0.03)).cumsum(1)
    for row in range(4):
        belief, last = prior.exact_belief().absorb(history[:, :row]), history[0, row : row + 1]
        found = (
            belief.predict(state=last.state, action=last.action).next_state.log_prob(last.next_state).item()
        )
        before = logsumexp(each[:, row - 1]) if row else np.log(len(each))
        error = np.sqrt((softmax(each[:, row]) ** 2).sum())
        assert found == pytest.approx(logsumexp(each[:, row]) - before, abs=4 * error)


def test_on_the_semicircle_a_miss_removes_an_arc_and_a_hit_leaves_two_goals():
    top = {"state": [[0, 1]], "action": [[0, 0]]}
    belief, arc = named("semicircle").exact_belief(), 4 * np.arcsin(0.1)
    assert belief.predict(**top).reward.log_prob(0.0).exp().item() == pytest.approx(1 - arc / np.pi, abs=1e-4)
    missed = belief.update(**top, reward=[0], next_state=[[0, 1]]).predict(state=[[1, 0]], action=[[0, 0]])
    assert missed.reward.log_prob(0.0).exp().item() == pytest.approx(1 - arc / 2 / (np.pi - arc), abs=1e-4)
    worlds = belief.update(**top, reward=[0.9], next_state=[[0, 1]]).sample_worlds(400, seed=0)
    offset = worlds.table.tasks[worlds.index, 0] - np.pi / 2
    assert np.abs(offset) == pytest.approx(2 * np.arcsin(0.05), abs=0.01)
    assert (offset > 0).mean() == pytest.approx(0.5, abs=4 * 0.5 / 400**0.5)


def test_the_hint_settles_which_door_pays():
    belief, door = named("signpost").exact_belief(), {"state": [[0.7, 0.5, 0]], "action": [[0, 1]]}
    assert belief.predict(**door).reward.log_prob(0.99).exp().item() == pytest.approx(0.5)
    read = belief.update(state=[[0, -0.5, 0]], action=[[0, -1]], reward=[-0.01], next_state=[[0, -0.6, -1]])
    predicted = read.predict(**door)
    assert (predicted.reward.mean.item(), predicted.terminated.mean.item()) == pytest.approx((-1.01, 1))


def test_machine_wears_quadrature_matches_importance_sampling():
    prior, rng = named("machine_wear"), np.random.default_rng(0)
    state, reached = np.array([0, 2, 30, 57]), np.array([2, 3, 34, 59])
    seen = {"state": state, "action": 0, "reward": 1 - (state / 40) ** 2, "next_state": reached}
    rate, growth = np.exp(rng.uniform(np.log(0.3), np.log(4), (20_000, 1))), rng.uniform(0, 2, (20_000, 1))
    wear = stats.poisson(rate * (1 + growth * state / 60))
    weight = softmax(np.where(reached == 59, wear.logsf(58 - state), wear.logpmf(reached - state)).sum(1))
    each = stats.poisson.pmf(np.arange(8), rate * (1 + growth * 45 / 60))
    error = np.sqrt(weight**2 @ (each - weight @ each) ** 2)
    chances = prior.exact_belief().update(**seen).predict(state=45, action=[0, 1]).next_state.probs.numpy()
    assert (np.abs(chances[0, 45:53] - weight @ each) < 4 * error + 1e-4).all()
    assert chances[1, 0] == pytest.approx(1)


def test_the_drifting_bandits_filter_matches_weighted_paths():
    prior, rng = mb.prior("drifting_bandit", persistence=0.8), np.random.default_rng(0)
    arms, wins, pulls = [0, 0, 1, 0, 2, 1], [1, 1, 0, 3, 1, 0], [1, 1, 1, 4, 1, 1]
    logits, weight = rng.standard_normal((100_000, 3)), np.ones(100_000)
    for arm, won, pulled in zip(arms, wins, pulls, strict=True):
        weight *= expit(logits[:, arm]) ** won * expit(-logits[:, arm]) ** (pulled - won)
        logits = 0.8 * logits + 0.6 * rng.standard_normal(logits.shape)
    weight /= weight.sum()
    mean, belief = weight @ expit(logits), prior.exact_belief().update(action=arms, reward=wins, count=pulls)
    sd = np.sqrt(weight @ (expit(logits) - mean) ** 2)
    assert (
        np.abs(belief.predict(action=[0, 1, 2]).reward.mean.numpy() - mean) < 4 * sd * np.linalg.norm(weight)
    ).all()
    assert belief.sample_worlds(4000, seed=0).mean_reward[:, 0].std(0).numpy() == pytest.approx(
        sd, rel=4 / 8000**0.5
    )


@pytest.mark.parametrize("name", [*VECTORS, "machine_wear", "drifting_bandit"])
def test_weighted_worlds_step_as_the_prior_does_and_prefer_their_own_outcomes(name):
    prior, rng = named(name), np.random.default_rng(0)
    _, history = played(prior, 2, 3, fresh=True)
    worlds, log_weight = prior.exact_belief(tasks=2).absorb(history).weighted_worlds(16, rng)
    assert log_weight.shape == worlds.shape == worlds.code.shape[:2]
    assert log_weight.logsumexp(-1).numpy() == pytest.approx(0)
    state, action = history.state[:, None], history.action[:, None]
    drawn = worlds.draw(state, action, rng)
    assert (
        drawn.reward.shape
        == drawn.terminated.shape
        == worlds.log_prob(state, action, drawn).shape
        == (*worlds.shape, 3)
    )
    assert worlds.log_prob(state, action, drawn).min() > -15
    tasks, row = take(worlds.table.tasks, worlds.index[0, :1].repeat(2000).numpy()), history[[0] * 2000, 0]
    rewards = prior.checked_step(tasks, row.state.numpy(), row.action.numpy(), rng).reward
    if name in VECTORS:
        mean = worlds.mean(state, action).reward[0, 0, 0].item()
        assert mean == pytest.approx(rewards.mean(), abs=4 * rewards.std() / 2000**0.5 + 1e-9)


@pytest.mark.parametrize("name", VECTORS)
def test_a_batch_a_fork_and_padding_change_no_answer(name):
    prior = named(name)
    _, history = played(prior, 2, 4, fresh=True)
    padded = history[:, :3].extend(mb.History(**vars(history[:, 3:]) | {"count": torch.zeros(2, 1).double()}))
    last = history[1, 3:]

    def answer(belief):
        predicted = belief.predict(state=last.state, action=last.action)
        return sum(
            getattr(predicted, part).log_prob(getattr(last, part)) for part in prior.informative
        ).item()

    batch = prior.exact_belief(tasks=2).absorb(padded)
    assert answer(batch.fork(2)[2]) == pytest.approx(answer(prior.exact_belief().absorb(history[1:, :3])))
    path = batch.fork(2).rollout(state=last.state[0], action=history.action[0], seed=0)
    assert torch.equal(path.state[:, 1:], path.next_state[:, :-1])
