"""`compare`: how close a learned belief is to Bayes, and what the gap costs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from metabelief.beliefs.pooled import PooledBelief
from metabelief.beliefs.tabular import TabularBelief
from metabelief.core import catalog
from metabelief.core.arrays import whole
from metabelief.core.limits import check_limit
from metabelief.core.tabular import Tabular
from metabelief.evaluation.compare_report import comparison
from metabelief.evaluation.lengths import JOINT_STEPS, LONGEST_WALK, Trial
from metabelief.evaluation.plan import plan
from metabelief.evaluation.report import Result
from metabelief.evaluation.subjects import check_match, prior_of
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.priors import base
from metabelief.priors.check import check_contract
from metabelief.priors.particles import particle_belief
from metabelief.priors.tabular import TabularPrior

_SHORT = (0, 1, 3, 10, 25, 100)
_LONG = (1_000, 100_000, 10_000_000)
_INPUTS_BUDGET = 2_560  # tasks × inputs by default


def compare(
    model: str | Path | Model,
    prior: str | base.Prior | None = None,
    *,
    reference: str = "auto",
    particles: int | None = None,
    tasks: int | None = None,
    lengths: Sequence[int] | None = None,
    behaviour: str = "mixed",
    horizon: int | None = None,
    seed: int = 0,
) -> Result:
    """Measure `model` on fresh tasks from `prior`, by default the one that it was trained on.

    `reference` is "exact", "particles" or "none"; "auto" is exact where the prior has an exact belief, and
    otherwise none, which leaves the measures that need no reference. Regret is over `horizon` steps.
    """
    catalog.check_name("reference", reference, ("auto", "exact", "particles", "none"))
    model = load(model)
    prior = prior_of(model) if prior is None else base.prior(prior)
    check_contract(prior)
    check_match(model, prior)
    if tasks is not None:
        check_limit("tasks", whole("tasks", tasks, least=2))
    if particles is not None and reference != "particles":
        raise ValueError("a number of particles needs reference=particles")
    if reference == "auto":
        reference = "exact" if prior.has_exact_belief else "none"
    if not isinstance(space := prior.space, Tabular):
        from metabelief.evaluation.compare_features import compare_features

        given = {"tasks": tasks, "lengths": lengths, "horizon": horizon}
        chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return compare_features(model, prior, reference=reference, seed=seed, **chosen)

    learned = cast(TabularBelief, model.belief(actions=space.actions))
    truth = (
        None
        if reference == "none"
        else prior.exact_belief()
        if reference == "exact"
        else particle_belief(prior, particles=particles, seed=seed)
    )
    longest = _longest(model, prior, learned)
    if lengths is None:
        lengths = [
            n for n in (*_SHORT, *_LONG) if n <= (min(longest, 1000) if reference == "particles" else longest)
        ]
    lengths = sorted({whole("a length", length, least=0) for length in lengths})
    if not lengths or lengths[-1] > longest:
        raise ValueError(f"lengths must be a list of numbers up to {longest:,}, for this model and prior")
    tasks = tasks or int(np.clip(_INPUTS_BUDGET // space.inputs, 24, 256))
    horizon = horizon or min(prior.problem().horizon, 100, longest)

    beliefs = {"learned": learned} if truth is None else {"learned": learned, reference: truth}
    values = Trial(prior, learned, cast(TabularBelief | None, truth), reference).run(
        tasks, lengths, behaviour, seed
    )
    played = tasks if isinstance(learned, PooledBelief) else min(tasks, 32)  # each world is a long rollout
    regrets = {name: _regrets(prior, belief, horizon, played, seed) for name, belief in beliefs.items()}
    facts = {
        "model": model.source or repr(model),
        "prior": prior.name,
        "reference": reference,
        "tasks": tasks,
    }
    facts |= {"behaviour": behaviour, "horizon": horizon, "seed": seed}
    return comparison(values, pd.DataFrame(regrets), facts)


def _longest(model: Model, prior: base.Prior, learned: TabularBelief) -> int:
    """The longest history that the model can read, and that the prior can give quickly."""
    if not isinstance(learned, PooledBelief):
        return max(0, min(LONGEST_WALK, model.card["network"]["settings"]["context"] - JOINT_STEPS))
    return 10**9 if isinstance(prior, TabularPrior) else 10_000


def _regrets(prior: base.Prior, belief: Any, horizon: int, tasks: int, seed: int) -> pd.Series:
    rows = plan(prior, belief=belief, planner="thompson", horizon=horizon, tasks=tasks, seed=seed).tables[
        "tasks.csv"
    ]
    return rows["expected_regret" if "expected_regret" in rows else "regret"]
