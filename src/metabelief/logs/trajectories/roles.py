"""Which of a log's columns mean what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from metabelief.logs.columns import names, one_role_each
from metabelief.tables.cells import fold

_LISTS = ("task", "state", "next_state", "context", "action")


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The columns that `prior_from_logs` was given."""

    task: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    next_state: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    reward: str | None = None
    terminated: str | None = None
    episode: str | None = None
    time: str | None = None

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From names, lists of names or None."""
        lists: dict[str, Any] = {role: tuple(names(given.pop(role, None))) for role in _LISTS}
        return cls(**lists, **given)

    @property
    def columns(self) -> list[str]:
        return [name for role in fields(self) for name in names(getattr(self, role.name))]

    @property
    def inputs(self) -> tuple[str, ...]:
        """What an agent sees before it acts."""
        return self.state or self.context

    @property
    def sequential(self) -> bool:
        """Whether rows are read one by one, and not pooled as a bandit's."""
        return bool(self.inputs or self.next_state or self.terminated or self.episode)

    def completed(self, header: Sequence[str]) -> Self:
        """With the columns that are named as `generate` names them, where no others were given.

        If any column was given, only a `state` with its `next_state` is added: alone, `state` may be Ohio.
        """
        free = [name for name in header if fold(name) not in map(fold, self.columns)]
        found: dict[str, Any] = {role: _numbered(free, role) for role in _LISTS}
        single: dict[str, Any] = {
            role: next(iter(_numbered(free, role)), None) for role in ("reward", "terminated", "episode")
        }
        if not self.columns:
            if not (found["task"] and found["action"]):
                return self
            if not found["state"] and not found["context"]:
                return replace(self, task=found["task"], action=found["action"], reward=single["reward"])
            return type(self)(**found, **single, time=next(iter(_numbered(free, "step")), None))
        state, successor = self.state or found["state"], self.next_state or found["next_state"]
        if self.context or not state or len(state) != len(successor):
            return self
        return replace(
            self, state=state, next_state=successor, terminated=self.terminated or single["terminated"]
        )

    def check(self) -> None:
        """Refuse roles that describe neither an MDP nor a contextual bandit."""
        if self.state and self.context:
            raise ValueError(
                "give data.state or data.context, not both: a state is what actions can change, and a context is "
                "drawn afresh. If there are both, list them all as data.state"
            )
        if not self.task or not self.action:
            raise ValueError(
                "name the log's columns: data.task (which task a row belongs to) and data.action"
            )
        for role in ("next_state", "terminated", "episode"):
            if getattr(self, role) and not self.state:
                raise ValueError(f"data.{role} needs data.state")
        if self.context and not self.reward:
            raise ValueError("a log with data.context needs data.reward")
        if self.state and not self.next_state and not self.time:
            raise ValueError("data.state needs data.next_state, or data.time to say which row follows which")
        if self.next_state and len(self.next_state) != len(self.state):
            raise ValueError(
                f"data.next_state has {len(self.next_state)} column(s) and data.state has {len(self.state)}: "
                "give one for each, in the same order"
            )
        # What places a row may also be an input, as the hour of the day or the brand of a product is.
        read = [*self.inputs, *self.next_state, *self.action, *names(self.reward), *names(self.terminated)]
        placing = [*self.task, *names(self.episode), *names(self.time)]
        one_role_each(read + [name for name in placing if name not in self.inputs])


def _numbered(header: Sequence[str], role: str) -> tuple[str, ...]:
    """The columns called `role`, or `role_0`, `role_1` and so on, in that order."""
    matches = {
        name: re.fullmatch(rf"{role}(?:_(\d+))?", name.strip().lower().replace(" ", "_")) for name in header
    }
    numbers = {name: int(match[1] or -1) for name, match in matches.items() if match}
    return tuple(sorted(numbers, key=numbers.__getitem__))
