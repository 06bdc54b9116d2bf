"""What an agent is told."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from metabelief.core.arrays import numbers, whole
from metabelief.core.catalog import check_name
from metabelief.core.limits import check_limit


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """The rules of the game. Sizes come from the belief, so one Problem serves any number of arms.

    Attributes:
        horizon: steps, over all episodes.
        score_discount: the discount that a run is scored with, where it is not the one planned with.
        objective: "total" sums the rewards; "best" is the value of the action recommended at the end;
            "learn" is low predictive loss at the end.
        rewards: known rewards, [states, actions] or [states, actions, states]. They replace the belief's.
            Or a function of NumPy arrays, (state, action, next_state), with a row and a reward for each step.
        terminal: [states] flags. In such a state nothing is earned or seen until the next episode, if any.
        episode: steps after which the state returns to `start`; the task stays.
        allowed: [states, actions] or [actions] flags.
        block: pulls of the chosen arm that one step makes, in a bandit.
    """

    horizon: int = 100
    discount: float = 1.0
    score_discount: float | None = None
    objective: Literal["total", "best", "learn"] = "total"
    start: int = 0
    rewards: Any = None
    terminal: Any = None
    episode: int | None = None
    allowed: Any = None
    block: int = 1

    def __new__(cls, **rules: Any) -> Self:
        for name in rules:
            check_name("rule", name, [rule.name for rule in fields(cls)])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_limit("horizon", whole("horizon", self.horizon))
        whole("start", self.start, 0)
        whole("block", self.block)
        for name, value in {"discount": self.discount, "score_discount": self.scored_with}.items():
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise ValueError(f"{name} must be from 0 to 1; got {value!r}")
        if self.objective not in ("total", "best", "learn"):
            raise ValueError(f"objective must be total, best or learn; got {self.objective!r}")
        if self.episode is not None:
            whole("episode", self.episode)

    @property
    def scored_with(self) -> float:
        return self.discount if self.score_discount is None else self.score_discount

    def known_reward(self, state: np.ndarray, action: np.ndarray, next_state: np.ndarray) -> np.ndarray:
        """[rows] what the function `rewards` pays, checked."""
        paid = self.rewards(state.copy(), action.copy(), next_state.copy())
        paid = numbers("what the function in rewards returns", paid).numpy()
        if paid.shape != action.shape[:1]:
            raise ValueError(
                f"the function in rewards must return one number for each row, {[len(action)]}; got {list(paid.shape)}"
            )
        return paid

    def weight(self, step: int) -> float:
        """The discounted number of steps from `step` to the end, that step counting 1."""
        steps = max(self.horizon - step, 0)
        return float(steps if self.discount == 1 else (1 - self.discount**steps) / (1 - self.discount))
