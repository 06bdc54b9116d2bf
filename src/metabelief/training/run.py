"""`train`: from a prior to a model."""

import copy
import json
import math
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from metabelief.core import catalog
from metabelief.core.arrays import whole
from metabelief.core.runtime.torch_state import isolated
from metabelief.core.runtime.tracking import check_logger
from metabelief.core.seeds import generator
from metabelief.histories.amounts import fit_shape, with_shape
from metabelief.model.folder import CARD, build_network, is_users, load, read_card
from metabelief.model.latent.default import default_network
from metabelief.model.model import Model
from metabelief.model.network import Network
from metabelief.priors import base
from metabelief.priors.check import check_contract
from metabelief.training import verdict
from metabelief.training.module import MetaTraining
from metabelief.training.stream import fingerprint
from metabelief.training.trainer import Reporting

STATE = "resume.pt"
_DEFAULT_MINUTES = 2.0
_HELD_OUT_DRAWS, _HELD_OUT_TASKS = 8, 32
_FEWEST_JUDGED, _STEPS_A_JUDGED_TASK = 16, 2  # so that the verdict costs a small share of the run


@isolated()
def train(
    prior: str | base.Prior,
    *,
    out: str | Path | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    network: str | type[Network] | None = None,
    network_settings: dict[str, Any] | None = None,
    init: str | Path | Model | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int = 0,
    trainer: str = "cpu",
    trainer_settings: dict[str, Any] | None = None,
    logger: str = "csv",
    logger_settings: dict[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Model:
    """Meta-train a network on `prior` for `steps` or `minutes`, whichever ends first (by default, two minutes).

    With `out`, the model is saved there, and the same call resumes an unfinished run or returns a finished one.
    A different recipe is refused unless `overwrite` is set. `init` is a model to start from.
    `network` is a built-in name, `file.py:Class` or a subclass of `Network`; by default, one that suits the prior.
    """
    prior = base.prior(prior)
    check_contract(prior)
    advice = prior.recipe  # a prior may know what suits it; the caller's choices come first
    if steps is None and minutes is None:
        steps, minutes = advice.get("steps"), advice.get("minutes")
    if network is None:
        network, init = advice.get("network"), init or advice.get("init")
        network_settings = advice.get("network_settings", {}) | (network_settings or {})
    batch_size = advice.get("batch_size") if batch_size is None else batch_size
    lr = advice.get("lr") if lr is None else lr
    check_logger(logger, logger_settings or {})
    hardware = catalog.build("trainer", trainer, **(trainer_settings or {}))
    own = network if is_users(network) else None
    start = None if init is None else load(init, network=own)
    network = network or (None if start else default_network(prior, network_settings or {}))
    if (network or (start and start.network.origin["name"])) == "tabular":
        prior = with_shape(prior, start.space.reward) if start else fit_shape(prior, generator(seed, "shape"))
    net = _first_network(prior, network, network_settings or {}, start, seed)
    for name, value in {"minutes": minutes, "lr": lr}.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be above zero; got {value}")
    recipe = _plain(
        {
            "steps": None if steps is None else whole("steps", steps),
            "minutes": _DEFAULT_MINUTES if steps is None and minutes is None else minutes,
            "batch_size": whole("batch_size", net.batch_size if batch_size is None else batch_size),
            "lr": lr or net.lr,
            "seed": seed,
            "processes": hardware.processes,
            "init": start and start.card.get("recipe"),
            "prior": prior.fingerprint or fingerprint(net.batches, prior),
            "network": net.origin,
        }
    )
    folder = None if out is None else Path(out).expanduser()
    with _claimed(folder if hardware.leads else None):
        if folder and (finished := _finished(folder, recipe, own, overwrite)):
            return _announced(finished, progress and hardware.leads)
        module = MetaTraining(net, prior, recipe, folder and folder / STATE, hardware.workers)
        if folder and (state := _saved_state(folder / STATE, recipe, overwrite)):
            module.resume(state)
        hardware.fit(module, Reporting(logger, logger_settings or {}, folder, progress))
        model = _assemble(module, hardware.origin)
        if folder and hardware.leads:
            model.save(folder)
            (folder / STATE).unlink(missing_ok=True)
    return _announced(model, progress and hardware.leads)


def _announced(model: Model, aloud: bool) -> Model:
    if aloud and "verdict" in model.card:
        print(model.card["verdict"])
    return model


def _first_network(
    prior: base.Prior,
    name: str | type[Network] | None,
    settings: dict[str, Any],
    start: Model | None,
    seed: int,
) -> Network:
    rng = generator(seed, "weights")
    if start and (name in (None, start.network.origin["name"]) or is_users(name)):
        name = name or (
            type(start.network) if is_users(start.network.origin["name"]) else start.network.origin["name"]
        )
        settings = start.network.origin["settings"] | settings
    assert name is not None
    with isolated(rng):
        network = build_network(name, prior.space, settings)
        if start is None:
            network.prepare(prior, rng)
            return network
    try:
        network.load_state_dict(start.network.state_dict())
    except RuntimeError:
        raise ValueError(f"init: {start} has other sizes than this prior and network need") from None
    return network


@contextmanager
def _claimed(folder: Path | None) -> Iterator[None]:
    if folder is None:
        yield
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise ValueError(
            f"another run is training in {folder}: wait for it, or choose another `out`"
        ) from None
    except OSError as error:
        raise ValueError(f"cannot write to {folder}: {error.strerror}") from None
    with lock:
        for scrap in folder.glob(".partial-*"):  # left by a run that was killed while saving
            scrap.unlink()
        yield


def _finished(folder: Path, recipe: dict[str, Any], network: Any, overwrite: bool) -> Model | None:
    if overwrite or not (folder / CARD).exists():
        return None
    _check_same(f"{folder} holds a finished model", read_card(folder).get("recipe", {}), recipe)
    return load(folder, network=network)


def _saved_state(path: Path, recipe: dict[str, Any], overwrite: bool) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (EOFError, OSError, RuntimeError, pickle.UnpicklingError):
        if overwrite:
            return None
        raise ValueError(f"{path} is damaged: pass overwrite=true to start again") from None
    if not overwrite:
        _check_same(f"{path.parent} holds an unfinished run", state["recipe"], recipe)
    return state if state["recipe"] == recipe else None


def _check_same(what: str, old: dict[str, Any], new: dict[str, Any]) -> None:
    changed = [key for key in new if old.get(key) != new[key]]
    if changed:
        raise ValueError(
            f"{what} with a different recipe ({', '.join(changed)}): choose another `out`, or pass overwrite=true"
        )


def _assemble(module: MetaTraining, hardware: dict[str, Any]) -> Model:
    network, prior, recipe = module.network.cpu().eval().requires_grad_(False), module.prior, module.recipe
    rng, size = generator(recipe["seed"], "held out"), min(recipe["batch_size"], _HELD_OUT_TASKS)
    batches = [next(network.batches.draw(prior, size, rng)) for _ in range(_HELD_OUT_DRAWS)]

    def losses(weights: dict[str, Tensor]) -> Tensor:
        network.load_state_dict(weights)
        return torch.tensor([float(network.loss(batch)) for batch in batches])

    final = module.best_weights or copy.deepcopy(network.state_dict())
    stopped = module.done < 1  # early, as held-out tasks had stopped gaining
    before = final if stopped else module.late_weights
    earlier = None if before is None else losses(before)
    if not (last := losses(final)).isfinite().all():
        raise ValueError("training diverged: the loss on fresh tasks is not finite. Lower lr")
    network.calibrate(prior, generator(recipe["seed"], "calibration"))
    tasks = int(np.clip(module.progress.step // _STEPS_A_JUDGED_TASK, _FEWEST_JUDGED, network.judged_tasks))
    rows = network.batches.histories(prior, tasks, verdict.LENGTHS[-1] + 1, rng)
    scores = {"steps": module.progress.step, "seconds": round(module.progress.seconds, 1)}
    scores |= verdict.loss_scores(last, earlier)
    scores |= verdict.predictive_scores(network.belief(prior.space, tasks), rows)
    origin = catalog.origin(prior) | {"name": prior.name}
    if ".py:" in origin["name"]:  # a card travels, so it keeps no folder of the machine that trained it
        origin = origin | {"name": Path(origin["name"]).name}
    card = {
        "prior": origin,
        "network": network.origin,
        "recipe": recipe,
        "trainer": hardware,
        "scores": scores,
    }
    model = Model(network, prior.space, _plain(card | {"data": prior.card_data}))
    model.card["scores"] |= _plain(prior.assess(model))
    words = verdict.in_words(network.origin["name"], scores, prior.space.scale_free)
    model.card["verdict"] = f"{words}\n{prior.verdict(model)}".strip()
    return model


def _plain(content: Any) -> Any:
    """As it will read back from JSON."""
    return json.loads(json.dumps(content, default=lambda value: getattr(value, "tolist", value.__str__)()))
