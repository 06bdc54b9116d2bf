"""What an agent is told."""

from dataclasses import dataclass
from typing import Any, Literal

from metabelief.core.arrays import whole
from metabelief.core.limits import check_limit


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """The rules of the game. Sizes come from the belief, so one Problem serves any number of arms.

    Attributes:
        objective: "total" sums the rewards; "best" is the value of the action recommended at the end;
            "learn" is low predictive loss at the end.
        rewards: known rewards, [states, actions] or [states, actions, states]. They replace the belief's.
        terminal: [states] flags. Reaching such a state ends the episode.
        episode: steps after which the state returns to `start`; the task stays.
        allowed: [states, actions] flags.
    """

    horizon: int
    discount: float = 1.0
    objective: Literal["total", "best", "learn"] = "total"
    start: int = 0
    rewards: Any = None
    terminal: Any = None
    episode: int | None = None
    allowed: Any = None

    def __post_init__(self) -> None:
        check_limit("horizon", whole("horizon", self.horizon))
        if not 0 <= self.discount <= 1:
            raise ValueError(f"discount must be from 0 to 1; got {self.discount}")
        if self.objective not in ("total", "best", "learn"):
            raise ValueError(f"objective must be total, best or learn; got {self.objective!r}")
        if self.episode is not None:
            whole("episode", self.episode)
