"""The distribution that a real outcome's head gives, and a smoothed mixture of them over worlds."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from metabelief.core.outcomes.predictive import Predictive
from metabelief.core.runtime.once import once

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2
_LEAST = -60.0  # log-weights stop here, short of the subnormal floats on which a CPU crawls
_UNUSED = -5000.0  # an atom whose logit is below this is padding
_BANDWIDTHS = torch.tensor(
    [0, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1], dtype=torch.float32
)  # squared
_OVERLAP = 60  # worlds whose predictions should overlap at a typical outcome


class RealMixture(Distribution):
    """Each coordinate is an atom, or origin + loc + coupling · (the earlier coordinates' residuals) + normal noise.

    `log_prob` is a mass at an atom and a density elsewhere. A number is a vector of one coordinate.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real
    scale: Tensor  # as `loc`
    coupling: Tensor | None  # [..., coordinates, coordinates], strictly lower triangular

    def __init__(self, origin: Tensor, logits: Tensor, loc: Tensor, atoms: Tensor, *, vector: bool) -> None:
        self.origin = origin  # [..., coordinates] float64, so that a large offset costs no digits
        self.logits = logits  # [..., coordinates, normals + atoms]
        self.loc = loc  # [..., coordinates, normals]
        self.atoms = atoms  # [..., coordinates, atoms]
        self._normals = loc.shape[-1]
        super().__init__(loc.shape[:-2], loc.shape[-2:-1] if vector else torch.Size(), validate_args=False)

    def replaced(self, *, vector: bool | None = None, **changes: Any) -> "RealMixture":
        names = ("origin", "logits", "loc", "atoms", "scale", "coupling")
        origin, logits, loc, atoms, scale, coupling = (
            changes.get(name, getattr(self, name)) for name in names
        )
        loc, scale = torch.broadcast_tensors(loc, scale)
        other = RealMixture(
            origin, logits, loc, atoms, vector=bool(self.event_shape) if vector is None else vector
        )
        other.scale, other.coupling = scale, coupling
        return other

    def expand(self, batch_shape: Any, _instance: Any = None) -> "RealMixture":
        return self.replaced(loc=self.loc.expand(*batch_shape, -1, -1))

    @once
    def log_weight(self) -> Tensor:
        shifted = (self.logits - self.logits.detach().amax(-1, keepdim=True)).clamp(min=_LEAST)
        return shifted - shifted.exp().sum(-1, keepdim=True).log()

    @once
    def _weights(self) -> tuple[Tensor, ...]:
        """Of the normals, and of the atoms."""
        return self.log_weight.detach().exp().split([self._normals, self.atoms.shape[-1]], -1)

    @once
    def _atom_offsets(self) -> Tensor:
        return (self.atoms - self.origin[..., None]).float()

    @once
    def _offset(self) -> Tensor:
        """[..., coordinates] the mean less the origin."""
        offset = (self._weights[0] * self.loc.detach()).sum(-1)
        return (
            offset + (self._weights[1] * self._atom_offsets.detach()).sum(-1)
            if self.atoms.shape[-1]
            else offset
        )

    @once
    def own_variance(self) -> Tensor:
        """[..., coordinates] each coordinate's variance given the earlier ones."""
        (normals, atoms), mean = self._weights, self._offset[..., None]
        between = (atoms * (self._atom_offsets - mean) ** 2).sum(-1)
        return between + (normals * ((self.loc - mean) ** 2 + self.scale**2)).sum(-1)

    @once
    def _inherited(self) -> Tensor:
        """[..., coordinates] the variance that the earlier coordinates add, were all of them normal."""
        if self.coupling is None:
            return torch.zeros_like(self._offset)
        return (_unrolled(self.coupling).tril(-1) ** 2 * self.own_variance[..., None, :]).sum(-1)

    @property
    def mean(self) -> Tensor:
        return self._event(self.origin + self._offset)

    @property
    def variance(self) -> Tensor:
        return self._event(self.own_variance + self._weights[0].sum(-1) * self._inherited).double()

    def conditionals(self, value: Tensor) -> Tensor:
        """[..., coordinates] the log-probability of each coordinate given the earlier ones."""
        value = self._coordinates(value)
        change = (value - self.origin).float()
        error = self.loc - change[..., None]
        if self.coupling is not None:
            error = error - (self.coupling * (self._offset - change)[..., None, :]).sum(-1, keepdim=True)
        terms = (error / self.scale).square().clamp(max=1e30) / -2 + self.log_weight[..., : self._normals]
        terms = terms - self.scale.log()
        top = terms.detach().amax(-1, keepdim=True)
        density = (terms - top).clamp(min=_LEAST).exp().sum(-1).log() + top[..., 0] - _LOG_ROOT_2PI
        if not self.atoms.shape[-1]:
            return density
        chances = self.log_weight[..., self._normals :].exp()
        mass = (chances * (self._at_atom(value) & (self.logits[..., self._normals :] > _UNUSED))).sum(-1)
        return density.where(mass == 0, mass.clamp(min=1e-30).log())

    def log_prob(self, value: Tensor) -> Tensor:
        return self.conditionals(value).sum(-1).double()

    def marginal(self, coordinates: int | Sequence[int]) -> "RealMixture":
        """Some coordinates alone, taking what they inherit from the others to be normal and independent."""
        vector = isinstance(coordinates, Sequence)
        keep = list(coordinates) if isinstance(coordinates, Sequence) else [coordinates]
        if vector and keep == list(range(self.loc.shape[-2])):
            return self
        scale = (self.scale[..., keep, :] ** 2 + self._inherited[..., keep, None]).sqrt()
        parts = {name: getattr(self, name)[..., keep, :] for name in ("logits", "loc", "atoms")}
        return self.replaced(
            origin=self.origin[..., keep], scale=scale, coupling=None, vector=vector, **parts
        )

    def cdf(self, value: Tensor) -> Tensor:
        """Of each coordinate's marginal."""
        value, (normals, atoms) = self._coordinates(value), self._weights
        scale = (self.scale**2 + self._inherited[..., None]).sqrt()
        below = torch.special.ndtr(((value - self.origin).float()[..., None] - self.loc) / scale)
        passed = (self.atoms <= value[..., None]) | self._at_atom(value)
        return self._event((normals * below).sum(-1) + (atoms * passed).sum(-1)).double()

    def quantile(self, uniform: Tensor, normal: Tensor) -> Tensor:
        """The draw that these [..., coordinates] random numbers give."""
        edges = self.log_weight.exp().cumsum(-1)
        part = (edges[..., :-1] < uniform[..., None]).sum(-1, keepdim=True)

        def picked(table: Tensor, index: Tensor) -> Tensor:
            return table.expand(*index.shape[:-1], -1).gather(-1, index.clamp(0, table.shape[-1] - 1))[..., 0]

        change = picked(self.loc, part) + picked(self.scale, part) * normal
        is_normal = part[..., 0] < self._normals
        if self.atoms.shape[-1]:
            atom = picked(self.atoms, part - self._normals)
            change = change.where(is_normal, (atom - self.origin).float())
        if self.coupling is not None:
            for column in range(1, change.shape[-1]):
                shift = (self.coupling[..., column, :] * (change - self._offset)).sum(-1)
                change[..., column] += shift * is_normal[..., column]
        value = self.origin + change
        return self._event(value.where(is_normal, atom) if self.atoms.shape[-1] else value)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = (*sample_shape, *self.loc.shape[:-1])
        return self.quantile(torch.rand(shape, dtype=torch.float32), torch.randn(shape, dtype=torch.float32))

    def _at_atom(self, value: Tensor) -> Tensor:
        """Equal, or equal but for having been through float32."""
        return (self.atoms == value[..., None]) | (self.atoms.float() == value[..., None])

    def _coordinates(self, value: Any) -> Tensor:
        value = torch.as_tensor(value, dtype=torch.float64, device=self.loc.device)
        return value if self.event_shape else value[..., None]

    def _event(self, values: Tensor) -> Tensor:
        return values if self.event_shape else values[..., 0]


class Smoothed(Predictive):
    """A mixture over worlds whose density and cdf are smoothed. A marginal takes its own, narrower bandwidth."""

    @once
    def _kernels(self) -> Predictive:
        return Predictive(self.log_weight, _smoothed(self.worlds, self.log_weight))  # type: ignore[arg-type]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._kernels.log_prob(value)

    def cdf(self, value: Tensor) -> Tensor:
        if not self.event_shape:
            return self._kernels.cdf(value)
        columns = (torch.as_tensor(value, dtype=torch.float64) + torch.zeros(self.event_shape)).unbind(-1)
        return torch.stack([self.marginal(place).cdf(column) for place, column in enumerate(columns)], -1)


def _smoothed(worlds: RealMixture, log_weight: Tensor) -> RealMixture:
    """Kernel smoothing with shrinkage (West 1993), which keeps the mean and covariance of the mixture over worlds.

    Where worlds disagree by much more than their noise, a finite number of them leaves gaps. The bandwidth is the
    least at which enough would overlap, were all of it normal; it is zero once the noise covers the disagreement.
    """
    weight, normals = log_weight.exp().double()[..., None], worlds._weights[0].double()
    share = weight * normals.sum(-1)  # [..., worlds, coordinates] atoms take no part
    total = share.sum(-2, keepdim=True).clamp(min=1e-30)
    centres = worlds.origin + (normals * worlds.loc).sum(-1) / normals.sum(-1)
    apart = centres - (share * centres).sum(-2, keepdim=True) / total
    between = (apart * share.sqrt()).mT @ (apart * share.sqrt())
    # The geometric mean is the noise of a typical world, whatever a rare wide component adds.
    noise = ((weight * (normals * worlds.scale.log()).sum(-1)).sum(-2) * 2 / total[..., 0, :]).exp()
    identity = torch.eye(noise.shape[-1], dtype=torch.float64)
    coupling = 0 * identity if worlds.coupling is None else (weight[..., None] * worlds.coupling).sum(-3)
    whiten = (identity - coupling) / noise.sqrt()[..., None]
    ratios, axes = torch.linalg.eigh(whiten @ between @ whiten.mT)
    ratios = ratios.clamp(min=0)[..., None]
    crowding = ((1 + ratios) / (1 + ratios * _BANDWIDTHS)).log().sum(-2)
    # Overlap goes with the sds. A vector is held to the variances, as its worlds are spread less evenly.
    crowding = crowding / 2 if noise.shape[-1] == 1 else crowding
    allowed = (1 / (_OVERLAP * weight.square().sum(-2))).clamp(min=1.5).log()
    bandwidth = _BANDWIDTHS[(crowding > allowed).sum(-1)].double()[..., None, None]
    if not bandwidth.any():
        return worlds
    # The kernel joins the noise, whose new Cholesky factor gives the new coupling and conditional variances.
    factor = torch.linalg.cholesky(identity + (axes * (bandwidth * ratios.mT.clamp(max=1e10))) @ axes.mT)
    growth = factor.diagonal(dim1=-2, dim2=-1)
    rescaled = (growth * noise.sqrt())[..., None] * torch.linalg.solve_triangular(factor, whiten, upper=False)
    change = (-rescaled - coupling).tril(-1).float().unsqueeze(-3)
    added = (noise * (growth**2 - 1).clamp(min=0)).float()[..., None, :, None]
    return worlds.replaced(
        loc=worlds.loc + (((1 - bandwidth).sqrt() - 1) * apart).float()[..., None],
        scale=(worlds.scale**2 + added).sqrt(),
        coupling=change if worlds.coupling is None else worlds.coupling + change,
    )


def _unrolled(coupling: Tensor) -> Tensor:
    """(I − coupling)⁻¹, which takes independent noises to residuals."""
    identity = torch.eye(coupling.shape[-1], dtype=torch.float32)
    return torch.linalg.solve_triangular(identity - coupling, identity, upper=False, unitriangular=True)
