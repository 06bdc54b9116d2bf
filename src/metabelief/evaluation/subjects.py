"""Which prior a model belongs with."""

from metabelief.core import catalog
from metabelief.model.model import Model
from metabelief.priors import base


def prior_of(model: Model) -> base.Prior:
    """The built-in prior that `model` was trained on. A user's own is never imported on a folder's word."""
    origin = model.card["prior"]
    if origin["name"] not in catalog.names("prior"):
        raise ValueError(
            f"this model was trained on {origin['name']}, which is not built in, and opening a model imports "
            "nothing that it names: pass prior=file.py:Class too"
            if model.card.get("data") is None
            else "this model was trained on a log, which has no prior to draw from: use `plan data.path=…`"
        )
    return base.prior(origin["name"], **origin["settings"])


def check_match(model: Model, prior: base.Prior) -> None:
    """Refuse a bandit or MDP prior whose inputs or outcomes are not the model's."""
    wanted, served = prior.space.to_json(), model.space.to_json()
    if prior.space.kind != model.space.kind:
        raise ValueError(
            f"{model} reads {model.space.kind} inputs, but {prior.name} has {prior.space.kind} ones"
        )
    free = {"exchangeable", "actions"} if served.get("exchangeable") else {"exchangeable"}
    differing = [key for key in wanted if key not in free and wanted[key] != served[key]]
    if differing and prior.space.kind == "tabular":
        raise ValueError(f"{model} does not fit {prior.name}: they differ in {', '.join(differing)}")
