"""Do the default settings serve simulators that the design never met: 20 unknowns; a state of 10 dimensions?"""

import argparse
import time

import numpy as np
from simulator_gap import LENGTHS, QUERIES, gaps_by_length, paths, report, without_transformer

import metabelief as mb
from metabelief.beliefs.particles.belief import ParticleBelief
from metabelief.core.history import Step
from metabelief.exact.linear_dynamics import LinearDynamicsBelief
from metabelief.exact.quadrature import grid, midpoints
from metabelief.priors.simulators.base import Simulator, box, normal_log_density


class Noisy(Simulator):
    """The next state is `expected` plus normal noise, and its squared length is the cost."""

    def outcome(self, tasks, state, action, noise):
        reached = self.expected(tasks, state, action) + self.noise * noise
        return Step(-(reached**2).sum(-1), reached, False)

    def log_marginal(self, part, tasks, state, action, value):
        return normal_log_density(value - self.expected(tasks, state, action), self.noise).sum(-1)


class Ecosystem(Noisy):
    """Four species' log abundances. Each responds to all four, with saturation, and to one treatment: 20 unknowns."""

    space = mb.Space(state=box(*[np.inf] * 4), action=box(1), terminated=False)
    rules, informative = {"horizon": 50}, {"next_state": (0, 1, 2, 3)}
    noise, noise_dimensions, column_sd = 0.15, 4, np.array([0.3, 0.3, 0.3, 0.3, 0.5])

    def sample_tasks(self, n, rng):
        return rng.normal(0, self.column_sd, (n, 4, 5)).reshape(n, -1)

    def reset(self, tasks, rng):
        return rng.standard_normal((len(tasks), 4))

    def regression(self, state, action):
        leading = np.broadcast_shapes(state.shape[:-1], action.shape[:-1])
        parts = [np.broadcast_to(part, (*leading, part.shape[-1])) for part in (np.tanh(state), action)]
        return 0.6 * state, np.concatenate(parts, -1)

    def expected(self, tasks, state, action):
        known, regressors = self.regression(state, action)
        return known + np.einsum("...ij,...j->...i", tasks.reshape(*tasks.shape[:-1], 4, 5), regressors)

    def _exact(self, tasks):
        return LinearDynamicsBelief.start(self, tasks)


class Chain(Noisy):
    """Five pendulums joined by springs, with motors at the ends. Their stiffness and their mass are unknown."""

    space = mb.Space(state=box(*[np.inf] * 10), action=box(2, 2), terminated=False)
    rules, informative = {"horizon": 100}, {"next_state": tuple(range(10))}
    noise, noise_dimensions = 0.05, 10

    def at(self, quantiles):
        return np.stack([1 + 3 * quantiles[:, 0], 0.5 * 4 ** quantiles[:, 1]], -1)

    def sample_tasks(self, n, rng):
        return self.at(rng.random((n, 2)))

    def reset(self, tasks, rng):
        return 0.7 * rng.standard_normal((len(tasks), 10))

    def expected(self, tasks, state, action):
        angle, speed, stiffness, mass = state[..., :5], state[..., 5:], tasks[..., :1], tasks[..., 1:]
        stretch = np.diff(angle, 2, prepend=angle[..., :1], append=angle[..., -1:])
        push = stiffness * stretch + action @ np.eye(5)[[0, 4]] - 0.5 * speed
        speed = speed + 0.1 * (push / mass - 3 * np.sin(angle))
        return np.concatenate([angle + 0.1 * speed, speed], -1)

    def _exact(self, tasks):
        return ParticleBelief.over(self.simulators(self.at(grid(midpoints(96), midpoints(96)))), tasks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prior", choices=["Ecosystem", "Chain"])
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--tasks", type=int, default=64)
    parser.add_argument("--longest", type=int, default=256)
    parser.add_argument("--out", required=True, help="a folder for the model")
    options = parser.parse_args()
    prior, lengths = globals()[options.prior](), [length for length in LENGTHS if length <= options.longest]
    model = mb.train(prior, steps=options.steps, out=options.out, progress=False)
    print(f"{time.process_time():.0f} CPU s. {model.card['verdict']}", flush=True)
    beliefs = {
        "latent": lambda tasks: model.belief(tasks=tasks),
        "no transformer": without_transformer(model),
    }
    report(
        prior.name,
        *gaps_by_length(prior, beliefs, paths(prior, options.tasks, lengths[-1] + QUERIES, 1), lengths),
    )
