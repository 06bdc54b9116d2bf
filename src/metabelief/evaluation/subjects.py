"""Which prior a model belongs with, and which belief a prior is played with."""

from typing import Any

from metabelief.beliefs.base import Belief
from metabelief.core import catalog
from metabelief.core.spaces.space import Space
from metabelief.histories.amounts import with_shape
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.priors import base
from metabelief.priors.particles import particle_belief

_SIZES = ("states", "actions", "inputs", "levels", "classes")
_FREEDOMS = ("exchangeable", "max_inputs", "max_classes", "scale_free")  # what else a model could serve


def prior_of(model: Model) -> base.Prior:
    """The built-in prior that `model` was trained on. A user's own is never imported on a folder's word."""
    origin = model.card["prior"]
    if origin["name"] not in catalog.names("prior"):
        raise ValueError(
            f"this model was trained on {origin['name']}, which is not built in, and opening a model imports "
            "nothing that it names: pass prior=file.py:Class too"
            if model.card.get("data") is None
            else "this model was trained on a log, which has no prior to draw from: give prior=, or to "
            "replay a log with no states or contexts, `plan data.path=…`"
        )
    return base.prior(origin["name"], **origin["settings"])


def check_fits(belief: Belief, prior: base.Prior, name: str = "the belief") -> None:
    """Refuse a belief whose inputs or outcomes are not the prior's."""
    if belief.space.kind != prior.space.kind:
        raise ValueError(
            f"{name} is for {belief.space.described}, but {prior.name} is {prior.space.described}"
        )
    served, wanted = belief.space.to_json(), with_shape(prior, belief.space.reward).space.to_json()
    # A log shows neither the true bounds nor which rewards are known.
    if belief.space.action.logged or prior.space.action.logged:
        served, wanted = _outline(belief.space), _outline(prior.space)
    differing = [key for key in wanted if key not in _FREEDOMS and wanted[key] != served[key]]
    if differing:
        raise ValueError(f"{name} does not fit {prior.name}: they differ in {', '.join(differing)}")


def _outline(space: Space) -> dict[str, Any]:
    state, action = ((part.shape, part.width) for part in (space.state, space.action))
    return {"state": (state, space.contextual), "action": action}


def learned_belief(model: Model, prior: base.Prior) -> Belief:
    """The model's belief before any observation, at the prior's sizes."""
    wanted = prior.space.to_json() if prior.space.kind == model.space.kind else {}
    sizes = {name: wanted[name] for name in _SIZES if name in wanted}
    if wanted.get("actions"):
        sizes.pop("levels", None)  # an arm is one column, with a level for each action
    try:
        belief = model.belief(**sizes)
    except ValueError as error:
        raise ValueError(f"{model} does not fit {prior.name}: {error}") from None
    check_fits(belief, prior, str(model))
    return belief


def starting_belief(
    prior: base.Prior,
    kind: str | Belief | None,
    model: Model | None,
    *,
    shipped: bool,
    particles: int | None,
    device: str,
    seed: int,
) -> tuple[str, Belief]:
    """The kind of belief, and the belief. With no `kind`, the first there is of learned, exact and particles.

    `shipped` says whether a shipped model then counts. A belief given as `kind` is used as it is.
    """
    found: Belief | None = None
    if isinstance(kind, Belief):
        check_fits(kind, prior)
        found = kind
        kind = type(found).__name__
    elif kind is not None:
        catalog.check_name("belief", kind, ("learned", "exact", "particles"))
    if kind == "learned" or (kind is None and (model or shipped)):
        try:
            kind, found = "learned", learned_belief(model, prior) if model else _shipped_belief(prior, device)
        except _NotShipped:
            if kind or not (prior.has_exact_belief or prior.overrides("log_likelihood")):
                raise
    kind = kind or ("exact" if prior.has_exact_belief else "particles")
    if particles is not None and kind != "particles":
        raise ValueError("particles is the size of belief=particles, and applies to no other")
    return kind, reference_belief(prior, kind, particles=particles, seed=seed) if found is None else found


def reference_belief(prior: base.Prior, kind: str, *, particles: int | None, seed: int) -> Belief:
    """The "exact" belief, or the one of "particles"."""
    return prior.exact_belief() if kind == "exact" else particle_belief(prior, particles=particles, seed=seed)


class _NotShipped(ValueError):
    """No shipped model was trained on this prior."""


def _shipped_belief(prior: base.Prior, device: str) -> Belief:
    if prior.name not in catalog.shipped_models():
        raise _NotShipped(
            f"no model ships for {prior.name}: train one with `metabelief train`, and give it as model"
        )
    model = load(prior.name, device=device)
    try:
        belief = learned_belief(model, prior)
    except ValueError as error:
        raise _NotShipped(str(error)) from None
    ours, theirs = (catalog.origin(each)["settings"] for each in (prior, prior_of(model)))
    if any(theirs.get(name) != value for name, value in ours.items() if name not in _SIZES):
        raise _NotShipped(
            f"the shipped {prior.name} model was trained with other settings: train one for these, use "
            f"belief=exact, or give model={prior.name} to use it all the same"
        )
    return belief
