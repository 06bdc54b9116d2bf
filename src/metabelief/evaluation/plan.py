"""Run a planner on tasks drawn from a prior, or on a fixed domain, and score it."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from metabelief.beliefs.base import Belief
from metabelief.core import catalog
from metabelief.core.arrays import whole
from metabelief.core.limits import check_limit
from metabelief.core.problem import Problem
from metabelief.evaluation.plan_report import plan_result
from metabelief.evaluation.play import play
from metabelief.evaluation.report import Result, short_name
from metabelief.evaluation.subjects import prior_of, starting_belief
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.model.network import Network
from metabelief.planners import base as planners
from metabelief.priors import base as priors
from metabelief.priors import domains
from metabelief.priors.check import stated_problem


def plan(
    prior: str | priors.Prior | None = None,
    *,
    domain: str | domains.Domain | None = None,
    belief: str | Belief | Model | None = None,
    model: str | Path | Model | None = None,
    network: str | type[Network] | None = None,
    planner: str | planners.Planner = "auto",
    problem: Problem | None = None,
    tasks: int | None = None,
    particles: int | None = None,
    device: str = "cpu",
    seed: int = 0,
    **rules: Any,
) -> Result:
    """Play `tasks` tasks. One seed gives the same tasks and the same noise, whatever the planner or belief.

    Args:
        prior: where the tasks come from; by default, the model's.
        domain: instead of a prior, one fixed MDP, played `tasks` times under its stated prior.
        belief: "learned", "exact", "particles", or a single Belief to start from. By default the model's, else
            the exact one for a domain, else the prior's shipped model if it has one, else the exact one.
        model: for belief="learned". With another belief, it only says which prior is the default.
        network: the class of the model's network, if it is your own, as for `load`.
        problem: by default the prior's or the domain's. `rules`, such as `horizon=50`, override its parts.
        tasks: by default 200 from a prior, and 10 runs of a domain.
        particles: how many, with belief="particles".
        device: where a model that this loads runs, such as "cuda". Planners run on the CPU.
    """
    whole("seed", seed, 0)
    if prior is not None and domain is not None:
        raise ValueError("give a prior or a domain, not both: a domain states its own prior")
    if isinstance(belief, Model):
        belief, model = "learned", belief
    if network is not None and model is None:
        raise ValueError("network is the class of a saved model's network, so it needs model too")
    loaded = None if model is None else load(model, device=device, network=network)
    fixed = None if domain is None else domains.domain(domain)
    if fixed:
        source: priors.Prior = fixed.prior
    elif prior is not None:
        source = priors.prior(prior)
    elif loaded:
        source = prior_of(loaded)
    else:
        raise ValueError("plan needs a prior, a domain or a model")
    problem = stated_problem(fixed or source, **rules) if problem is None else replace(problem, **rules)
    if fixed and problem.score_discount is None:
        problem = replace(problem, score_discount=fixed.score_discount)
    tasks = whole("tasks", (10 if fixed else 200) if tasks is None else tasks)
    check_limit("tasks", tasks)
    check_limit(
        "planned steps", tasks * problem.horizon * problem.block, "Use fewer tasks or a shorter horizon."
    )
    chosen = planners.planner(planner)
    kind, start = starting_belief(
        source, belief, loaded, shipped=not fixed, particles=particles, device=device, seed=seed
    )
    if start.tasks is not None:
        raise ValueError(f"plan starts every task from one single belief; got a batch of {start.tasks}")

    began = time.process_time()
    run = play(domains.OneTask(fixed) if fixed else source, start, chosen, problem, tasks, seed)
    about = {
        "domain" if fixed else "prior": short_name((fixed or source).name),
        "belief": kind,
        "planner": short_name(catalog.origin(chosen)["name"]),
        **({"chosen": run.choice} if run.choice else {}),
        "tasks": tasks,
        "horizon": problem.horizon,
        "discount": problem.discount,
        "objective": problem.objective,
        "seed": seed,
        "regret_is_estimated": run.estimated,
        "offline_seconds": run.offline_seconds,
        "seconds_per_step": (time.process_time() - began - run.offline_seconds) / (tasks * problem.horizon),
    }
    return plan_result(run, start, problem.episode, about)
