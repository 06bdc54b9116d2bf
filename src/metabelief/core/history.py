"""What has been seen, in order."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor


class Step(NamedTuple):
    """The outcome of one action: arrays from a prior, tensors from a belief's worlds."""

    reward: Any
    next_state: Any
    terminated: Any


@dataclass(frozen=True)
class History:
    """Ordered rows of (input, outcome, count) for a batch of tasks. A row with count 0 is padding."""

    state: Tensor  # [tasks, rows] ids, or [tasks, rows, features] vectors
    action: Tensor  # [tasks, rows] ids, or [tasks, rows, features] vectors
    reward: Tensor  # [tasks, rows] float64, summed over `count` pulls
    next_state: Tensor  # as `state`; [tasks, rows] zeros where the state is a context
    count: Tensor  # [tasks, rows] float64
    terminated: Tensor = field(default=None)  # type: ignore[assignment]  # [tasks, rows] 0 or 1; by default 0

    def __post_init__(self) -> None:
        if self.terminated is None:
            object.__setattr__(self, "terminated", torch.zeros_like(self.count))

    @property
    def rows(self) -> int:
        return self.reward.shape[1]

    @property
    def outcome(self) -> Step:
        return Step(self.reward, self.next_state, self.terminated)

    def usual_count(self) -> Tensor:
        """[tasks, 1] the median of the rows' pulls; 1 where there are none."""
        shown = torch.nn.functional.pad(self.count, (0, 1))
        return shown.where(shown > 0, torch.nan).nanmedian(1, keepdim=True).values.nan_to_num(1)

    def refuse(self, wrong: Tensor, message: str) -> None:
        """Raise `message`, filled in with the columns of the first `wrong` row that is not padding."""
        wrong = wrong & (self.count > 0)
        if wrong.any():
            row = self[tuple(wrong.nonzero()[0])]
            raise ValueError(message.format(**{name: value.tolist() for name, value in vars(row).items()}))

    def __getitem__(self, index: Any) -> Self:
        """Index every column alike, as in `history[:, :10]`."""
        return type(self)(*(getattr(self, column.name)[index] for column in fields(self)))

    def extend(self, *later: Self) -> Self:
        names = [column.name for column in fields(self)]
        return type(self)(*(torch.cat([getattr(rows, name) for rows in (self, *later)], 1) for name in names))
