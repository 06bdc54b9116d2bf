"""What a network is: a map from a history and a query to a predictive distribution."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metabelief.beliefs.base import Belief
from metabelief.core.history import History
from metabelief.core.spaces.space import Space
from metabelief.core.spaces.tabular import Tabular
from metabelief.histories.batches import Batches, TrajectoryBatches
from metabelief.histories.trajectories import STARTS, sample_starts, sample_trajectories
from metabelief.model.decoder import Decoder, GatedNetwork
from metabelief.model.sequence.belief import SequenceBelief
from metabelief.model.sequence.finite import FiniteSequenceBelief
from metabelief.priors.base import Prior

_SAMPLE = (512, 32)  # tasks and steps that the decoder takes its units from


class Network(nn.Module):
    """Built as `Network(space, **settings)`. For one of your own, write `__init__` and `forward`.

    `forward` summarises every prefix of a history. A decoder turns a summary and a query into the outcome's
    distribution, and training scores each row given the rows before it. A network that works another way calls
    `__init__` without a space, sets `batches`, and overrides `prepare`, `loss` and `belief`.

    Args:
        summary: the width of what `forward` gives.
        context: the most rows that it reads; of a longer history, the last.
        imagined: steps that are imagined to draw a world.
    """

    origin: dict[str, Any]  # the name and settings that it was built from
    batches: Batches  # what it learns from
    starts: Tensor  # [2, samples, *state] states that episodes began in, and states that they reached
    folders: tuple[Path, ...] = ()  # where offline planning may lie; new work goes to the last
    batch_size = 64  # the default number of tasks in a batch
    judged_tasks = 160  # the most on which training's verdict runs its belief
    lr = 3e-3  # the default peak learning rate
    # By the kind of space, its belief as the planners of that kind read one.
    views: ClassVar[dict[str, Callable[[Any, Any], Belief]]] = {Tabular.kind: FiniteSequenceBelief.over}

    def __init__(
        self, space: Space | None = None, *, summary: int = 64, context: int = 256, imagined: int = 8
    ) -> None:
        super().__init__()
        if space is not None:
            self._space, self.decoder = space, Decoder(space.unknown, summary)
            self.row_width, self.context, self.imagined = self.decoder.row_width, context, imagined
            self.batches = TrajectoryBatches(context)
            self.register_buffer("starts", space.state.zeros(2, STARTS))

    def forward(self, *inputs: Any) -> Any:
        """From [tasks, rows, row_width] to [tasks, rows + 1, summary], whose entry n has read the first n rows."""
        raise ValueError(f"{type(self).__name__} must define forward(rows)")

    def summaries(self, rows: History) -> Tensor:
        """`forward` on a history, normalised. An empty one gets a row that no summary in use has read."""
        features = self.decoder.features(rows)
        summaries = self(features if rows.rows else F.pad(features, (0, 0, 0, 1)))
        wanted = (len(features), max(rows.rows, 1) + 1, self.decoder.code_size)
        if summaries.shape != wanted:
            raise ValueError(
                f"{type(self).__name__}.forward gave shape {list(summaries.shape)}, but must give "
                f"[tasks, rows + 1, summary] = {list(wanted)}"
            )
        return F.layer_norm(summaries.float(), wanted[2:])

    @torch.no_grad()
    def prepare(self, prior: Prior, rng: np.random.Generator) -> None:
        """Set starting values from simulated outcomes, once, before training from scratch."""
        if not hasattr(self, "decoder"):
            raise ValueError(f"{type(self).__name__}.__init__ must call super().__init__(space, summary=…)")
        rows = self._space.unknown_rows(sample_trajectories(prior, *_SAMPLE, rng).rows)
        self.decoder.fit(rows[rows.count > 0])
        self.starts.copy_(sample_starts(prior, rows, rng))
        whole, cut = (self.eval().summaries(rows[:, :steps])[:, :3] for steps in (8, 2))
        self.train()
        if not torch.allclose(whole, cut, atol=1e-3):
            raise ValueError(
                f"{type(self).__name__}.forward sees the future: entry n may read only the first n rows"
            )

    def collect(self, prior: Prior, done: float, rng: np.random.Generator) -> None:
        """Gather data with the weights as they are, now that this share of training is done. Called at every step."""

    def calibrate(self, prior: Prior, rng: np.random.Generator) -> None:
        """Fit anything that needs fresh tasks and the final weights, once, after training."""

    def loss(self, batch: Any) -> Tensor:
        """The mean negative log-likelihood of a batch's targets, given their contexts."""
        rows = self._space.unknown_rows(batch)
        self.decoder.ends |= rows.terminated.any()
        return -self.decoder.log_prob(self.summaries(rows)[:, :-1], rows).mean()

    def belief(self, space: Space, tasks: int | None) -> Belief:
        """The belief before any observation. `space` is the network's own, perhaps resized."""
        if space.to_json() != self.decoder.space.to_json():
            raise ValueError(f"network={self.origin['name']} serves only the sizes that it was trained on")
        belief = SequenceBelief.start(self, tasks)
        return self.views[space.kind](self._space, belief) if space.kind in self.views else belief

    def tables(self) -> list[nn.Parameter]:
        """Free parameters that must move far, and so learn at a higher rate."""
        return []

    def read_outs(self) -> list[Tensor]:
        """Weights of output layers, which learn better by Adam than by Muon."""
        return [part.write.weight for part in self.modules() if isinstance(part, GatedNetwork)]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def tabular(space: Space, network: str) -> Tabular:
    """`space`, for a network that reads only finite inputs."""
    return space.require(Tabular, f"network={network}")
