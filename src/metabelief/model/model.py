"""A trained network and what is known about it."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from metabelief.beliefs.base import Belief
from metabelief.core.spaces.space import Space
from metabelief.model.format import fingerprint, write
from metabelief.model.network import Network


@dataclass(eq=False)
class Model:
    """`card` is plain data: the prior, the network's settings, the training recipe and its scores."""

    network: Network
    space: Space
    card: dict[str, Any]
    source: str | None = None  # what `load` takes to open it again: a shipped name or an absolute folder
    saved_fingerprint: str | None = None  # of the weights as they lie there, perhaps in an earlier format

    @property
    def fingerprint(self) -> str:
        """A digest of the weights, by which a saved study knows its model."""
        return self.saved_fingerprint or fingerprint(self.network.state_dict())

    def belief(self, *, tasks: int | None = None, **sizes: Any) -> Belief:
        """The belief before any observation: one, or a batch of `tasks`. Sizes are such as `actions=5`."""
        self.network.folders = self._folders
        return self.network.belief(self.space.resized(**sizes), tasks)

    @property
    def _folders(self) -> tuple[Path, ...]:
        """A shipped model's folder is the package's, so new work on it goes to the user's cache."""
        if self.source is None:
            return ()
        if Path(self.source).is_absolute():
            return (Path(self.source),)
        return Path(str(files("metabelief.checkpoints") / self.source)), user_cache_path(
            "metabelief"
        ) / self.source

    def save(self, folder: str | Path) -> None:
        """Write the model, replacing any that `folder` holds only once the new one is whole."""
        path = Path(folder).expanduser().resolve()
        space = {"kind": self.space.kind, **self.space.to_json()}
        write(path, self.card | {"space": space}, self.network.state_dict())
        self.source, self.saved_fingerprint = str(path), None

    def __repr__(self) -> str:
        return f"Model(prior={self.card['prior']['name']!r}, network={self.card['network']['name']!r})"
