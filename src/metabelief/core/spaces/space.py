"""The form of a row of a history: an input (state or context, action) and an outcome (reward, next state, ending)."""

import pkgutil
from abc import ABCMeta
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from metabelief.core.arrays import align, numbers
from metabelief.core.catalog import check_name
from metabelief.core.history import History, Step
from metabelief.core.outcomes import skewed  # noqa: F401
from metabelief.core.outcomes.amount import Amount  # noqa: F401  # so that a saved space can name it
from metabelief.core.outcomes.base import Outcome
from metabelief.core.outcomes.category import Category, Flag
from metabelief.core.outcomes.conjugate import ConjugateOutcome
from metabelief.core.outcomes.normal import Normal
from metabelief.core.problem import Problem
from metabelief.core.spaces import named  # noqa: F401  # a saved space may name its classes, as it may those of `skewed`
from metabelief.core.spaces.parts import Ids, Part, as_part
from metabelief.core.stored import restored

Form = TypeVar("Form", bound="Space")
Rewards = Sequence[float] | Literal["real"] | Outcome | None
# The ways to build a space, by the names that model folders give them.
_KINDS = {
    "parts": "metabelief.core.spaces.space.Space",
    "tabular": "metabelief.core.spaces.tabular.Tabular",
    "features": "metabelief.core.spaces.features.Features",
}


class _FiniteAsTables(ABCMeta):
    """A space of finite states and actions is built as a `Tabular`, whose tables the finite planners read."""

    def __call__(cls, *arguments: Any, **parts: Any) -> Any:
        space = super().__call__(*arguments, **parts)
        finite = cls is Space and type(space.state) is type(space.action) is Ids
        pooled = space.reward is None or isinstance(space.reward, ConjugateOutcome)
        if not finite or space.terminated or space.contextual or not pooled:
            return space
        tabular = pkgutil.resolve_name(_KINDS["tabular"])
        return tabular(
            states=space.state.size, actions=space.action.size, rewards=parts.get("reward", "real")
        )


