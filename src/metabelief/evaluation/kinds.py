"""The one place that asks how much a prior states, and so how sharply beliefs and planners can be judged on it."""

from collections.abc import Callable
from typing import NamedTuple

from metabelief.core.spaces.tabular import Tabular
from metabelief.evaluation.environments.base import Environment
from metabelief.evaluation.environments.finite import FiniteEnvironment
from metabelief.evaluation.environments.functions import FunctionEnvironment
from metabelief.evaluation.pictures import add_fans, add_posteriors
from metabelief.evaluation.questions.base import Questions
from metabelief.evaluation.questions.finite import FiniteQuestions
from metabelief.evaluation.questions.functions import FunctionQuestions
from metabelief.priors.base import Prior
from metabelief.priors.features import FeaturePrior


class Kind(NamedTuple):
    environment: type[Environment]  # for `plan`
    questions: type[Questions]  # for `compare`
    picture: Callable[..., None] | None = None  # adds single tasks to its report


def kind_of(prior: Prior) -> Kind:
    if isinstance(prior.space, Tabular):
        return Kind(FiniteEnvironment, FiniteQuestions)
    if isinstance(prior, FeaturePrior):
        return Kind(FunctionEnvironment, FunctionQuestions, add_posteriors)
    return Kind(Environment, Questions, add_fans)
