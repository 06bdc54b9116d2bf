"""Inputs that are feature vectors: points to optimise over, items to label, contexts of a bandit."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from metabelief.core.arrays import numbers, whole
from metabelief.core.catalog import check_name
from metabelief.core.limits import check_limit
from metabelief.core.outcomes.category import Label
from metabelief.core.outcomes.normal import Normal
from metabelief.core.spaces.parts import Arm, Vector
from metabelief.core.spaces.space import Space


@dataclass(frozen=True, kw_only=True)
class Features(Space):
    """An action is a point, or an arm chosen in a context. An outcome is a real number, or a class.

    Attributes:
        inputs: columns of a point.
        levels: for each column, its number of categories, coded from 0; or 0 for a number.
        bounds: the range of the numeric columns, over which planners search.
        contexts: features of a context, which is drawn afresh at every step.
        actions: if given, an action is one of this many arms, and not a point.
        classes: if given, an outcome is a label from 0 to classes − 1.
        max_inputs, max_classes: if given, one model serves any size up to these.
        scale_free: the prior says nothing of the outcome's origin, unit or sign.
    """

    kind: ClassVar[str] = "features"
    default_network: ClassVar[str] = "features"
    described: ClassVar[str] = "a function of feature vectors"

    if TYPE_CHECKING:
        action: ClassVar[Vector]  # type: ignore[misc]

    inputs: int = 1
    levels: tuple[int, ...] = ()
    bounds: tuple[float, float] = (0.0, 1.0)
    contexts: int = 0
    actions: int = 0
    classes: int = 0
    max_inputs: int | None = None
    max_classes: int | None = None
    scale_free: bool = False

    def __post_init__(self) -> None:
        check_limit("inputs", whole("inputs", self.inputs) + whole("contexts", self.contexts, 0))
        check_limit("arms", whole("actions", self.actions, 0))
        check_limit("classes", whole("classes", self.classes, 0))
        levels = (self.actions,) if self.actions else tuple(self.levels) or (0,) * self.inputs
        object.__setattr__(self, "levels", tuple(whole("levels", level, 0) for level in levels))
        object.__setattr__(self, "bounds", tuple(numbers("bounds", self.bounds).flatten().tolist()))
        if len(self.levels) != self.inputs:
            raise ValueError(f"levels has {len(self.levels)} entries, but there are {self.inputs} inputs")
        if len(self.bounds) != 2 or self.bounds[0] >= self.bounds[1]:
            raise ValueError(f"bounds must be (low, high) with low below high; got {self.bounds}")
        if self.classes == 1:
            raise ValueError("classes must be 2 or more")
        for name in ("inputs", "classes"):
            size, most = getattr(self, name), getattr(self, f"max_{name}")
            if most is not None and size > most:
                raise ValueError(f"{name}: {size} is past this model's limit of {most}")
        low, high = ((bound,) * self.inputs for bound in self.bounds)
        vars(self).update(
            state=Vector((None,) * self.contexts, (None,) * self.contexts),
            action=(Arm if self.actions else Vector)(low, high, self.levels),
            reward=Label(self.classes) if self.classes else Normal(),
            next_state=None,
        )

    def resized(self, **sizes: Any) -> Self:
        free = {
            "inputs": self.max_inputs is not None,
            "levels": self.max_inputs is not None,
            "classes": self.max_classes is not None,
            "actions": self.actions > 0,
        }
        for name, size in sizes.items():
            check_name("size", name, free)
            same = (
                tuple(size or self.levels) == self.levels if name == "levels" else size == getattr(self, name)
            )
            if not free[name] and not same:
                raise ValueError(f"this model was made for {name}={getattr(self, name)}, not {size}")
            if free[name] and name != "levels":
                whole(name, size)
        if sizes.get("inputs", self.inputs) != self.inputs:
            sizes = {"levels": ()} | sizes
        return replace(self, **sizes)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"levels": list(self.levels), "bounds": list(self.bounds)}

    def uniform(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """[*shape, inputs] random points."""
        return self.action.sample(shape, rng)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        return self.action.from_unit(unit)

    @property
    def _takes_sums(self) -> bool:
        return not self.classes


def log_uniform(
    low: float, high: float | np.ndarray, shape: int | tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Scales, such as lengths in a space, with as many at each order of magnitude."""
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))