class Space(metaclass=_FiniteAsTables):
    """What inputs and outcomes look like. It checks what users pass, and is stored with a model.

    Args:
        state, action: Gymnasium's `Box` or `Discrete`. A bandit has no state.
        context: in place of `state`, one that is drawn afresh at every step.
        reward: the values that it takes, "real" for any number, an `Outcome`, or None where it is not learned.
        terminated: whether endings are learned. They are by default, unless states and actions are both finite.
    """

    kind: ClassVar[str] = "parts"
    default_network: ClassVar[str] = "latent"
    described: ClassVar[str] = "a simulator"  # in messages

    state: Part
    action: Part
    reward: Outcome | None
    next_state: Outcome | None  # None where the state is absent, or a context
    terminated: Outcome | None = None
    exchangeable: bool = False  # the prior treats the actions alike, so one model serves any number of them
    scale_free: bool = False  # the prior says nothing of the reward's origin, unit or sign
    independent_outcomes: ClassVar[bool] = False  # given the task, the reward says nothing of the next state

    def __init__(
        self,
        *,
        action: Any,
        state: Any = None,
        context: Any = None,
        reward: Rewards = "real",
        terminated: bool | None = None,
    ) -> None:
        if state is not None and context is not None:
            raise ValueError("give state or context, not both: a context is a state that is drawn afresh")
        self.state = as_part("state", state) if context is None else as_part("context", context)
        self.action, self.reward = as_part("action", action), reward_kind(reward)
        self.next_state = None if context is not None or self.state.absent else self.state.outcome()
        if terminated is None:
            terminated = self.next_state is not None and bool(self.state.shape or self.action.shape)
        self.terminated = Flag() if terminated else None
        if self.action.shape and None in (*self.action.low, *self.action.high):  # type: ignore[attr-defined]
            raise ValueError("action needs finite bounds, between which planners search")

    @property
    def contextual(self) -> bool:
        """Whether the state is a context, on which actions have no effect."""
        return self.next_state is None and not self.state.absent

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """The unknown parts of an outcome, by their columns in a History, in the order of the chain rule."""
        kinds = {"next_state": self.next_state, "reward": self.reward, "terminated": self.terminated}
        return {name: kind for name, kind in kinds.items() if kind is not None}

    def read_inputs(self, tasks: int | None, *, state: Any, action: Any) -> tuple[Tensor, Tensor]:
        """Checked (state, action), each [tasks or 1, queries, *shape]."""
        columns = self._aligned(self._inputs(state, action), tasks, shared=True)
        return columns["state"], columns["action"]

    def read_history(
        self,
        tasks: int | None,
        *,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any,
        count: Any,
        terminated: Any = None,
    ) -> History:
        """Checked rows, [tasks or 1, rows]. Whatever the user left out arrives as None."""
        columns = self._inputs(state, action) | {
            "reward": self._read_reward(reward),
            "next_state": self._read_next_state(next_state),
            "count": numbers("count", 1 if count is None else count),
            "terminated": Flag().read("terminated", 0 if terminated is None else terminated),
        }
        history = History(**self._aligned(columns, tasks, shared=False))
        counts = columns["count"].numpy()
        if (wrong := (counts < 0) | (counts % 1 > 0)).any():
            raise ValueError(f"count must be a whole number, 0 or more; got {counts[wrong][0]:g}")
        if not self._takes_sums and (counts > 1).any():
            raise ValueError(
                f"count {counts.max():g} is out of range: here a row is one outcome, so it is 0 or 1"
            )
        if not counts.all() and history.reward[history.count == 0].any():
            raise ValueError("a row with count 0 must have reward 0: the reward is the sum over its pulls")
        return history

    def rows(self, state: Any, action: Any, outcome: Step) -> History:
        """[tasks, 1] one step of each task, as a prior gave it."""
        reward, next_state, terminated = (torch.as_tensor(part) for part in outcome)
        if self.next_state is None:
            next_state = torch.zeros(len(reward), dtype=torch.long)
        like = self.empty_history(1)
        columns = (state, action, reward, next_state, torch.ones(len(reward)), terminated)
        return History(
            *(
                torch.as_tensor(column).to(kept.dtype, copy=True).reshape(len(reward), 1, *kept.shape[2:])
                for column, kept in zip(columns, vars(like).values(), strict=True)
            )
        )

    def check_rows(self, rows: History, problem: Problem) -> None:
        """Refuse outcomes, as a prior gave them, that this space does not have."""
        self._read_reward(rows.reward)
        if self.terminated is None and rows.terminated.any():
            raise ValueError(
                "it ends an episode, but the space has no endings: use Space(…, terminated=True)"
            )

    def probe(
        self, problem: Problem, state: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """An input for each of `state` at which to test a prior. Vectors stay, as others may be out of reach."""
        return state, self.action.sample((len(state),), rng)

    @property
    def unknown(self) -> Self:
        """This space without what is known of an outcome, as a decoder predicts it."""
        return self

    def unknown_rows(self, rows: History) -> History:
        """`rows` in that space."""
        return rows

    def unknown_parts(self, rows: History) -> tuple[Tensor, Tensor]:
        """Features of each row's transition, [tasks, rows, features], and the reward less any known part."""
        transition = self.state.encode(rows.next_state) if self.next_state else rows.count[..., None][..., :0]
        return transition, rows.reward * (self.reward is not None)

    @property
    def entries(self) -> int:
        """About how many numbers describe one task's outcomes, from which batches are sized."""
        return max(self.state.width, 1) * max(self.action.width, 1)

    def empty_history(self, tasks: int) -> History:
        nothing, state = torch.zeros(tasks, 0, dtype=torch.float64), self.state.zeros(tasks, 0)
        next_state = nothing.long() if self.next_state is None else state
        return History(state, self.action.zeros(tasks, 0), nothing, next_state, nothing)

    def require(self, form: type[Form], user: str) -> Form:
        """This space, for a `user` that serves only those built in one way."""
        if not isinstance(self, form):
            raise ValueError(
                f"{user} is for {form.described}, and this is {self.described}, "
                f"which network={self.default_network} serves"
            )
        return self

    def playable(self, problem: Problem) -> np.ndarray | None:
        """[states, actions] flags on the inputs at which an agent may act, where they can be listed."""
        return None

    def resized(self, **sizes: Any) -> Self:
        """The same space with other sizes, such as `actions=5`, where one model can serve both."""
        if sizes:
            raise ValueError(f"this space has one size, and takes no {next(iter(sizes))}=")
        return self

    def to_json(self) -> dict[str, Any]:
        """Plain data, from which `from_json` builds the space again."""
        return {
            "context" if self.contextual else "state": self.state.to_json(),
            "action": self.action.to_json(),
            "reward": self.reward and self.reward.to_json(),
            "terminated": self.terminated is not None,
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        given: dict[str, Any] = {
            name: restored(part) if isinstance(part, dict) else part for name, part in content.items()
        }
        return cls(**given)

    def __repr__(self) -> str:
        return f"Space(state={self.state}, action={self.action}, reward={self.reward})"

    @property
    def _takes_sums(self) -> bool:
        """Whether a row may sum several rewards."""
        return False

    def _inputs(self, state: Any, action: Any) -> dict[str, Tensor]:
        name = "context" if self.contextual else "state"
        if state is None and not self.state.absent:
            raise ValueError(f"{name} is required")
        if state is not None and self.state.shape == (0,):
            raise ValueError("this problem has no context or state")
        if action is None:
            raise ValueError("action is required")
        here = self.state.zeros() if state is None else self.state.read(name, state)
        return {"state": here, "action": self.action.read("action", action)}

    def _read_reward(self, reward: Any) -> Tensor:
        if self.reward is None:
            return 0 * numbers("reward", 0 if reward is None else reward)
        if reward is None:
            raise ValueError("reward is required")
        return self.reward.read("reward", reward).double()

    def _read_next_state(self, next_state: Any) -> Tensor:
        if self.next_state is not None:
            if next_state is None:
                raise ValueError("next_state is required")
            return self.state.read("next_state", next_state)
        if next_state is not None and (self.contextual or self.state.shape):
            raise ValueError("there is no next_state here: a context is drawn afresh at every step")
        return Ids(1).read("next_state", 0 if next_state is None else next_state)

    def _aligned(self, columns: dict[str, Tensor], tasks: int | None, *, shared: bool) -> dict[str, Tensor]:
        shapes = {"state": self.state.shape, "action": self.action.shape}
        if self.next_state is not None:
            shapes["next_state"] = self.state.shape
        return align(columns, shapes, tasks, shared=shared)


def reward_kind(rewards: Rewards) -> Outcome | None:
    """The kind of outcome that a user's `reward=` stands for."""
    if rewards is None or isinstance(rewards, Outcome):
        return rewards
    if isinstance(rewards, str):
        if rewards != "real":
            raise ValueError(f"rewards must be a list of values, 'real' or None; got {rewards!r}")
        return Normal()
    values = numbers("rewards", rewards)
    if values.ndim != 1 or not 0 < len(values) == len(values.unique()):
        raise ValueError(f"rewards must be a list of distinct values; got {rewards!r}")
    return Category(tuple(values.tolist()))


def restore_space(kind: str, content: Mapping[str, Any]) -> Space:
    """The space whose `kind` and `to_json` a model folder holds."""
    check_name("kind of space", kind, _KINDS)
    return pkgutil.resolve_name(_KINDS[kind]).from_json(content)
