"""Several beliefs, measured on the same tasks and histories at each of several history lengths."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metabelief.beliefs.particles import ParticleBelief
from metabelief.beliefs.pooled import PooledBelief
from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.history import History
from metabelief.core.seeds import generator
from metabelief.evaluation import baselines, measures
from metabelief.evaluation.measures import Probe
from metabelief.histories.behaviours import Behaviours
from metabelief.histories.sampler import Sampler
from metabelief.priors.base import Prior

LONGEST_WALK = 256  # longer histories are drawn in blocks
JOINT_STEPS = 8
_ENTRIES = 10_000_000  # numbers in the largest table of a chunk of tasks
_COSTLY_TASKS = 32  # of each chunk, for measures that fork a belief or imagine many worlds
_LONGEST_FIT = 1_000  # past this, an ensemble would show its optimiser's error rather than its own
_CHUNK = 128


@dataclass(frozen=True)
class Examination:
    """`learned` and `reference` are single beliefs that have seen nothing."""

    prior: Prior
    learned: TabularBelief
    reference: TabularBelief | None
    reference_name: str
    with_baselines: bool = True

    def run(self, tasks: int, lengths: list[int], behaviour: str, seed: int) -> pd.DataFrame:
        """One row for each (measure, belief, length, task)."""
        space = self.learned.space
        components = self.reference.mixture.log_weight.shape[1] if self.reference else 1
        chunk = int(
            np.clip(_ENTRIES // (space.inputs * (space.branching + 2) * max(components, 64)), 1, _CHUNK)
        )
        frames = []
        for first in range(0, tasks, chunk):
            sampler = Sampler(self.prior, min(chunk, tasks - first), generator(seed, "compare", first))
            for measure, name, length, values in self._measure(sampler, lengths, behaviour):
                task = first + np.arange(len(values))
                frames.append(
                    pd.DataFrame(
                        {"measure": measure, "belief": name, "length": length, "task": task, "value": values}
                    )
                )
        return pd.concat(frames, ignore_index=True).dropna()

    def _measure(
        self, sampler: Sampler, lengths: list[int], behaviour: str
    ) -> Iterator[tuple[str, str, int, Tensor]]:
        size, space, rng = sampler.size, sampler.space, sampler.rng
        behaviours = Behaviours(behaviour, size, space.inputs, rng)
        walk = sampler.trajectories(max([0, *(n for n in lengths if n <= LONGEST_WALK)]), behaviours)
        rows = torch.from_numpy(np.flatnonzero(sampler.playable))
        fresh = sampler.singles(np.resize(rows.numpy(), (size, max(len(rows), 32 // len(rows) * len(rows)))))
        ahead = sampler.singles(rng.choice(rows.numpy(), (size, JOINT_STEPS)))
        future = sampler.block(np.full((size, space.inputs), min(sampler.most_pulls, 100_000)))
        units = (fresh.reward.mean().item(), fresh.reward.std().item() or 1.0)

        empty = {"learned": self.learned.fork(size)}
        if self.reference:
            empty[self.reference_name] = self.reference.fork(size)
        if self.with_baselines:
            empty["independent"] = baselines.independent(space, size, units)
        for length in lengths:
            if length <= LONGEST_WALK:
                statistics = space.pool(walk[:, :length])
                beliefs = {name: belief.absorb(walk[:, :length]) for name, belief in empty.items()}
            else:
                statistics = sampler.statistics(np.full(size, length), behaviours)
                beliefs = {name: cast(PooledBelief, belief).add(statistics) for name, belief in empty.items()}
            if self.with_baselines:
                if length <= _LONGEST_FIT:
                    beliefs["ensemble"] = baselines.ensemble(space, statistics, units, rng)
                beliefs["prior"] = empty[self.reference_name if self.reference else "learned"]
            probes = {name: Probe(belief, rows) for name, belief in beliefs.items()}
            for name, probe in probes.items():
                found = {"log_loss": -measures.log_chance(probe.belief, fresh).mean(-1)}
                if name != "prior":
                    found["joint_log_loss"] = measures.joint_loss(probe.belief, ahead)
                    quick = probe if isinstance(probe.belief, PooledBelief) else _few(probe)
                    found["coverage"] = measures.coverage(quick, future[: quick.belief.size], rng)
                if self.reference and name != self.reference_name:
                    found |= _against(probes[self.reference_name], probe)
                yield from ((measure, name, length, values) for measure, values in found.items())
            few = {name: _few(probe) for name, probe in probes.items() if name != "prior"}
            if self.reference and space.states == 1 and space.actions > 1:
                truth = few[self.reference_name].chance_best(rng)
                for name, probe in few.items():
                    yield "best_arm_error", name, length, (probe.chance_best(rng) - truth).abs().sum(-1) / 2
            if isinstance(cloud := beliefs.get(self.reference_name), ParticleBelief):
                yield "effective_particles", self.reference_name, length, cloud.effective_particles
            yield "drift", "learned", length, measures.drift(few["learned"], rng)
            if 2 <= length <= LONGEST_WALK:
                shuffled = empty["learned"].absorb(_shuffled(walk[:, :length], rng))
                yield "order", "learned", length, measures.kl(probes["learned"], Probe(shuffled, rows))


def _few(probe: Probe) -> Probe:
    return Probe(probe.belief[:_COSTLY_TASKS], probe.rows)


def _shuffled(history: History, rng: np.random.Generator) -> History:
    return history[:, torch.from_numpy(rng.permutation(history.rows))]


def _against(reference: Probe, probe: Probe) -> dict[str, Tensor]:
    found = {"kl": measures.kl(reference, probe)}
    if probe.belief.space.states > 1:
        found["kl_next_state"] = measures.kl_transitions(reference, probe)
    error, ratio = measures.scaled_errors(reference, probe)
    return found | {
        "mean_error": error.square().nanmean(-1),
        "sd_ratio": ratio.log().nanmedian(-1).values.exp(),
    }
