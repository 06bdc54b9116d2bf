"""The form of a problem's inputs and outcomes."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from torch import Tensor

from metabelief.core.history import History


class Space(ABC):
    """What inputs and outcomes look like. It checks what users pass, and is stored with a model."""

    kind: ClassVar[str]  # names the space in a model folder, and its default network's config

    @abstractmethod
    def read_inputs(self, tasks: int | None, *, state: Any, action: Any) -> tuple[Tensor, Tensor]:
        """Checked (state, action), each [tasks or 1, queries, *features]."""

    @abstractmethod
    def read_history(
        self, tasks: int | None, *, state: Any, action: Any, reward: Any, next_state: Any, count: Any
    ) -> History:
        """Checked rows. Whatever the user left out arrives as None."""

    @abstractmethod
    def resized(self, **sizes: int) -> Self:
        """The same space with other sizes, such as `actions=5`, where one model can serve both."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Plain data that the constructor takes as keywords."""
