"""Where the latent network is the better one, and so the default."""

import inspect
from collections.abc import Collection

from metabelief.core.seeds import generator
from metabelief.core.spaces.features import Features
from metabelief.core.spaces.tabular import Tabular
from metabelief.model.latent.network import LatentNetwork
from metabelief.priors.base import Prior

_FEW = 6  # unknowns
_SHARED = 100  # entries of a finite task's table for each unknown, past which sharing beats counting
_LEVELS = 4  # of a whole number; one with more is taken for a label or a seed, which has no neighbours


def default_network(prior: Prior, settings: Collection[str]) -> str:
    """The name of the network to train. `settings` that the latent network lacks ask for the space's own."""
    if prior.network:
        return prior.network
    takes = set(settings) <= set(inspect.signature(LatentNetwork).parameters)
    return (
        "latent"
        if takes and (prior.overrides("drift") or _few_unknowns(prior))
        else prior.space.default_network
    )


def _few_unknowns(prior: Prior) -> bool:
    """Whether a few numbers settle a task, at one size. Other networks serve many sizes, and rewards of any shape."""
    space = prior.space
    if isinstance(space, Tabular):
        most = 0 if space.states == 1 or space.real else min(_FEW, space.entries // _SHARED)
    elif isinstance(space, Features):
        most = 0 if space.scale_free or space.max_inputs or space.max_classes else _FEW
    else:
        return False
    if not most:
        return False
    try:
        parameters = prior.parameter_vectors(prior.sample_tasks(64, generator(0, "unknowns")))
    except (TypeError, ValueError):  # tasks that are not arrays of numbers
        return False
    varying = [column for column in parameters.T if (column != column[0]).any()]
    return 0 < len(varying) <= most and all(
        (column % 1).any() or len(set(column)) <= _LEVELS for column in varying
    )
