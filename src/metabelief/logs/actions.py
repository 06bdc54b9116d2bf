"""A prior from a log whose actions, named or described by features, mean the same in every task."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metabelief.core.numerics.similarity import distance, matern, same
from metabelief.core.seeds import generator
from metabelief.logs.held_out import FromLog, Split
from metabelief.logs.log import Log
from metabelief.logs.process import Process, student_evidence
from metabelief.model.recall.memory import FEW
from metabelief.priors.past import PastTasks

# Up to the first, every action is kept; past it, a sample of the second.
_ALL_ACTIONS, _SOME_ACTIONS = 1024, 512
_BASIS = 256
_REMEMBERED, _DRAWS = 384, 4
_WORK = 1e8  # tasks completed × points², which bounds the time that takes
_STEPS_A_TASK, _MOST_STEPS, _FEW_STEPS = 15, 700, 30  # of training; from few tasks only the noise is learned
_SCORED_ACTIONS = 24


class LoggedActions(FromLog, PastTasks):
    """Each past task is completed, by a process fitted to them all, into draws of its value at every action."""

    conjugate_name = "fitted Gaussian prior"

    def __init__(self, log: Log, split: Split, rng: np.random.Generator) -> None:
        layout, past = log.layout, log.take(split.training)
        assert layout.encoding
        levels, actions = layout.encoding.levels, torch.from_numpy(log.points())
        shuffled = torch.from_numpy(rng.permutation(len(actions)))
        anchors = points = shuffled
        if len(actions) > _ALL_ACTIONS:
            anchors, points = shuffled[:_SOME_ACTIONS], shuffled[_SOME_ACTIONS : 2 * _SOME_ACTIONS]
        process = Process(past, actions, actions[shuffled[:_BASIS]], levels, rng)
        cells = np.minimum(past.sizes, process.most_cells)
        process.fit(
            past, rng, steps=200, batch=int(np.clip(2e5 / (cells * (cells + _BASIS)).mean(), 2, 64)), lr=0.08
        )

        # The held-out tasks come last. They are remembered, but masked until training has been assessed.
        wanted = torch.cat([anchors, points])
        room = max(200, int(_WORK / len(wanted.unique()) ** 2))
        held = np.r_[split.validation, split.assessment]
        held = held[: _REMEMBERED // 4]
        training = split.training[::-1][:room]
        first = _REMEMBERED - len(held)
        tasks = np.r_[training[:first], held, training[first:]]
        each = (log.padded(task, _ALL_ACTIONS) for task in tasks[:, None])
        done = [process.complete(action[0], moments[0], wanted, _DRAWS, rng) for action, moments in each]
        expected, drawn, noise = zip(*done, strict=True)
        parts, usable = process.variances, np.isin(tasks, training)
        PastTasks.__init__(
            self,
            levels=tuple(levels),
            centre=process.centre,
            spread=process.spread,
            weight=process.log_weight.exp(),
            own=float((parts["own"] / (parts["own"] + parts["smooth"])).clamp(1e-3, 0.9)),
            anchors=actions[anchors],
            expected=torch.stack(expected[:_REMEMBERED])[:, : len(anchors)],
            points=actions[points],
            values=torch.stack(drawn)[..., len(anchors) :],
            noise_sd=torch.tensor(noise, dtype=torch.float64),
            usable=usable,
            drawn=np.flatnonzero(usable),
        )
        self.log, self.split, self.process = log, split, process
        self.recipe = {"steps": min(_STEPS_A_TASK * len(log), _MOST_STEPS) if len(log) > FEW else _FEW_STEPS}
        self.remembered = tasks[:_REMEMBERED]
        self._validation = np.flatnonzero(np.isin(tasks, split.validation))

    def overrides(self, hook: str) -> bool:
        return super().overrides(hook) and (hook != "validation_loss" or len(self._validation) > 0)

    def validation_loss(self, network: Any) -> float:
        held = copy.copy(self)
        vars(held)["drawn"] = self._validation
        rng = generator(0, "validation")
        batches = [batch for _ in range(2) for batch in network.batches.draw(held, 32, rng)]
        return float(np.mean([float(network.loss(batch)) for batch in batches]))

    def log_scores(self, model: Any, log: Log) -> dict[str, np.ndarray]:
        """Of the mean results of up to 24 of a task's actions, each predicted from those before it."""
        process, rng = self.process, generator(0, "assessment")
        tasks = np.arange(len(log))
        action, moments = log.padded(tasks, _ALL_ACTIONS)
        order = np.where(moments[..., 0] > 0, rng.random(action.shape), 2).argsort(-1)[:, :_SCORED_ACTIONS]
        action, moments = (part[tasks[:, None], order] for part in (action, moments))
        moments[..., 1], moments[..., 3] = moments[..., 0] > 0, 0
        points = torch.from_numpy(log.points()[action])
        count, mean = torch.from_numpy(moments[..., [0, 2]]).unbind(-1)

        belief = model.network.recalling(self.usable).belief(self.space, len(tasks))
        learned = torch.zeros(len(tasks), dtype=torch.float64)
        for place in range(action.shape[1]):
            at, pulls, result = points[:, place, None], count[:, place, None], mean[:, place, None]
            distribution = belief.marginals(at[..., :0], at)
            distribution = replace(
                distribution, noise=distribution.noise / pulls.clamp(min=1).sqrt()[..., None]
            ).outcome()
            learned += torch.where(pulls > 0, distribution.log_prob(result) + math.log(self.spread), 0)[:, 0]
            belief = belief.update(action=at, reward=result * pulls, count=pulls)

        cells = process.standard(moments)
        fitted = process.distribution(points, process.functions.mean)
        gaussian = student_evidence(*fitted, process.variances["noise"], process.df, cells)
        scores = learned, gaussian, self._without_transfer(points, cells)
        return {name: score.numpy() for name, score in zip(self.contenders, scores, strict=True)}

    def _without_transfer(self, points: Tensor, cells: Tensor) -> Tensor:
        """A process that learns its reach, size and roughness from the one task, and has only units from the log."""
        squared, alike = distance(points, points, self.process.usual, self.levels), same(points, points)
        usual, pulls = (self.log.usual_sd() / self.spread) ** 2, float(np.median(self.log.moments[:, 0]))
        df, zero = squared.new_tensor(2.0), torch.zeros_like(cells[..., 0])
        scores = [
            student_evidence(
                zero,
                level + usual * ((1 - rough) * matern(reach * squared) + rough / 2 * alike),
                df * usual * pulls * rough / 4,
                df,
                cells,
            )
            for level in (0.05, 1)
            for reach in (0.05, 0.2, 1, 5)
            for rough in (0.003, 0.03, 0.3, 0.9)
        ]
        return torch.stack(scores).logsumexp(0) - math.log(len(scores))
