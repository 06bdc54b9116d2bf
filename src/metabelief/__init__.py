"""Decisions under uncertainty with meta-learned beliefs.

Names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "ActiveLearner": "study.learner",
    "Agent": "planners.base",
    "Belief": "beliefs.base",
    "BeliefWrapper": "adapters.gym",
    "Domain": "priors.domains",
    "FinitePrior": "priors.tied",
    "GymAgent": "adapters.gym_agent",
    "POMDP": "beliefs.filter",
    "domain": "priors.domains",
    "particle_belief": "priors.particles",
    "FeaturePrior": "priors.features",
    "Features": "core.features",
    "History": "core.history",
    "Integer": "study.space",
    "Model": "model.model",
    "Planner": "planners.base",
    "Prior": "priors.base",
    "Problem": "core.problem",
    "Real": "study.space",
    "Study": "study.study",
    "Tabular": "core.tabular",
    "TabularPrior": "priors.tabular",
    "Worlds": "core.worlds",
    "check_prior": "priors.check",
    "compare": "evaluation.compare",
    "generate": "histories.table",
    "load": "model.folder",
    "make_env": "adapters.gym",
    "plan": "evaluation.plan",
    "planner": "planners.base",
    "prior": "priors.base",
    "prior_from_logs": "logs.prior",
    "train": "training.run",
}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    pass


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metabelief' has no attribute {name!r}")
    return getattr(import_module(f"metabelief.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
