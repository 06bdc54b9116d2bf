"""A particle belief for any prior that states its likelihood."""

from functools import partial
from typing import Any

import numpy as np
import torch

from metabelief.beliefs.base import Belief, batch_size
from metabelief.beliefs.particle_curves import CurveParticles
from metabelief.beliefs.particles import ParticleBelief
from metabelief.core.arrays import whole
from metabelief.core.limits import LIMITS, check_limit
from metabelief.core.seeds import Seed, generator
from metabelief.priors.base import Prior, Tasks, take
from metabelief.priors.base import prior as named
from metabelief.priors.features import FeaturePrior
from metabelief.priors.tabular import TabularPrior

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
    if isinstance(source, FeaturePrior):
        return _curves(source, tasks, particles or _DEFAULT, rng)
    if not isinstance(source, TabularPrior):
        raise _no_likelihood(source, "subclass metabelief.TabularPrior and write `worlds`")
    space = source.space
    entries = space.inputs * space.branching * len(space.values)
    particles = particles or max(min(_DEFAULT, LIMITS["table entries"] // (2 * entries)), 1)
    check_limit("world entries", 3 * particles * entries, "Use fewer particles.")
    return ParticleBelief.over(source.worlds(source.sample_tasks(particles, rng)), tasks)


def _curves(prior: FeaturePrior, tasks: int | None, particles: int, rng: np.random.Generator) -> Belief:
    if type(prior).observe is not FeaturePrior.observe:
        raise _no_likelihood(prior, "state a normal `noise` in place of `observe`")
    size = batch_size(tasks)
    check_limit("world entries", size * particles, "Use fewer particles or tasks.")
    even = torch.zeros(particles, dtype=torch.float64).log_softmax(0).expand(size, -1)
    evaluate = partial(_evaluate, prior, prior.sample_tasks(particles, rng))
    return CurveParticles(prior.space, tasks, evaluate, even, prior.space.empty_history(size))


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
