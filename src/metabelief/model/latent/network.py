"""The latent network: amortised inference over a task's parameters, corrected by a learned likelihood.

1. A decoder learns p(outcome | input, code), where a code is a simulated task's parameters, normalised.
2. A transformer over the rows of a history proposes codes.
3. Bayes' rule weights them by prior × likelihood ÷ proposal (neural importance sampling, Dax et al. 2023).
"""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief
from metabelief.core.arrays import numbers, whole
from metabelief.core.catalog import check_name, names
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.spaces.features import Features
from metabelief.core.spaces.space import Space
from metabelief.core.spaces.tabular import Tabular
from metabelief.histories.latent import LatentBatch, LatentBatches
from metabelief.histories.trajectories import STARTS, Player, Trajectories, sample_starts, sample_trajectories
from metabelief.model.decoder import Decoder, GatedNetwork
from metabelief.model.latent.belief import LatentBelief
from metabelief.model.latent.codes import Codes
from metabelief.model.latent.drift import Autoregression, Drift
from metabelief.model.latent.features import FeatureLatentBelief
from metabelief.model.latent.finite import FiniteLatentBelief
from metabelief.model.latent.normals import Normals, fit_prior
from metabelief.model.latent.proposer import WINDOW, Proposer
from metabelief.model.latent.temper import Temper
from metabelief.model.network import Network
from metabelief.planners.base import planner as named_planner
from metabelief.priors.base import Prior, calling

_TASKS, _ROWS = 2**15, 2**15  # the samples that codes and units are taken from
_TASK_ENTRIES = 2**23  # fewer tasks, where they have many parameters
_PRIOR_COMPONENTS = 32  # at most
_PLAYED, _PLAYED_STEPS = 4096, 256  # rows of a round, and the most of one task
_PLAYING_PARTICLES = 256
_PATHS, _PATH_STEPS = 192, 128  # that the temper is fitted on
_APART = 4  # steps between the rows that the noise floor is fitted on


@runtime_checkable
class Decoded(Protocol):
    """A prior that was fitted to a log: its tasks are codes of this decoder, which the network keeps as it is."""

    @property
    def decoder(self) -> Decoder: ...

    @property
    def persistence(self) -> np.ndarray: ...


