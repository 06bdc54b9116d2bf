"""A particle belief for any prior that states its likelihood."""

from functools import partial
from typing import Any

import numpy as np

from metabelief.beliefs.base import Belief
from metabelief.beliefs.particles.belief import ParticleBelief
from metabelief.beliefs.particles.features import FeatureParticles
from metabelief.beliefs.particles.finite import Cloud, FiniteParticles
from metabelief.core.arrays import whole
from metabelief.core.limits import LIMITS, check_limit
from metabelief.core.seeds import Seed, generator
from metabelief.core.spaces.tabular import Tabular
from metabelief.priors.base import Prior, Tasks, take
from metabelief.priors.base import prior as named
from metabelief.priors.features import FeaturePrior
from metabelief.priors.simulators.base import simulators
from metabelief.priors.tabular import enumerated_worlds
from metabelief.priors.worlds import PriorWorlds

_DEFAULT = 8192


def particle_belief(
    prior: str | Prior,
    *,
    tasks: int | None = None,
    particles: int | None = None,
    seed: Seed = 0,
    **sizes: Any,
) -> Belief:
    """The posterior by importance sampling, before any observation.

    There are 8,192 particles by default, or fewer where worlds are large. They are never the tasks that the
    same `seed` gives elsewhere.
    """
    source, rng = named(prior).resized(**sizes), generator(seed, "particles")
    if particles is not None:
        check_limit("particles", whole("particles", particles))
    if not source.overrides("log_likelihood"):
        raise _no_likelihood(
            source, "write `log_likelihood`, or subclass metabelief.TabularPrior and write `worlds`"
        )
    if source.overrides("drift"):
        raise ValueError(
            f"{source.name} drifts, and particles stay fixed: use a learned belief, or an exact one"
        )
    space = source.space
    if isinstance(space, Tabular) and (source.overrides("stated_worlds") or not space.real):
        entries = space.inputs * space.branching * len(space.values)
        particles = particles or max(min(_DEFAULT, LIMITS["table entries"] // (2 * entries)), 1)
        check_limit("world entries", 3 * particles * entries, "Use fewer particles.")
        cloud = PriorWorlds.of(source, source.sample_tasks(particles, rng))
        tables = source.stated_worlds(cloud.table.tasks) or enumerated_worlds(cloud)
        return FiniteParticles.start(Cloud(cloud, tables), tasks)
    drawn = source.sample_tasks(particles or _DEFAULT, rng)
    if isinstance(source, FeaturePrior):
        return _over_features(source, drawn, tasks, rng)
    return ParticleBelief.over(simulators(source, drawn), tasks)


def _over_features(prior: FeaturePrior, drawn: Tasks, tasks: int | None, rng: np.random.Generator) -> Belief:
    if type(prior).observe is not FeaturePrior.observe:
        raise _no_likelihood(prior, "state a normal `noise` in place of `observe`")
    first, shape = take(drawn, [0]), (1, 1)
    _evaluate(
        prior, first, np.array([0]), prior.sample_contexts(shape, rng), prior.sample_inputs(first, shape, rng)
    )
    return FeatureParticles(PriorWorlds.of(prior, drawn), tasks, partial(_evaluate, prior, drawn))


def _evaluate(
    prior: FeaturePrior, cloud: Tasks, particle: np.ndarray, state: np.ndarray, action: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    chosen = take(cloud, particle)
    mean = prior.mean_reward(chosen, state, action)
    noise = np.broadcast_to(1.0 if prior.space.classes else prior.noise(chosen, mean), mean.shape)
    if not (noise > 0).all():
        raise _no_likelihood(prior, "give it a `noise` above 0")
    return mean, noise


def _no_likelihood(prior: Prior, advice: str) -> ValueError:
    return ValueError(
        f"{prior.name} has no likelihood, which particles need: {advice}, or use a learned belief, "
        "which needs only draws"
    )
