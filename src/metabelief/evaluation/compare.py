"""`compare`: how close a learned belief is to Bayes, and what the gap costs."""

from collections.abc import Sequence
from functools import partial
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
from metabelief.evaluation.pictures import draw_fans, draw_posteriors
from metabelief.evaluation.plan import plan
from metabelief.evaluation.play import played_histories
from metabelief.evaluation.questions.base import Questions
from metabelief.evaluation.questions.functions import FunctionQuestions
from metabelief.evaluation.report import Report, Result, short_name
from metabelief.evaluation.subjects import learned_belief, prior_of, reference_belief
from metabelief.histories.amounts import with_shape
from metabelief.histories.behaviours import BEHAVIOURS
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.model.network import Network
from metabelief.planners.base import planner
from metabelief.priors import base
from metabelief.priors.check import check_contract

_PICTURED = 4  # history lengths in a picture of paths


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
    kind = kind_of(prior).questions

    def beliefs_for(source: base.Prior) -> dict[str, Any]:
        made = {"learned": learned_belief(model, source)}
        if reference != "none":
            made[reference] = reference_belief(source, reference, particles=particles, seed=seed)
        return made

    beliefs = beliefs_for(prior)
    usual = kind.defaults(prior, model, beliefs["learned"], reference)
    tasks, horizon = tasks or usual.tasks, horizon or usual.horizon
    lengths = sorted({whole("a length", n, least=0) for n in (usual.lengths if lengths is None else lengths)})
    if not lengths or lengths[-1] > usual.longest:
        raise ValueError(
            f"lengths must be a list of numbers up to {usual.longest:,}, for this model and prior"
        )
    histories: Any = behaviour
    if behaviour not in kind.behaviours:
        if kind is not Questions or prior.overrides("drift"):
            catalog.check_name("behaviour", behaviour, ("mixed", *BEHAVIOURS))
            raise ValueError("for this prior, behaviour must be mixed")
        histories = played_histories(prior, beliefs["learned"], planner(behaviour), seed)
    values = measure(prior, beliefs, tasks, lengths, histories, seed)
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
    if kind in _PICTURES:
        _PICTURES[kind](report, prior, model, beliefs_for, lengths, seed)
    return comparison(values, losses, report)


def _losses(prior: base.Prior, belief: Belief, horizon: int, tasks: int, seed: int) -> pd.Series:
    """Thompson's regret on each task, or where there is no oracle, minus its return."""
    played = plan(prior, belief=belief, planner="thompson", horizon=horizon, tasks=tasks, seed=seed)
    rows = played.tables["tasks.csv"]
    return rows["expected_regret"] if "expected_regret" in rows else -rows["return"]


def _fans(report: Report, prior: Any, model: Model, beliefs_for: Any, lengths: list[int], seed: int) -> None:
    note = "Paths that each belief imagines for one task, under the same actions. The black one is the truth."
    draw = partial(draw_fans, prior, beliefs_for(prior), lengths[:_PICTURED], seed)
    report.figure("Predicted paths", draw, note, wide=True)


def _posteriors(
    report: Report, prior: Any, model: Model, beliefs_for: Any, lengths: list[int], seed: int
) -> None:
    """Along a line, if the prior has a form that can be drawn."""
    if prior.space.max_inputs and model.space.to_json()["max_inputs"]:
        prior = prior.resized(inputs=1)
    if prior.space.contexts or (prior.space.inputs == 1 and not any(prior.space.levels)):
        note = "Means with 90% intervals, on fresh tasks. The dotted line is the truth."
        report.figure("Posteriors", partial(draw_posteriors, prior, beliefs_for(prior), seed), note)


_PICTURES = {Questions: _fans, FunctionQuestions: _posteriors}
