"""A value and a policy over hyper-states: two perceptrons that read the state, the steps left and the belief.

The belief enters as the mean and sd of the worlds' codes, and their mean random Fourier features, which is a
kernel mean embedding (Smola et al., 2007).
"""

import math
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.planners.control.hyper_states import HyperStates
from metabelief.planners.control.rules import ControlRules

_FREQUENCIES = np.linspace(0.6, 5, 8)  # radians for each prior sd of the code
_TIME_SCALES = torch.tensor([3.0, 12.0, 48.0]).float()  # steps, over which an end comes into view
_GAINS = (1.5, 1.4, 0.05)  # of each layer's first weights: outputs start near 0
WIDTH = 96
_LARGEST = 8.0  # output of the critic, before sinh


class ActorCritic:
    """All that it knows is in `tensors`. Its weights come from a generator, so torch's stream is left alone."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    @classmethod
    def untrained(
        cls, rules: ControlRules, states: Tensor, dimensions: int, rng: np.random.Generator
    ) -> Self:
        """`states` set the scale of the inputs; `dimensions` is a code's size."""
        encoded = rules.space.state.encode(states)
        directions = rng.normal(size=(dimensions, len(_FREQUENCIES)))
        sd = (encoded - encoded.mean(0)).square().mean(0).sqrt()
        made = {
            "state.mean": encoded.mean(0),
            "state.sd": sd.where(sd > 0, 1),
            "frequencies": directions / np.linalg.norm(directions, axis=0) * _FREQUENCIES,
            "value.mean": 0,
            "value.scale": 1,
        }
        inputs = encoded.shape[1] + 2 * (dimensions + len(_FREQUENCIES) + len(_TIME_SCALES))
        for name, outputs in (("actor", rules.controls.size), ("critic", 1)):
            for layer, shape in enumerate(pairwise((inputs, WIDTH, WIDTH, outputs))):
                made[f"{name}.{layer}.weight"] = rng.normal(
                    0, _GAINS[layer] / math.sqrt(shape[0]), shape[::-1]
                )
                made[f"{name}.{layer}.bias"] = np.zeros(shape[1])
        return cls({name: torch.as_tensor(value).float().contiguous() for name, value in made.items()})

    @property
    def spread(self) -> float:
        """The mean absolute deviation of the values that it was fitted to."""
        return float(self.tensors["value.scale"])

    def parameters(self, network: str) -> list[Tensor]:
        return [tensor for name, tensor in self.tensors.items() if name.startswith(network)]

    def embed(self, code: Tensor) -> Tensor:
        """[..., embedding] the functions of a code whose posterior means describe a belief."""
        code = code.float()
        phase = code @ self.tensors["frequencies"]
        return torch.cat([code, code.square(), phase.cos(), phase.sin()], -1)

    def features(self, rules: ControlRules, nodes: HyperStates, embedded: Tensor) -> Tensor:
        """[runs, branches, features], where `embedded` is [runs, worlds, embedding]."""
        means, size = nodes.weight @ embedded, len(self.tensors["frequencies"])
        mean, square, waves = means.tensor_split((size, 2 * size), -1)
        sd = (square - mean.square()).clamp(min=0).sqrt()
        state = (rules.space.state.encode(nodes.state) - self.tensors["state.mean"]) / self.tensors[
            "state.sd"
        ]
        left = torch.stack(
            [rules.problem.horizon - nodes.step, rules.episode - nodes.step % rules.episode], -1
        )
        clock = (left.clamp(min=0)[..., None] / -_TIME_SCALES).exp().flatten(-2)
        # asinh keeps a state that has run far away from swamping the other features.
        return torch.cat([1.5 * (2 * state).asinh(), mean, 2 * sd - 1, waves, clock], -1)

    def distance(self, first: Tensor, second: Tensor, rules: ControlRules) -> Tensor:
        """[...] between two states, in sds of each coordinate."""
        difference = rules.space.state.encode(first) - rules.space.state.encode(second)
        return (difference / self.tensors["state.sd"]).norm(dim=-1)

    def control(self, features: Tensor) -> Tensor:
        """[..., size] the policy's mean control."""
        return self._perceptron("actor", features)

    def value(self, features: Tensor) -> Tensor:
        """[...] sinh lets it follow returns of very different sizes."""
        raw = self._perceptron("critic", features)[..., 0].clamp(-_LARGEST, _LARGEST)
        return self.tensors["value.mean"] + self.tensors["value.scale"] * raw.sinh()

    def _perceptron(self, name: str, hidden: Tensor) -> Tensor:
        for layer in range(len(_GAINS)):
            weight, bias = self.tensors[f"{name}.{layer}.weight"], self.tensors[f"{name}.{layer}.bias"]
            hidden = torch.nn.functional.linear(
                torch.nn.functional.silu(hidden) if layer else hidden, weight, bias
            )
        return hidden
