"""A mixture density head (Bishop 1994) for real numbers and vectors, with atoms and coupled coordinates.

Each coordinate is a mixture of point masses and normals. As in PixelCNN++ (Salimans et al. 2017), the normals shift
linearly with the residuals of earlier coordinates, so that one pass gives the density and the mean.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Distribution

from metabelief.core.outcomes.base import Head, Outcome
from metabelief.core.outcomes.real_mixture import RealMixture, Smoothed
from metabelief.core.outcomes.units import centre_and_spread, stretched
from metabelief.core.runtime.once import once

_NORMALS = 3  # two about the origin, and one about the prior's median, for a state that is reset
_ATOMS = 4
# A value is an atom if a sample holds it this often, and in this share of its rows.
_REPEATS, _SHARE = 8, 1e-3
_GRID, _STANDS_OUT = 100, 5  # among more distinct values than this, it must also outnumber its neighbours so
# The least sd, as a share of a typical change: below it a network's errors would pass for evidence.
_FLOOR = 0.005
_COUPLED = 12  # the most coordinates that are coupled, as the outputs grow with their square
# Floors of noise, below which a residual is mostly the network's error, and nothing couples to it.
_RESOLVED = 8.0
_DOUBTS_ATOMS = 81.0  # a widening past this also evens out the chances of the atoms
_OFF = -1e4  # the logit of an unused atom


class RealHead(Head):
    median: Tensor  # [coordinates], as are the next three
    shift: Tensor  # the median change
    floor: Tensor
    trim: Tensor  # the share of the floor that stays after training
    unit: Tensor  # [coordinates, normals]
    atoms: Tensor  # [coordinates, atoms]; NaN stands for the origin itself
    bias: Tensor  # [coordinates, normals + atoms] of the logits
    used: Tensor  # how many atoms any coordinate has

    def __init__(self, kind: Outcome) -> None:
        super().__init__(kind)
        self.factors = size = math.prod(kind.shape)
        self._columns = [_NORMALS + _ATOMS, _NORMALS, _NORMALS, size * (1 < size <= _COUPLED)]
        self.outputs = size * sum(self._columns)
        buffers = {
            "median": torch.zeros(size, dtype=torch.float64),
            "shift": torch.zeros(size),
            "floor": torch.full((size,), _FLOOR),
            "trim": torch.ones(size),
            "unit": torch.ones(size, _NORMALS),
            "atoms": torch.zeros(size, _ATOMS, dtype=torch.float64),
            "bias": torch.tensor([2.0, 0, -2] + [_OFF] * _ATOMS).repeat(size, 1),
            "used": torch.tensor(0),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value)
        self._second, self._third = torch.eye(_NORMALS)[1:]

    def fit(self, values: Tensor, origin: Tensor | None = None) -> None:
        super().fit(values, origin)
        values = values.double().reshape(len(values), -1)
        median, spread = centre_and_spread(values)
        change = values - (median if origin is None else origin)
        self.median.copy_(median)
        self.bias[:, _NORMALS:] = _OFF
        for column, (own, moved) in enumerate(zip(values.T, change.T, strict=True)):
            unchanged = (moved == 0) & (origin is not None)
            found = _atoms(own, unchanged)
            self.atoms[column, : len(found)] = found
            self.bias[column, _NORMALS : _NORMALS + len(found)] = 0
            rest = moved[~torch.isin(own, found) & ~(unchanged & found.isnan().any())]
            shift, unit = centre_and_spread(rest if len(rest) >= _REPEATS else moved)
            self.shift[column], self.floor[column] = shift, _FLOOR * unit
            self.unit[column] = torch.stack([unit, unit, spread[column]])
        self.used.copy_((self.bias[:, _NORMALS:] == 0).sum(-1).max())

    def adopt(self, values: Tensor, origin: Tensor) -> Tensor:
        shift, unit = centre_and_spread(values - origin)
        unit = unit.minimum((values - origin).abs().amax(0))
        closer = (3 * unit < self.unit[:, 0]) & ~self.atoms.isnan().any(-1)
        self.shift[closer] = shift[closer].float()
        self.unit[closer, :2] = unit.float().maximum(10 * self.floor)[closer, None]
        return closer

    @property
    def kept_floor(self) -> Tensor:
        return self.trim

    def sharpen(self, share: Tensor) -> None:
        self.trim.copy_(share)

    def forward(self, raw: Tensor, origin: Tensor | None = None) -> RealMixture:
        # Each sum starts from `raw`, whose layout in memory the result keeps: rows innermost is several times faster.
        logits, loc, log_sd, coupling = raw.unflatten(-1, (self.factors, -1)).split(self._columns, -1)
        start = self.median if origin is None else origin
        used = int(self.used)
        parts = _NORMALS + int(self.used)
        logits = logits[..., :parts] + self.bias[:, :parts]
        loc = loc.addcmul(loc[..., :1], self._second.to(raw.device))
        loc = stretched(loc) * self.unit + self.shift[:, None]
        if origin is not None:
            loc = loc.addcmul((self.median - origin).float()[..., None], self._third.to(raw.device))
        atoms = self.atoms[:, :used]
        if origin is not None and used:
            atoms = atoms.where(~atoms.isnan(), origin[..., None])
        return _Predicted(self, start, logits, loc, atoms, log_sd, coupling)

    def widened(self, raw: Tensor, origin: Tensor | None, factor: Tensor) -> Distribution:
        sharp, factor = self(raw, origin), factor[..., None]
        normals, atoms = sharp.log_weight.split([_NORMALS, sharp.atoms.shape[-1]], -1)
        total, heat = normals.logsumexp(-1, keepdim=True), (factor / _DOUBTS_ATOMS).clamp(min=1)
        atoms = (atoms / heat).where(sharp.logits[..., _NORMALS:] > _OFF / 2, _OFF)
        # Noise is added, not multiplied, or a rare wide normal would swamp all.
        scale = (sharp.scale**2 + (factor**2 - 1) * sharp.typical_scale[..., None] ** 2).sqrt()
        return sharp.replaced(logits=torch.cat([normals - total + total / heat, atoms], -1), scale=scale)

    def log_factors(self, distribution: RealMixture, values: Tensor) -> Tensor:  # type: ignore[override]
        return distribution.conditionals(values)

    def mixed(self, distribution: RealMixture, log_weight: Tensor) -> Distribution:  # type: ignore[override]
        return Smoothed(log_weight, distribution)

    def draw(self, distribution: Distribution, rng: np.random.Generator) -> Tensor:
        if not isinstance(distribution, RealMixture):
            return super().draw(distribution, rng)
        return self.draw_given(distribution, rng, None)

    def draw_given(self, distribution: RealMixture, rng: np.random.Generator, noise: Tensor | None) -> Tensor:
        shape = distribution.loc.shape[:-1]
        uniform, normal = rng.random(shape, np.float32), rng.standard_normal(shape, np.float32)
        fresh = torch.from_numpy(normal)
        return distribution.quantile(
            torch.from_numpy(uniform), fresh if noise is None else fresh.where(noise.isnan(), noise)
        )


class _Predicted(RealMixture):
    """Leaves its spread unworked until it is asked for, as planners mostly ask for the mean."""

    def __init__(
        self,
        head: RealHead,
        origin: Tensor,
        logits: Tensor,
        loc: Tensor,
        atoms: Tensor,
        log_sd: Tensor,
        raw: Tensor,
    ) -> None:
        super().__init__(origin, logits, loc, atoms, vector=bool(head.kind.shape))
        self._head, self._log_sd, self._raw = head, log_sd, raw

    @once
    def scale(self) -> Tensor:
        head = self._head
        floor = head.floor if head.training else head.floor * head.trim
        return self._log_sd.clamp(-12, 12).exp() * (head.unit / 2) + floor[:, None]

    @once
    def typical_scale(self) -> Tensor:
        """[..., coordinates] the geometric mean of the normals' sds."""
        weight = self._weights[0]
        return ((weight * self.scale.detach().log()).sum(-1) / weight.sum(-1)).exp()

    @once
    def coupling(self) -> Tensor | None:
        if not self._raw.shape[-1]:
            return None
        head = self._head
        resolved = (self.typical_scale / (_RESOLVED * head.floor) - 1).clamp(0, 1)
        return self._raw * (head.unit[:, :1] / head.unit[:, 0]).tril(-1) * resolved[..., None, :]


def _atoms(values: Tensor, unchanged: Tensor) -> Tensor:
    """The commonest exact repeats in one coordinate. NaN stands for no change, where that is common elsewhere."""
    enough = max(_REPEATS, _SHARE * len(values))
    distinct, counts = values.unique(return_counts=True)
    if len(distinct) > _GRID:
        nearby = F.pad(counts[None].float(), (5, 5), mode="reflect")[0].unfold(0, 11, 1).median(-1).values
        counts = counts * (counts >= _STANDS_OUT * nearby)
    order = counts.argsort(descending=True, stable=True)[:_ATOMS]
    found = distinct[order[counts[order] >= enough]]
    stays = (unchanged & ~torch.isin(values, found)).sum() >= enough
    return torch.cat([found.new_full((int(stays),), math.nan), found])[:_ATOMS]
