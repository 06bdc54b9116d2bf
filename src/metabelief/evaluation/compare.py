"""`compare`: how close a learned belief is to Bayes, and what the gap costs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from metabelief.beliefs.base import Belief
from metabelief.core import catalog
from metabelief.core.arrays import whole
from metabelief.core.limits import check_limit
from metabelief.evaluation.compare_report import comparison
from metabelief.evaluation.kinds import kind_of
from metabelief.evaluation.measures import measure
from metabelief.evaluation.plan import plan
from metabelief.evaluation.play import played_histories
from metabelief.evaluation.report import Report, Result, short_name
from metabelief.evaluation.subjects import learned_belief, prior_of, reference_belief
from metabelief.histories.amounts import with_shape
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.model.network import Network
from metabelief.planners.base import planner
from metabelief.priors import base
from metabelief.priors.check import check_contract


def compare(
    model: str | Path | Model,
    prior: str | base.Prior | None = None,
    *,
    network: str | type[Network] | None = None,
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
    `behaviour` makes the histories. With vector states it is random play, or else the planner that it names.
    `network` is the class of a network of your own, as for `load`.
    """
    catalog.check_name("reference", reference, ("auto", "exact", "particles", "none"))
    model = load(model, network=network)
    prior = prior_of(model) if prior is None else base.prior(prior)
    check_contract(prior)
    prior = with_shape(prior, model.space.reward)
    if tasks is not None:
        check_limit("tasks", whole("tasks", tasks, least=2))
    if particles is not None and reference != "particles":
        raise ValueError("a number of particles needs reference=particles")
    if reference == "auto":
        reference = "exact" if prior.has_exact_belief else "none"
    _, questions, picture = kind_of(prior)

    def beliefs_for(source: base.Prior) -> dict[str, Any]:
        made = {"learned": learned_belief(model, source)}
        if reference != "none":
            made[reference] = reference_belief(source, reference, particles=particles, seed=seed)
        return made

    beliefs = beliefs_for(prior)
    usual = questions.defaults(prior, model, beliefs["learned"], reference)
    tasks, horizon = tasks or usual.tasks, horizon or usual.horizon
    lengths = sorted({whole("a length", n, least=0) for n in (usual.lengths if lengths is None else lengths)})
    if not lengths or lengths[-1] > usual.longest:
        raise ValueError(
            f"lengths must be a list of numbers up to {usual.longest:,}, for this model and prior"
        )
    histories: Any = behaviour
    if behaviour not in questions.behaviours:
        if not questions.takes_planners or prior.overrides("drift"):
            allowed = " or ".join(questions.behaviours)
            raise ValueError(f"for this prior, behaviour must be {allowed}; got {behaviour!r}")
        histories = played_histories(prior, beliefs["learned"], planner(behaviour), seed)
    values = measure(questions, prior, beliefs, tasks, lengths, histories, seed)
    players = {} if prior.problem().objective == "learn" else beliefs
    losses = {
        name: _losses(prior, belief, horizon, min(tasks, usual.played), seed)
        for name, belief in players.items()
    }
    facts = {
        "model": short_name(str(model.source or repr(model))),
        "prior": short_name(prior.name),
        "reference": reference,
        "tasks": tasks,
        "behaviour": behaviour,
        "horizon": horizon,
        "seed": seed,
    }
    report = Report(f"A learned belief on {facts['prior']}", facts)
    if picture:
        picture(report, prior, model.space, beliefs_for, lengths, seed)
    return comparison(values, losses, report)


def _losses(prior: base.Prior, belief: Belief, horizon: int, tasks: int, seed: int) -> pd.Series:
    """Thompson's regret on each task, or where there is no oracle, minus its return."""
    played = plan(prior, belief=belief, planner="thompson", horizon=horizon, tasks=tasks, seed=seed)
    rows = played.tables["tasks.csv"]
    return rows["expected_regret"] if "expected_regret" in rows else -rows["return"]
