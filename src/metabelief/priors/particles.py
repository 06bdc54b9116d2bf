"""A particle belief for any prior that states its likelihood."""

from metabelief.beliefs.particles import ParticleBelief
from metabelief.core.arrays import whole
from metabelief.core.limits import LIMITS, check_limit
from metabelief.core.seeds import Seed, generator
from metabelief.priors.base import Prior
from metabelief.priors.base import prior as named
from metabelief.priors.tabular import TabularPrior

_DEFAULT = 8192


def particle_belief(
    prior: str | Prior,
    *,
    tasks: int | None = None,
    particles: int | None = None,
    seed: Seed = 0,
    **sizes: int,
) -> ParticleBelief:
    """The posterior by importance sampling, before any observation.

    There are 8,192 particles by default, or fewer where worlds are large. They are never the tasks that the
    same `seed` gives elsewhere.
    """
    source = named(prior).resized(**sizes)
    if not isinstance(source, TabularPrior):
        raise ValueError(
            f"{source.name} has no likelihood, which particles need: subclass metabelief.TabularPrior and "
            "write `worlds`, or use a learned belief, which needs only draws"
        )
    space = source.space
    entries = space.inputs * space.moves * len(space.values)
    if particles is None:
        particles = max(min(_DEFAULT, LIMITS["table entries"] // (2 * entries)), 1)
    check_limit("particles", whole("particles", particles))
    check_limit("world entries", 3 * particles * entries, "Use fewer particles.")
    return ParticleBelief.over(
        source.worlds(source.sample_tasks(particles, generator(seed, "particles"))), tasks
    )
