"""The fitted value as offline work: found beside the belief's model if it is there, and otherwise fitted and saved.

A file is data, in safetensors. It names the weights and the rules that it was fitted for. A reward function has no
name that would outlast a process, so the file keeps some transitions, and what the function paid for them.
"""

import hashlib
import json
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from metabelief.beliefs.simulators import FromModel, Origin, Simulators, WeightedWorlds
from metabelief.core.runtime.files import replacing
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.control.fitting import POOL, fit
from metabelief.planners.control.hyper_states import wander
from metabelief.planners.control.networks import ActorCritic
from metabelief.planners.control.rules import ControlRules
from metabelief.planners.control.worlds import Posterior, flattened

IMAGINED = 1_500_000  # steps
_FORMAT = 1
_WANDERERS = 256
_PROBES = 1024
_PROBED = ("probe.state", "probe.action", "probe.next_state")


def fitted(decision: ControlDecision, imagined: int) -> ActorCritic:
    """Networks fitted to at least `imagined` steps. A model's are for its prior, and so serve every history."""
    belief, rules, rng = decision.belief, decision.rules.simplified, decision.rng
    origin = belief.origin() if isinstance(belief, FromModel) else None
    if origin is not None and (found := _find(origin, rules, imagined)) is not None:
        return found
    pool = _pool(belief if origin is None else origin.prior, 1 if origin else belief.size, rng)
    some = pool[torch.arange(0, POOL, POOL // _WANDERERS)]
    wandered, _ = wander(some, rules, rng)
    # Half from random play, and half from wherever the worlds say that their states lie.
    states = torch.cat(
        [wandered[rng.integers(len(wandered), size=POOL)], pool.sample_states(rng).to(wandered.dtype)]
    )
    networks = fit(pool, states, rules, imagined, rng, _progress)
    if origin is not None and origin.folders:
        probes = _probes(pool[rng.integers(POOL, size=_PROBES)], states, rules, rng)
        _save(networks.tensors | probes, origin, rules, imagined)
    return networks


def _pool(belief: WeightedWorlds, tasks: int, rng: np.random.Generator) -> Simulators:
    """[POOL] worlds in stratified order. A batch's tasks all contribute."""
    posterior = Posterior.of(belief, -(-POOL // tasks), rng)
    worlds = flattened(posterior.worlds)[None]
    return Posterior.weighted(worlds, posterior.weight.view(1, -1) / tasks).resampled(POOL)[0]


def _progress(rounds: range) -> Iterator[int]:
    """A bar; where output goes to a file, a line at every fifth."""
    console, what = Console(stderr=True), "fitting the value of hyper-states"
    for done in track(rounds, what, console=console, disable=not console.is_terminal):
        yield done
        if not console.is_terminal and (done + 1) * 5 // len(rounds) > done * 5 // len(rounds):
            console.print(f"{what} {(done + 1) / len(rounds):4.0%}", highlight=False)


def _stem(origin: Origin, rules: ControlRules) -> str:
    problem, ids = rules.problem, rules.controls.ids
    facts = [_FORMAT, origin.weights, int(problem.horizon), int(rules.episode), float(problem.discount)]
    facts += [None if ids is None else ids.tolist(), problem.rewards is None]
    return f"value-{hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]}"


def _probes(
    worlds: Simulators, states: Tensor, rules: ControlRules, rng: np.random.Generator
) -> dict[str, Tensor]:
    if rules.problem.rewards is None:
        return {}
    state = states[rng.integers(len(states), size=_PROBES)]
    action = rules.controls.action(torch.from_numpy(rng.uniform(-1, 1, (_PROBES, rules.controls.size))))
    rows = state, action, worlds.draw(state[:, None], action[:, None], rng).next_state[:, 0].contiguous()
    reward = rules.problem.known_reward(*(part.numpy() for part in rows))
    return dict(zip(_PROBED, rows, strict=True)) | {"probe.reward": torch.from_numpy(reward)}


def _save(tensors: dict[str, Tensor], origin: Origin, rules: ControlRules, imagined: int) -> None:
    content = safetensors.torch.save(tensors | {"imagined": torch.tensor(imagined)})
    path = origin.folders[-1] / f"{_stem(origin, rules)}-{_digest(content)}.safetensors"
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        warnings.warn(
            f"the fitted value could not be saved, and serves this run alone: {error}", stacklevel=2
        )


def _find(origin: Origin, rules: ControlRules, imagined: int) -> ActorCritic | None:
    """The longest fit among the whole files that serve."""
    pattern, serving = f"{_stem(origin, rules)}-*.safetensors", []
    for path in sorted(path for folder in origin.folders for path in Path(folder).glob(pattern)):
        content = path.read_bytes()
        if path.stem.endswith(_digest(content)):
            tensors = safetensors.torch.load(content)
            if tensors["imagined"] >= imagined and _same_reward(tensors, rules):
                serving.append(tensors)
    return ActorCritic(max(serving, key=lambda tensors: int(tensors["imagined"]))) if serving else None


def _same_reward(tensors: dict[str, Tensor], rules: ControlRules) -> bool:
    if rules.problem.rewards is None:
        return True
    paid = rules.problem.known_reward(*(tensors[name].numpy() for name in _PROBED))
    return np.allclose(paid, tensors["probe.reward"].numpy(), rtol=1e-6, atol=0)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
