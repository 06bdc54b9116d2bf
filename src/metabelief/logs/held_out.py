"""Which of a log's tasks are held out, and how a model does on them."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from scipy.special import stdtrit

from metabelief.logs.layout import Layout
from metabelief.logs.log import Log

_FEWEST = 5
_VALIDATED = 40  # of fewer tasks, the share that would stop training early is too small to say when
_NEGLIGIBLE = 0.05  # nats a task
_CANDIDATES = 50_000  # the most actions that a model's card lists


class LoggedTasks(Protocol):
    """What every kind of log says of its tasks."""

    @property
    def layout(self) -> Layout: ...

    @property
    def names(self) -> np.ndarray: ...

    @property
    def times(self) -> np.ndarray | None: ...

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class Split:
    """Whole tasks: to learn from, to decide when to stop, and to assess the result."""

    training: np.ndarray
    validation: np.ndarray
    assessment: np.ndarray

    @classmethod
    def of(cls, log: LoggedTasks, rng: np.random.Generator, *, validate: bool) -> Self:
        """The latest tasks are held out if the log has times, and otherwise a random few."""
        if len(log) < _FEWEST:
            raise ValueError(
                f"the column {log.layout.task!r} names {len(log)} task(s), and learning a prior takes at least "
                f"{_FEWEST}. For a single task, use `suggest` with a shipped model"
            )
        # By name, so that sorting the rows changes nothing.
        order = log.names.argsort()[rng.permutation(len(log))]
        if log.times is not None:
            order = order[log.times[order].argsort(stable=True)]
        assessed = int(np.clip(round(0.15 * len(log)), 2, 500))
        validated = min(round(0.08 * len(log)), 100) * (validate and len(log) >= _VALIDATED)
        return cls(*np.split(order, [len(log) - assessed - validated, len(log) - assessed]))

    def describe(self, log: LoggedTasks) -> str:
        which = "the latest" if log.times is not None and np.ptp(log.times) else "a random"
        more = f", and {len(self.validation):,} more to stop training early" * bool(len(self.validation))
        return f" Held out: {which} {len(self.assessment):,} tasks{more}."


def judged(gain: float, se: float, tasks: int, negligible: float = 0.0) -> str:
    """A gain over a peer on so many tasks, by its 95% interval."""
    doubt = max(stdtrit(tasks - 1, 0.975) * se, negligible)
    return "better" if gain > doubt else "worse" if gain < -doubt else "no clear difference"


def digest(facts: Any, *arrays: Any) -> str:
    """What tells one prior from another, when training resumes."""
    found = hashlib.sha256(repr(facts).encode())
    for array in arrays:
        found.update(np.ascontiguousarray(array).data)
    return found.hexdigest()[:16]


class FromLog(ABC):
    """What training asks of a prior that came from a log."""

    log: Log
    split: Split
    recipe: dict[str, Any]  # arguments of `train` that suit it
    remembered = np.zeros(0, np.int64)  # the tasks that a network keeps in its memory, in order
    conjugate_name: str
    name = "logs"

    @property
    def description(self) -> str:
        caveat = " No action has two rows in a task, so the noise is a guess: a row a day would show it."
        return self.log.description + self.split.describe(self.log) + caveat * (self.log.unseen_noise() > 1)

    @property
    def card_data(self) -> dict[str, Any]:
        layout, keys = self.log.layout, self.log.keys()
        if layout.candidates is not None and len(layout.candidates) > _CANDIDATES:
            layout = replace(layout, candidates=layout.candidates.sample(_CANDIDATES, random_state=0))
        groups = {
            "training": np.r_[self.split.training, self.split.validation],
            "remembered": self.remembered,
        }
        tasks = {name: " ".join(keys[members]) for name, members in groups.items()}
        return layout.to_json() | {"description": self.description, "tasks": tasks}

    @property
    def fingerprint(self) -> str:
        return digest(self.card_data, self.log.edges, self.log.action, self.log.moments, self.split.training)

    @property
    def contenders(self) -> tuple[str, ...]:
        return "learned", self.conjugate_name, "no transfer"

    @abstractmethod
    def log_scores(self, model: Any, log: Log) -> dict[str, np.ndarray]:
        """[tasks] each contender's log-likelihood of the results in `log`, whose actions are coded as this prior's."""

    def assess(self, model: Any) -> dict[str, Any]:
        scores = self.log_scores(model, self.log.take(self.split.assessment))
        gains = {name: scores["learned"] - scores[name] for name in self.contenders[1:]}
        return {
            "held_out": [
                {
                    "against": name,
                    "nats_gained": gain.mean(),
                    "se": gain.std(ddof=1) / len(gain) ** 0.5,
                    "tasks": len(gain),
                }
                for name, gain in gains.items()
            ]
        }

    def verdict(self, model: Any) -> str:
        """The assessment in a model's card, in words."""
        rows = model.card["scores"]["held_out"]
        lines = [
            f"On {rows[0]['tasks']:,} held-out tasks, log-likelihood gained a task (± one standard error):"
        ]
        for row in rows:
            gain, se = row["nats_gained"], row["se"]
            word = judged(gain, se, row["tasks"], _NEGLIGIBLE)
            lines.append(f"  against {row['against']}: {gain:+.2f} ± {se:.2f} nats ({word})")
        return "\n".join(lines)
