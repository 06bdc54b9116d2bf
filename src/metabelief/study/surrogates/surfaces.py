"""A model of a function, which learns about one point from its neighbours."""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from scipy.special import gammaincinv, ndtri

from metabelief.beliefs.base import Belief
from metabelief.beliefs.features import FeatureBelief
from metabelief.core.spaces.features import Features
from metabelief.logs.encoding import Encoding, Number
from metabelief.model.model import Model
from metabelief.planners.candidates.refine import distances
from metabelief.study.allocation import ArmMoments
from metabelief.study.inputs.tails import with_light_tails
from metabelief.study.surrogates.base import Fit, Means, Surrogate
from metabelief.study.surrogates.screening import Screening
from metabelief.study.trials import Trials

_DRAWS = 1_000_000  # worlds × points
# A table's rows may differ in ways that its columns do not show: a nugget effect. Before any repeats, this share of
# what the surface leaves unexplained is taken for a row's own, and not for noise. It halves by _RESOLVING rows tried,
# as the surface then follows finer detail itself; and it counts for as much as _NUGGET_DF repeats.
_NUGGET, _RESOLVING, _NUGGET_DF = 0.5, 50, 2
# A table is rough once, with so many results, the sd that the surface leaves unexplained passes this share of theirs.
_ROUGH_AFTER, _ROUGH = 10, 0.2
# Its search then keeps to this share of its rows, those nearest the best.
_LEADERS, _REGION, _LEAST_REGION = 3, 0.05, 8


class SurfaceSurrogate(Surrogate):
    def __init__(self, model: Model, direction: str | None) -> None:
        space = model.space.require(Features, "a study of a function")
        if space.classes or space.contexts or space.actions:
            other = "an ActiveLearner" if space.classes else "a planner, with its belief"
            raise ValueError(f"{model} is not a model of a bandit or a function; use it with {other}")
        super().__init__(model, direction)
        self.scale_free = self.layout is None and space.scale_free
        self.unit_free = self.layout is None and space.max_inputs is not None
        self._priors: dict[tuple[int, ...], Belief] = {}  # by the inputs' levels; each new row asks for one

    def _encoding(self, frame: pd.DataFrame) -> Encoding:
        return Encoding.fit(frame)

    def _start(
        self, frame: pd.DataFrame, encoding: Encoding, points: np.ndarray
    ) -> tuple[Belief, np.ndarray]:
        if (levels := tuple(encoding.levels)) not in self._priors:
            self._priors[levels] = self.model.belief(inputs=len(levels), levels=levels)
        belief = self._priors[levels]
        if self.unit_free:
            return belief, points
        unscaled = {
            name: Number(0, 1) if isinstance(kind, Number) else kind
            for name, kind in encoding.columns.items()
        }
        return belief, Encoding(unscaled).encode(frame)

    def spread(self, frame: pd.DataFrame, encoding: Encoding, points: np.ndarray) -> np.ndarray:
        light = with_light_tails(encoding, frame) if self.unit_free else encoding
        return points if light == encoding else light.encode(frame)

    def fit(self, prior: FeatureBelief, actions: np.ndarray, done: Trials, table: bool) -> Fit:  # type: ignore[override]
        if not len(done):
            return Fit(self, prior)
        rows, place = np.unique(done.row, return_inverse=True)
        points, cell = np.unique(actions[rows], axis=0, return_inverse=True)
        screening = Screening(
            prior, points, cell.ravel()[place], self.gain(done.value, done.count), done.count
        )
        return _ScreenedFit(self, screening, table and self.scale_free)

    def means(self, belief: FeatureBelief, actions: np.ndarray, rng: np.random.Generator) -> Means:
        return _SurfaceMeans(belief, actions, rng)

    def moments(self, belief: FeatureBelief, actions: np.ndarray) -> ArmMoments:
        marginals = belief.marginals(*belief.space.read_inputs(None, state=None, action=actions))
        value = marginals.value()
        parts = (value.mean, value.variance, marginals.outcome().variance - value.variance)
        return ArmMoments(*(part.numpy() for part in parts))


