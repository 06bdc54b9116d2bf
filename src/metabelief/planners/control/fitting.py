"""Policy iteration over hyper-states, in a belief's own imagined worlds.

At each imagined step the policy's control is perturbed both ways, with common random numbers. The difference of the
two backups moves the actor, as in evolution strategies with mirrored sampling (Brockhoff et al., 2010), and their
mean feeds the critic's λ-returns (Sutton, 1988). No maximum is taken, so the critic's errors are not sought out.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators
from metabelief.core.numerics.muon import Muon
from metabelief.planners.control.hyper_states import HyperStates
from metabelief.planners.control.networks import WIDTH, ActorCritic
from metabelief.planners.control.rules import ControlRules

POOL = 4096  # worlds that the runs draw on
_WORLDS = 16  # in each run's belief
_RUNS, _STEPS = 384, 16  # played side by side, and for how long, between two fits
_RUN_LENGTH = 40  # mean steps before a run starts afresh
_FROM_THE_START, _KNOWN = 0.4, 0.3  # shares of runs: from the problem's own start; with the task known
_SURE = 0.9  # the weight on one world from which a task counts as known
_NOISE = (0.7, 0.25)  # sd of the perturbation, in the first round and the last
_TRACE = 0.92  # λ
_POLICY_STEP = 0.2  # how far a backup of typical size moves the actor's target
_LARGEST_GAP = 6.0  # between two backups, in typical ones
_PULL = 0.1  # on a control outside the cube, from where no perturbation would reach it
_EPOCHS, _BATCH, _RATE, _WARM_UP = 2, 512, 6e-3, 5
_FORGETTING = 0.05  # a round's share in the running mean and scale of the returns


class Experience(NamedTuple):
    features: Tensor  # [steps, features]
    value: Tensor  # [steps] λ-returns
    control: Tensor  # [steps, size] improved controls
    weight: Tensor  # [steps] less where values, and so their errors, are large


def fit(
    pool: Simulators,
    states: Tensor,
    rules: ControlRules,
    steps: int,
    rng: np.random.Generator,
    progress: Callable[[range], Iterable[int]] = iter,
) -> ActorCritic:
    """Fit to about `steps` imagined steps. `pool` is in stratified order; runs may start from any of `states`."""
    networks = ActorCritic.untrained(rules, states, pool.code.shape[-1], rng)
    critic, actor = networks.parameters("critic"), networks.parameters("actor")
    every = [tensor.requires_grad_() for tensor in critic + actor]
    hidden = {id(tensor): tensor for tensor in every if tensor.ndim == 2 and len(tensor) == WIDTH}
    optimisers = (
        Muon([{"params": list(hidden.values())}], weight_decay=0),
        torch.optim.Adam([x for x in every if id(x) not in hidden], betas=(0.9, 0.99), fused=True),
    )
    play, rounds = _ImaginedPlay(pool, states, rules, networks, rng), max(steps // (_RUNS * _STEPS), 1)
    for done in progress(range(rounds)):
        share = done / rounds
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = _RATE * min(1, (done + 1) / _WARM_UP, 1.6 * (1 - share))
        seen = play.experience(float(np.interp(share, (0, 1), _NOISE)))
        mean, scale = networks.tensors["value.mean"], networks.tensors["value.scale"]
        forgetting = max(1 / (done + 1), _FORGETTING)
        mean.lerp_(seen.value.mean(), forgetting)
        scale.lerp_((seen.value - seen.value.mean()).abs().mean().clamp(min=1e-12), forgetting)
        batches = np.concatenate([rng.permutation(len(seen.value)) for _ in range(_EPOCHS)]).reshape(
            -1, _BATCH
        )
        for rows in torch.from_numpy(batches):
            with torch.enable_grad():
                _loss(networks, Experience(*(part[rows] for part in seen))).backward()
            torch.nn.utils.clip_grad_norm_(critic, 1.0)
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
    return ActorCritic({name: tensor.detach() for name, tensor in networks.tensors.items()})


def _loss(networks: ActorCritic, seen: Experience) -> Tensor:
    error = (networks.value(seen.features) - seen.value) * seen.weight / networks.tensors["value.scale"]
    control = networks.control(seen.features)
    beyond = (control.abs() - 1).relu()
    return error.square().mean() + ((control - seen.control).square() + _PULL * beyond.square()).mean()


class _ImaginedPlay:
    """Runs that go on from one round to the next."""

    def __init__(
        self,
        pool: Simulators,
        states: Tensor,
        rules: ControlRules,
        networks: ActorCritic,
        rng: np.random.Generator,
    ) -> None:
        self.pool, self.states, self.rules, self.networks, self.rng = pool, states, rules, networks, rng
        self.embedded, self.starts = networks.embed(pool.code), pool.reset(rng).to(states.dtype)
        self.nodes = self._fresh(_RUNS)

    @torch.no_grad()
    def experience(self, noise: float) -> Experience:
        networks, discount = self.networks, self.rules.problem.discount
        played = [self._step(noise, discount) for _ in range(_STEPS)]
        features, control, direction, backups, reached, goes_on, known = map(
            torch.stack, zip(*played, strict=True)
        )
        value = backups.mean(-1)
        for step in reversed(range(_STEPS - 1)):
            value[step] += discount * _TRACE * goes_on[step] * (value[step + 1] - reached[step])
        size = (networks.value(features) - networks.tensors["value.mean"]) / networks.tensors["value.scale"]
        weight = (1 + size.square()).rsqrt()
        gap = (backups[..., 0] - backups[..., 1]) * weight
        gap = (gap / gap.square().mean().sqrt().clamp(min=1e-30)).clamp(-_LARGEST_GAP, _LARGEST_GAP)
        # Where the task is known a gap's sign is reliable, and its root lets small gaps teach beside large ones.
        gap = torch.where(known, gap.sign() * gap.abs().sqrt(), gap)
        improved = control + _POLICY_STEP * gap[..., None] * direction
        if not (value.isfinite().all() and improved.isfinite().all()):
            raise ValueError("imagined play gave a reward or a state that is not finite")
        return Experience(*(part.flatten(0, 1) for part in (features, value, improved, weight)))

    def _step(self, noise: float, discount: float) -> tuple[Tensor, ...]:
        rules, networks, embedded = self.rules, self.networks, self.embedded[self.nodes.members]
        features = networks.features(rules, self.nodes, embedded)
        control, known = networks.control(features), self.nodes.weight[:, 0].amax(-1) > _SURE
        direction = torch.from_numpy(self.rng.standard_normal(control.shape, np.float32))
        mirrored = control + noise * torch.cat([direction, -direction], 1)
        reward, after = self.nodes.advance(rules, mirrored, self.rng)
        running = after.step < rules.problem.horizon
        ahead = networks.value(networks.features(rules, after, embedded)) * running
        goes_on = running[:, 0] & torch.from_numpy(self.rng.random(_RUNS) > 1 / _RUN_LENGTH)
        self.nodes, fresh = after.first_branch(), self._fresh(int((~goes_on).sum()))
        for name in ("members", "truth", "weight", "state", "step"):
            getattr(self.nodes, name)[~goes_on] = getattr(fresh, name)
        return (
            features[:, 0],
            control[:, 0],
            direction[:, 0],
            reward + discount * ahead,
            ahead[:, 0],
            goes_on,
            known,
        )

    def _fresh(self, runs: int) -> HyperStates:
        """Some start as the problem does. The rest start anywhere, so that what knowledge is worth gets learned."""
        rng = self.rng
        members = ((np.arange(_WORLDS) + rng.random((runs, _WORLDS))) / _WORLDS * len(self.starts)).astype(
            int
        )
        truth, kind = rng.integers(_WORLDS, size=runs), rng.random(runs)
        weight = np.where(kind[:, None] > 1 - _KNOWN, np.eye(_WORLDS)[truth], 1 / _WORLDS)
        anywhere, state = kind > _FROM_THE_START, self.starts[members[np.arange(runs), truth]]
        state[torch.from_numpy(anywhere)] = self.states[rng.integers(len(self.states), size=anywhere.sum())]
        step = rng.integers(self.rules.problem.horizon, size=runs) * anywhere
        made = (members, truth, weight[:, None].astype(np.float32), state[:, None], step[:, None])
        return HyperStates(self.pool, *map(torch.as_tensor, made)).merged()