class LatentNetwork(Network):
    """Its layers are made when the size of a code is known: from the prior, or from saved weights.

    Args:
        width, depth, heads: the transformer's size.
        components: normals in its answer.
        decoder_width, decoder_depth: the size of the network for each part of the outcome.
        code: the most dimensions of a code. More parameters than this are projected.
        particles: of a belief over a short history; one over a long history has a quarter as many.
        reuse: how often training reads a simulated step. Raise it for a slow simulator.
        rounds: how often in training `planner` plays fresh tasks, whose steps then make up half of the decoder's.
        proposes: false switches the transformer off, and leaves the sampler to start from the prior.
    """

    batches: LatentBatches
    batch_size, lr, judged_tasks = 32, 8e-3, 32
    views: ClassVar = {Tabular.kind: FiniteLatentBelief.over, Features.kind: FeatureLatentBelief.over}
    starts: Tensor

    def __init__(
        self,
        space: Space,
        *,
        width: int = 64,
        depth: int = 2,
        heads: int = 4,
        components: int = 8,
        decoder_width: int = 64,
        decoder_depth: int = 2,
        code: int = 32,
        particles: int = 1024,
        reuse: float = 4.0,
        rounds: int = 0,
        planner: str = "thompson",
        proposes: bool = True,
    ) -> None:
        super().__init__()
        self._transformer = {"width": width, "depth": depth, "heads": heads, "components": components}
        for name, size in (self._transformer | {"decoder_width": decoder_width, "code": code}).items():
            whole(f"network.{name}", size)
        check_limit("particles", whole("network.particles", particles, 64))
        if not reuse > 0:
            raise ValueError(f"network.reuse must be above zero; got {reuse}")
        self.space, self.particles, self.proposes, self._most = space, particles, proposes, code
        self._decoder = {"width": decoder_width, "depth": whole("network.decoder_depth", decoder_depth)}
        self._rounds, self._planner = whole("network.rounds", rounds, 0), planner
        self._visited: list[Trajectories] = []
        check_name("planner", planner, names("planner"))
        self.batches = LatentBatches(WINDOW, reuse)

    def _build(
        self,
        parameters: int,
        drift: type[Drift | Autoregression] | None,
        weights: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`weights` are those of a decoder that is fitted already."""
        space = self.space.unknown
        if not space.outcomes:
            raise ValueError("this space has no unknown outcome, so there is nothing to learn")
        self.codes = Codes(parameters, self._most)
        size = self.codes.size
        self.decoder = Decoder(space, size, **(Decoder.sizes(weights) if weights else self._decoder))
        self.proposer = Proposer(self.decoder.row_width, size, ordered=bool(drift), **self._transformer)
        self.drift = drift(size) if drift else None
        self.factors = len(self.decoder.usual)
        self.temper = Temper(self.factors)
        self.register_buffer("starts", space.state.zeros(2, STARTS))
        self._keep_prior(Normals.standard(size))

    def _keep_prior(self, prior: Normals) -> None:
        for name, part in vars(prior).items():
            self.register_buffer(f"prior_{name}", part)

    @property
    def prior(self) -> Normals:
        """Over codes."""
        return Normals(self.prior_log_weight, self.prior_mean, self.prior_root)  # type: ignore[arg-type]

    @property
    def uninformative(self) -> list[str]:
        """The parts of the outcome that say nothing of the code."""
        return [name for name, place in self.decoder.places.items() if not self.temper.power[place].any()]

    def load_state_dict(self, state_dict: Mapping[str, Any], *arguments: Any, **options: Any) -> Any:
        if not hasattr(self, "codes"):
            weights = {name[8:]: part for name, part in state_dict.items() if name.startswith("decoder.")}
            kinds = {"drift.fixed": Drift, "drift.persistence": Autoregression}
            drift = next((kind for name, kind in kinds.items() if name in state_dict), None)
            self._build(len(state_dict["codes.varies"]), drift, weights)  # type: ignore[arg-type]
        self._keep_prior(Normals(*(state_dict[f"prior_{name}"].clone() for name in vars(self.prior))))
        return super().load_state_dict(state_dict, *arguments, **options)

    @torch.no_grad()
    def prepare(self, prior: Prior, rng: np.random.Generator) -> None:
        played = self.batches.trajectories(prior, _ROWS / max(self.batches.reuse / 4, 1), rng)
        parameters = torch.cat([_parameters(prior, rng), played.parameters[:, -1]])
        weights = prior.decoder.state_dict() if isinstance(prior, Decoded) else None
        drift = (Autoregression if weights else Drift) if prior.overrides("drift") else None
        self._build(len(Codes.varying(parameters)), drift, weights)
        if weights:
            self.decoder.requires_grad_(False).load_state_dict(weights)
        else:
            self.codes.fit(parameters)
        code, rows = self._encoded(played.parameters, rng, shared=1), self.space.unknown_rows(played.rows)
        features = self.codes(code[:, :-1]).flatten(0, 1) if self.codes.projection is None else None
        if not weights:
            self.decoder.fit(rows[rows.count > 0], features)
        if isinstance(self.drift, Drift):
            self.drift.fit(code[:, :-1].flatten(0, 1), code[:, 1:].flatten(0, 1))
        elif self.drift and isinstance(prior, Decoded):
            self.drift.persistence.copy_(torch.from_numpy(prior.persistence))
        self.starts.copy_(sample_starts(prior, rows, rng))
        self.belief(self.space, None)  # a space that no belief serves is refused before training

    def collect(self, prior: Prior, done: float, rng: np.random.Generator) -> None:
        """Model-based DAgger (Ross and Bagnell 2012): learn the states that acting on the model leads to."""
        if len(self._visited) < min(int(done * (self._rounds + 1)), self._rounds):
            frozen = copy.deepcopy(self).cpu().eval().requires_grad_(False)
            frozen.particles = min(self.particles, _PLAYING_PARTICLES)
            frozen.calibrate(prior, rng)
            problem = prior.problem()
            steps = min(problem.horizon, _PLAYED_STEPS)
            tasks = _PLAYED // steps
            player = Player(named_planner(self._planner), frozen.belief(self.space, tasks), problem, rng)
            self._visited.append(sample_trajectories(prior, tasks, steps, rng, anywhere=False, player=player))

    def loss(self, batch: LatentBatch) -> Tensor:
        rng, rows, parameters = np.random.default_rng(batch.seed), batch.rows, batch.parameters
        if self._visited:
            played, theirs = self._visited[rng.integers(len(self._visited))].some_rows(
                len(parameters) // 2, rng
            )
            played = History(*(column.to(self.device) for column in vars(played).values()))
            rows = rows[None, len(theirs) :].extend(played[None])[0]
            parameters = torch.cat([parameters[len(theirs) :], theirs.to(self.device)])
        rows = self.space.unknown_rows(rows)
        self.decoder.ends |= rows.terminated.any()
        code = self._encoded(parameters[:, : 2 if self.drift else 1], rng, shared=1)
        learns = next(self.decoder.parameters()).requires_grad or not (self.proposes and self.training)
        loss = -self.decoder.log_prob(self.codes(code[:, 0]), rows).mean() if learns else code.new_zeros(())
        if isinstance(self.drift, Drift):
            loss = loss - self.drift.log_prob(*code.detach().unbind(1)).mean().float()
        if not self.proposes:
            return loss
        histories = self.space.unknown_rows(batch.histories)
        answer = self.proposer(self.decoder.features(histories), histories.count > 0)
        return loss - answer.log_prob(self._encoded(batch.answers[:, None], rng).detach()).mean()

    @torch.no_grad()
    def calibrate(self, prior: Prior, rng: np.random.Generator) -> None:
        self._keep_prior(
            fit_prior(self._encoded(_parameters(prior, rng)[: _TASKS // 4], rng), _PRIOR_COMPONENTS)
        )
        played = sample_trajectories(prior, _PATHS, 8 if self.drift else _PATH_STEPS, rng)
        code = self._encoded(played.parameters[:, :-1], rng, shared=1)
        rows = self.space.unknown_rows(played.rows)
        self.decoder.calibrate(self.codes(code[:, ::_APART]), rows[:, ::_APART])
        self.temper.fit(self.codes, self.decoder, self.prior, rows, code, rng)

    def belief(self, space: Space, tasks: int | None) -> Belief:
        if space.to_json() != self.space.to_json():
            raise ValueError("network=latent serves only the sizes that it was trained on")
        belief = LatentBelief.start(self, tasks)
        return self.views[space.kind](self.space, belief) if space.kind in self.views else belief

    def read_outs(self) -> list[Tensor]:
        return [part.write.weight for part in self.modules() if isinstance(part, GatedNetwork | Proposer)]

    def _encoded(self, parameters: Tensor, rng: np.random.Generator, shared: int | None = None) -> Tensor:
        """Along the axis that is `shared`, a whole number keeps its place in its interval."""
        shape = [1 if axis == shared else size for axis, size in enumerate(parameters.shape[:-1])]
        uniform = torch.from_numpy(rng.random((*shape, len(self.codes.varies))))
        return self.codes.encode(parameters, uniform.to(parameters.device))


def _parameters(prior: Prior, rng: np.random.Generator) -> Tensor:
    """[tasks, parameters] a large sample."""
    size = prior.parameter_vectors(prior.sample_tasks(1, rng)).shape[1]
    with calling(prior, "sample_tasks"):
        tasks = prior.sample_tasks(int(np.clip(_TASK_ENTRIES // max(size, 1), 1024, _TASKS)), rng)
        return numbers("a task", prior.parameter_vectors(tasks))