class _SurfaceMeans:
    contenders = 1024

    def __init__(self, belief: FeatureBelief, points: np.ndarray, rng: np.random.Generator) -> None:
        self._belief, self._points, self._rng = belief, points, rng
        self._value = belief.value(action=points)
        self.mean = self._value.mean.numpy()

    def quantiles(self, chances: np.ndarray) -> np.ndarray:
        return self._value.icdf(torch.from_numpy(chances)[:, None]).numpy()

    def draws(self, places: np.ndarray) -> np.ndarray:
        worlds = int(np.clip(_DRAWS // len(places), 1000, 10_000))
        return self._belief.sample_worlds(worlds, at=self._points[places], seed=self._rng).mean_reward.numpy()


class _ScreenedFit(Fit):
    """A surface through the ordinary results. What is a point's own, wild or a nugget, is added to it there."""

    def __init__(self, surrogate: Surrogate, screening: Screening, has_nugget: bool) -> None:
        self.surrogate, self.screening, self.has_nugget = surrogate, screening, has_nugget

    @property
    def belief(self) -> FeatureBelief:  # type: ignore[override]
        return self.screening.verdict.belief

    @property
    def guide(self) -> FeatureBelief:
        return self.screening.guide

    def focus(self, actions: np.ndarray, wanted: int) -> tuple[np.ndarray, float]:
        """On a rough table the surface is a poor guide far from the results: a trust region (Eriksson et al., 2019)."""
        seen, everywhere = self.guide.history, super().focus(actions, wanted)
        if not self.has_nugget or seen.rows < _ROUGH_AFTER:
            return everywhere
        gain, usual = (seen.reward / seen.count)[0], float(seen.usual_count())
        noise = self.surrogate.moments(self.guide, seen.action[0].numpy()).noise.mean() / usual
        if not noise > _ROUGH**2 * float(gain.var(correction=0)) > 0:
            return everywhere
        leaders = seen.action[:, gain.topk(_LEADERS).indices]
        apart = distances(self.guide.space, torch.from_numpy(actions)[None], leaders)[0].numpy()
        size = max(_LEAST_REGION, int(_REGION * len(actions))) * wanted
        return np.argsort(apart, kind="stable")[:size], _NUGGET

    def diverged(self, actions: np.ndarray) -> np.ndarray:
        verdict = self.screening.verdict
        return self._at(actions, verdict.apart & ~verdict.good & ~verdict.mistaken)

    def unlikely(self, actions: np.ndarray) -> np.ndarray:
        return self._at(actions, self.screening.verdict.unlikely)

    def _at(self, actions: np.ndarray, flags: np.ndarray) -> np.ndarray:
        if not flags.any():
            return np.zeros(len(actions), bool)
        cell = self.screening.units.cell
        distance, unit = self.screening.tree.query(actions, distance_upper_bound=1e-12)
        return np.isfinite(distance) & np.isin(cell[unit.clip(max=len(cell) - 1)], cell[flags])

    @cached_property
    def nugget(self) -> tuple[float, float]:
        """Its share of the variance that the surface leaves unexplained in a usual row, and that variance."""
        if not self.has_nugget:
            return 0.0, 0.0
        screening, usual = self.screening, float(self.belief.history.usual_count())
        ordinary = np.setdiff1d(
            np.arange(len(screening.points)), screening.units.cell[screening.verdict.apart]
        )
        unexplained = (
            self.surrogate.moments(self.belief, screening.points[ordinary]).noise.clip(0).mean() / usual
        )
        _, rows, _, squares = screening.moments[ordinary].sum(0)
        repeats, share = rows - len(ordinary), _NUGGET / (1 + len(ordinary) / _RESOLVING)
        noise = (squares / usual + _NUGGET_DF * (1 - share) * unexplained) / (repeats + _NUGGET_DF)
        return float(np.clip(1 - noise / unexplained, 0, share)) if unexplained else 0.0, float(unexplained)

    def means(self, actions: np.ndarray, rng: np.random.Generator) -> Means:
        surface = self.surrogate.means(self.belief, actions, rng)
        if not self.nugget[0] and not self.screening.verdict.apart.any():
            return surface
        return _OwnMeans(surface, self, actions, rng)

    def moments(self, actions: np.ndarray) -> ArmMoments:
        return (
            super().moments(actions)._replace(mean=self.means(actions, np.random.default_rng(0)).mean[None])
        )


class _OwnMeans:
    """The surface, moved towards each point's own results by the nugget, plus the excess of a wild result."""

    def __init__(
        self, surface: Means, fit: _ScreenedFit, actions: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.surface, self.contenders, self.rng = surface, surface.contenders, rng
        screening, (share, variance) = fit.screening, fit.nugget
        units, verdict = screening.units, screening.verdict
        distance, nearest = screening.tree.query(actions)
        cell, tried = units.cell[nearest], distance == 0

        def average(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            pulls, total = (
                np.bincount(units.cell, flags * units.count * part)[cell] for part in (1, units.gain)
            )
            return pulls, total / pulls.clip(1)

        pulls, own = average(~verdict.apart)
        precision = share * tried * pulls / float(fit.belief.history.usual_count())
        weight = precision / (precision + 1 - share)
        self.kept, self.sd = 1 - weight, np.sqrt((1 - weight) * share * variance)
        self.centre = surface.mean + weight * (own - surface.mean)

        # One wild result is as likely to be real as not. Several side by side are real, and so is the region of them.
        real = verdict.apart & ~verdict.mistaken
        pulls, own = average(real)
        borne_out = average(real & ~verdict.unlikely)[0] > 0
        self.excess = np.where((pulls > 0) & (tried | borne_out), own - self.centre, 0)
        error = np.bincount(units.cell, np.nan_to_num(units.error) * real)[cell]
        self.chance = np.where(borne_out | (error > 0), 1, 0.5)
        # An average's excess is gamma distributed, with its standard error, since it cannot change its sign.
        self.shape = np.clip(error / np.where(self.excess, np.abs(self.excess), 1), 1e-4, 10) ** -2
        self.mean = self.centre + self.chance * self.excess

    def _excess(self, chances: np.ndarray, places: np.ndarray) -> np.ndarray:
        """[..., places] the quantiles of the excess."""
        result, wild = np.zeros((len(chances), len(places))), self.excess[places] != 0
        excess, shape, real = (part[places[wild]] for part in (self.excess, self.shape, self.chance))
        chances = np.broadcast_to(chances, result.shape)[:, wild]
        level = ((np.where(excess > 0, chances, 1 - chances) - 1) / real + 1).clip(0, 1 - 1e-12)
        result[:, wild] = excess * gammaincinv(shape, level) / shape
        return result

    def quantiles(self, chances: np.ndarray) -> np.ndarray:
        scores, gaps = ndtri(chances)[:, None], self.surface.quantiles(chances) - self.surface.mean
        spread = np.copysign(np.hypot(self.kept * gaps, scores * self.sd), gaps)
        return self.centre + spread + self._excess(chances[:, None], np.arange(len(self.mean)))

    def draws(self, places: np.ndarray) -> np.ndarray:
        gaps = self.surface.draws(places) - self.surface.mean[places]
        own = self.sd[places] * self.rng.standard_normal(gaps.shape) + self._excess(
            self.rng.random(gaps.shape), places
        )
        return self.centre[places] + self.kept[places] * gaps + own
