"""Run a planner on tasks drawn from a prior, or on a fixed domain, and score it."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from metabelief.beliefs.base import Belief
from metabelief.beliefs.tabular import TabularBelief
from metabelief.core import catalog
from metabelief.core.arrays import whole
from metabelief.core.cores import cores, spread
from metabelief.core.limits import check_limit
from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.seeds import generator
from metabelief.core.space import Space
from metabelief.core.tabular import Tabular
from metabelief.evaluation.plan_report import Played, plan_result
from metabelief.evaluation.play import Match
from metabelief.evaluation.report import Result
from metabelief.evaluation.subjects import check_match, prior_of
from metabelief.evaluation.tasks import SimulatedTruth, StatedTruth, Truth
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.planners import base as planners
from metabelief.priors import base as priors
from metabelief.priors import domains
from metabelief.priors.tabular import TabularPrior

_BATCH, _BATCH_ENTRIES = 4096, 500_000  # the most tasks, and numbers in their tables, that step together
_LOGGED = 1_000_000  # rows of steps.csv


def plan(
    prior: str | priors.Prior | None = None,
    *,
    domain: str | domains.Domain | None = None,
    belief: str | Belief | Model | None = None,
    model: str | Path | Model | None = None,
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
    loaded = None if model is None else load(model, device=device)
    fixed = None if domain is None else domains.domain(domain)
    if fixed:
        source: priors.Prior = fixed.prior
    elif prior is not None:
        source = priors.prior(prior)
    elif loaded:
        source = prior_of(loaded)
    else:
        raise ValueError("plan needs a prior, a domain or a model")
    problem = (fixed or source).problem(**rules) if problem is None else replace(problem, **rules)
    if fixed and problem.score_discount is None:
        problem = replace(problem, score_discount=fixed.score_discount)
    tasks = whole("tasks", (10 if fixed else 200) if tasks is None else tasks)
    check_limit("tasks", tasks)
    check_limit(
        "planned steps", tasks * problem.horizon * problem.block, "Use fewer tasks or a shorter horizon."
    )
    chosen = planners.planner(planner)
    if belief is None:
        belief = "learned" if loaded or (not fixed and _shipped(source)) else _unlearned(source)
    if particles is not None and belief != "particles":
        raise ValueError("particles is the size of belief=particles, and applies to no other")
    start = belief if isinstance(belief, Belief) else _belief(belief, source, loaded, particles, device, seed)
    if start.tasks is not None:
        raise ValueError(f"plan starts every task from one single belief; got a batch of {start.tasks}")
    if source.space.kind == "features":
        from metabelief.evaluation.plan_features import plan_features

        return plan_features(source, start, chosen, problem, tasks=tasks, seed=seed)
    if not isinstance(start, TabularBelief) or _outline(start.space) != _outline(source.space):
        raise ValueError(f"the belief and {source.name} differ in their states, actions or rewards")
    about = {
        "domain" if fixed else "prior": (fixed or source).name,
        "belief": belief if isinstance(belief, str) else type(belief).__name__,
    }
    return _run(
        _truths(fixed or source, start.space, tasks, seed), start, chosen, problem, tasks, seed, about
    )


def _outline(space: Space) -> dict[str, Any]:
    return space.to_json() | {"exchangeable": None}


def _shipped(prior: priors.Prior) -> bool:
    """Whether a shipped model was trained on this very prior, its number of arms aside."""
    if prior.name not in catalog.shipped_models():
        return False
    model = load(prior.name)
    ours, theirs = (getattr(each, "origin", {}).get("settings", {}) for each in (prior, prior_of(model)))
    free = {"actions"} if model.space.to_json().get("exchangeable") else set()
    return all(theirs.get(name) == value for name, value in ours.items() if name not in free)


def _unlearned(prior: priors.Prior) -> str:
    return (
        "exact" if prior.has_exact_belief else "particles" if isinstance(prior, TabularPrior) else "learned"
    )


def _belief(
    kind: str, prior: priors.Prior, model: Model | None, particles: int | None, device: str, seed: int
) -> Belief:
    catalog.check_name("belief", kind, ("learned", "exact", "particles"))
    if kind != "learned" and model is not None:
        raise ValueError(f"belief={kind} uses no model; leave out one or the other")
    if kind == "exact":
        return prior.exact_belief()
    if kind == "particles":
        from metabelief.priors.particles import particle_belief

        return particle_belief(prior, particles=particles, seed=seed)
    if model is None and prior.name not in catalog.shipped_models():
        raise ValueError(
            f"no model ships for {prior.name}: train one with `metabelief train`, and give it as model"
        )
    if model is None and not _shipped(prior):
        check_match(load(prior.name), prior)
        raise ValueError(
            f"the shipped {prior.name} model was trained with other settings: train one for these, use "
            f"belief=exact, or give model={prior.name} to use it all the same"
        )
    return _learned(model or load(prior.name, device=device), prior)


def _learned(model: Model, prior: priors.Prior) -> Belief:
    check_match(model, prior)
    ours, wanted = model.space.to_json(), prior.space.to_json()
    sizes = [name for name in ("states", "actions", "inputs", "levels", "classes") if name in wanted]
    return model.belief(**{name: wanted[name] for name in sizes if wanted[name] != ours[name]})


def _truths(
    source: priors.Prior | domains.Domain, space: Tabular, tasks: int, seed: int
) -> list[Callable[[], Truth]]:
    """The tasks, in batches that depend on nothing but their number and their space."""
    size = min(_BATCH, max(1, _BATCH_ENTRIES // (space.inputs * space.moves)))
    batches = math.ceil(tasks / size)
    batches += batches % 2 * (tasks >= 512 or batches > 1)  # an even number keeps two cores busy to the end
    sizes = np.diff(np.linspace(0, tasks, min(batches, tasks) + 1).astype(int)).tolist()

    def truth(batch: int) -> Truth:
        if isinstance(source, domains.Domain):
            return StatedTruth(source.worlds(sizes[batch]))
        drawn = source.sample_tasks(sizes[batch], generator(seed, "tasks", batch))
        if isinstance(source, TabularPrior):
            return StatedTruth(source.worlds(drawn))
        return SimulatedTruth(source, space, drawn, sizes[batch])

    return [partial(truth, batch) for batch in range(len(sizes))]


def _run(
    truths: list[Callable[[], Truth]],
    belief: TabularBelief,
    planner: planners.Planner,
    problem: Problem,
    tasks: int,
    seed: int,
    about: dict[str, Any],
) -> Result:
    if problem.objective == "learn":
        raise ValueError("objective='learn' is for continuous inputs; here it must be total or best")
    rules, horizon = Rules.of(problem, belief.space), problem.horizon
    marks = np.unique(np.linspace(horizon, 1, max(1, min(100, 10_000_000 // tasks))).round().astype(int))
    name = getattr(planner, "origin", {}).get("name", type(planner).__name__)
    began, threads = time.process_time(), torch.get_num_threads()
    prepared = planner.prepare(belief, problem, seed=generator(seed, "prepare"))
    match = Match(belief, prepared, problem, rules, marks, seed, threading.Event())
    estimated = []

    def play(batch: int) -> Played:
        truth = truths[batch]()
        estimated.append(truth.estimated)
        before = batch * tasks // len(truths)
        return match.play(truth, batch, min(truth.size, max(0, max(1, _LOGGED // horizon) - before)))

    try:
        if min(len(truths), cores()) > 1:
            torch.set_num_threads(max(1, threads // len(truths)))
        played = Played.join(spread(play, range(len(truths))))
    finally:
        match.stop.set()
        torch.set_num_threads(threads)
    choice = getattr(prepared, "choice", None)
    about |= {"planner": name} | ({"chosen": choice} if choice else {})
    about |= {
        "tasks": tasks,
        "horizon": horizon,
        "discount": problem.discount,
        "objective": problem.objective,
    }
    about |= {"seed": seed, "regret_is_estimated": any(estimated)}
    return plan_result(
        played, marks, about | {"seconds_per_step": (time.process_time() - began) / (tasks * horizon)}
    )
