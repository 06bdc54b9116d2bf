"""What a prior is: a way to draw tasks and to step them."""

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from metabelief.beliefs.base import Belief
from metabelief.core import catalog
from metabelief.core.arrays import numbers
from metabelief.core.history import Step
from metabelief.core.outcomes.category import Flag
from metabelief.core.problem import Problem
from metabelief.core.spaces.space import Space
from metabelief.core.worlds import Worlds

Tasks = Any  # an array, or a dict of arrays, whose first axis is the task


class Prior(ABC):
    """Subclass this: `space`, `sample_tasks` and `step` are all that training needs, with `reset` for a vector state.

    Everything is batched NumPy, and all randomness comes from the generator passed in.
    """

    network: ClassVar[str | None] = None  # the network that suits it, where that is not its space's default
    recipe: dict[str, Any] = {}  # noqa: RUF012  # arguments of `train` that suit it

    @property
    @abstractmethod
    def space(self) -> Space:
        """The form of inputs and outcomes."""

    @abstractmethod
    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        """Draw n tasks: an array, or a dict of arrays, with n on the first axis."""

    @abstractmethod
    def step(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """For each task, given its state and action: (reward, next_state), or (reward, next_state, terminated)."""

    def reset(self, tasks: Tasks, rng: np.random.Generator) -> np.ndarray:
        """The state in which each task starts an episode. Where states are ids, by default the problem's `start`."""
        part = self.space.state
        if part.shape and not part.absent:
            raise ValueError("a prior whose state is a vector must define reset(tasks, rng)")
        return part.zeros(count(tasks)).numpy() + self.problem().start

    def parameter_vectors(self, tasks: Tasks) -> np.ndarray:
        """[tasks, parameters] each task's own parameters, as one vector."""
        with calling(self, "sample_tasks"):
            return np.concatenate([_numeric(part).reshape(len(part), -1) for part in parts(tasks)], 1)

    def sample_states(self, tasks: Tasks, rng: np.random.Generator) -> np.ndarray:
        """States from which training may start. Override this where random play never reaches those that matter."""
        return self.reset(tasks, rng)

    def drift(self, tasks: Tasks, rng: np.random.Generator) -> Tasks:
        """The tasks one step later. Override this where they change with time."""
        return tasks

    def log_likelihood(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, reward: np.ndarray, next_state: np.ndarray
    ) -> np.ndarray:
        """The log-probability of one outcome for each task. Only particles and exact beliefs need it."""
        raise ValueError(f"{self.name} has no likelihood")

    def stated_worlds(self, tasks: Tasks) -> Worlds | None:
        """[tasks] the distribution of every finite input's outcome, where the prior states it."""
        return None

    def check_likelihood(self, tasks: Tasks, rng: np.random.Generator) -> None:
        """Refuse a likelihood that is not well formed, where a subclass states one in place of `step`."""
        return

    def step_by_likelihood(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> Step | None:
        """An outcome drawn from that likelihood, with which any `step` must agree."""
        return None

    def overrides(self, hook: str) -> bool:
        """Whether this prior has an optional method of its own, such as "drift"."""
        own = getattr(type(self), hook, None)
        return callable(own) and own is not getattr(Prior, hook)

    def checked_reset(self, tasks: Tasks, rng: np.random.Generator, *, anywhere: bool = False) -> np.ndarray:
        """`reset`, or with `anywhere` `sample_states`, checked."""
        hook = "sample_states" if anywhere and self.overrides("sample_states") else "reset"
        with calling(self, hook):
            # A prior may have a setting of that name, which is no hook.
            method = getattr(type(self) if self.overrides(hook) else Prior, hook)
            return self._checked_state("the state", method(self, tasks, rng), count(tasks))

    def drifted(self, tasks: Tasks, rng: np.random.Generator) -> Tasks:
        """`drift`, where that is a method, and not a setting of the same name."""
        with calling(self, "drift"):
            return self.drift(tasks, rng) if self.overrides("drift") else tasks

    def checked_step(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> Step:
        """`step`, checked. `terminated` is a flag for every task, whether or not `step` gives one."""
        size, kind = len(action), self.space.reward
        with calling(self, "step"):
            outcome = self.step(tasks, state.copy(), action.copy(), rng)
            if not isinstance(outcome, tuple) or len(outcome) not in (2, 3):
                raise ValueError(
                    "it must return a pair, (reward, next_state), or (reward, next_state, terminated); "
                    "a bandit's next state is its state"
                )
            reward = np.zeros(size) if outcome[0] is None and kind is None else outcome[0]
            ended = outcome[2] if len(outcome) == 3 else np.zeros(size)
            return Step(
                numbers("reward", _shaped("reward", reward, (size,))).numpy(),
                self._checked_state("next_state", outcome[1], size),
                Flag().read("terminated", _shaped("terminated", ended, (size,))).numpy() > 0,
            )

    def _checked_state(self, name: str, state: Any, size: int) -> np.ndarray:
        part = self.space.state
        if part.shape == (0,):
            return np.zeros((size, 0))
        checked = part.read(name, _shaped(name, state, (size, *part.shape)))
        part.check_bounds(name, checked)
        return checked.numpy()

    def problem(self, **rules: Any) -> Problem:
        """What an agent is told. Override this to add terminal states, episodes or allowed actions."""
        return Problem(**rules)

    def exact_belief(self, *, tasks: int | None = None, **sizes: int) -> Belief:
        """The true posterior before any observation. It judges models, which never see it."""
        belief = self.resized(**sizes)._exact(tasks)
        if belief is None:
            raise ValueError(f"{self.name} has no exact belief")
        return belief

    def _exact(self, tasks: int | None) -> Belief | None:
        """Override this where the posterior is known."""
        return None

    @property
    def has_exact_belief(self) -> bool:
        return self._exact(None) is not None

    def resized(self, **sizes: int) -> Self:
        """The same prior with other sizes, such as `actions=5`, which it must keep as attributes."""
        wanted = self.space.resized(**sizes).to_json() if sizes else None
        if wanted is None or wanted == self.space.to_json():
            return self
        other = copy.copy(self)
        vars(other).update(sizes)
        if other.space.to_json() != wanted:
            names = ", ".join(f"self.{name}" for name in sizes)
            raise ValueError(f"{self.name}.space must be a property that reads its size from {names}")
        return other

    @property
    def name(self) -> str:
        return str(catalog.origin(self)["name"])

    # What a prior made from real tasks adds to training.

    @property
    def fingerprint(self) -> str | None:
        """A digest of its data. Without one, training digests what the prior generates."""
        return None

    @property
    def card_data(self) -> dict[str, Any] | None:
        """What a model's card keeps of its data."""
        return None

    def validation_loss(self, network: Any) -> float:
        """The loss on held-out tasks. Where this is overridden, training keeps the weights that do best by it."""
        raise ValueError(f"{self.name} has no held-out tasks")

    def assess(self, model: Any) -> dict[str, Any]:
        """Scores of a trained model, for its card."""
        return {}

    def verdict(self, model: Any) -> str:
        """Those scores, in words."""
        return ""


@contextmanager
def calling(prior: Prior, method: str) -> Iterator[None]:
    """Name the prior and its method in any error."""
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        raise ValueError(f"{prior.name}.{method}: {kind}{error}") from error


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    if np.shape(value) != shape:
        raise ValueError(f"{name} has shape {list(np.shape(value))}, but must be one a task: {list(shape)}")
    return value


def _numeric(part: Any) -> np.ndarray:
    """A label stands for a digest of its text, which is the same in every batch."""
    part = np.asarray(part)
    if part.dtype.kind == "U":
        labels, index = np.unique(part, return_inverse=True)
        return np.array([zlib.crc32(label.encode()) for label in labels], float)[index].reshape(part.shape)
    try:
        return part.astype(float, copy=False)
    except (TypeError, ValueError):
        raise ValueError("a task's parameters must be arrays of numbers or of text, not of objects") from None


def parts(tasks: Tasks) -> list[Any]:
    """The arrays that hold the tasks."""
    return list(tasks.values()) if isinstance(tasks, Mapping) else [tasks]


def count(tasks: Tasks) -> int:
    """How many tasks there are."""
    return len(parts(tasks)[0])


def take(tasks: Tasks, index: Any) -> Tasks:
    """The tasks at `index`."""
    return {name: part[index] for name, part in tasks.items()} if isinstance(tasks, Mapping) else tasks[index]


def prior(name: str | Prior, /, **settings: Any) -> Prior:
    """A built-in prior by name, or your own as `file.py:Class`. A Prior passes through."""
    return catalog.resolve("prior", Prior, name, settings)
