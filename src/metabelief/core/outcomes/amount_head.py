"""The pooled network's head for amounts: weights over Dirichlet processes that are centred on the prior's draws.

Together the processes are a kernel estimate of the prior over one input's reward distribution. Bayes' rule weights
them by the input's own rewards, and the network says how the other inputs bear on them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from metabelief.core.outcomes.conjugate_heads import ConjugateHead
from metabelief.core.outcomes.dirichlet_process import (
    BINS,
    MEAN,
    PULLS,
    SIGNS,
    SQUARES,
    DirichletProcessMixture,
)
from metabelief.core.outcomes.families import Conjugate

_GROUPS, _MEMBERS = 32, 16
_NEIGHBOURS = 3  # a process's mean varies as much as it differs from those of its nearest neighbours
_LEAST_CONCENTRATION = 0.3
_MOST_SHARE = 0.25  # of the pulls behind a process, or chance in its histogram would decide its weight


class AmountHead(ConjugateHead):
    features, outputs, widths = _GROUPS, _GROUPS, 0
    calibration_pulls = 4000
    processes: Tensor  # [groups, members, statistics]
    centres: Tensor  # [bins]

    def __init__(self, centres: Tensor, most_concentration: float) -> None:
        super().__init__()
        self.most_concentration = most_concentration
        self.register_buffer("centres", centres, persistent=False)
        self.register_buffer("processes", centres.new_ones(_GROUPS, _MEMBERS, BINS.start + len(centres)))

    @property
    def _family(self) -> DirichletProcessMixture:
        return DirichletProcessMixture(self.processes, self.centres)

    def calibrate(self, seen: Tensor) -> None:
        seen = seen[seen[..., PULLS] > 0][: _GROUPS * _MEMBERS].clone()
        overall = seen.sum(0)
        # One more pull, from the prior as a whole, leaves nothing impossible that the prior can do.
        seen[:, SIGNS] += overall[SIGNS] / overall[PULLS]
        seen[:, BINS] += (overall[BINS] + 1) / overall[PULLS]
        seen[:, SQUARES] += (seen[:, SQUARES] == 0) * overall[SQUARES] / overall[PULLS]
        pulls, mean = seen[:, PULLS], seen[:, MEAN]
        noise, roots = seen[:, SQUARES] / pulls, (seen[:, BINS] / pulls[:, None]).sqrt()
        gap = (mean[:, None] - mean) ** 2
        distance = torch.cdist(roots, roots) ** 2 + gap / (
            4 * (noise[:, None] + noise)
        )  # Hellinger's, squared
        nearest = distance.fill_diagonal_(torch.inf).topk(_NEIGHBOURS, largest=False).indices
        concentration = (
            (noise / gap.gather(1, nearest).mean(-1))
            .clamp(_LEAST_CONCENTRATION, self.most_concentration)
            .minimum(pulls * _MOST_SHARE)
        )
        processes = seen * (concentration / pulls)[:, None]
        processes[:, MEAN] = mean
        self.processes.copy_(processes[_similar_groups(roots)])

    def encode(self, seen: Tensor) -> Tensor:
        """The roots of the groups' chances, were they equal beforehand."""
        return 3 * self._family.log_likelihood(seen).logsumexp(-1).softmax(-1).sqrt()

    def pooled(self, seen: Tensor, share: Tensor) -> Tensor:
        weight = seen[..., PULLS] * share
        total = (self.encode(seen) ** 2 * weight[..., None]).sum(-2) + 1
        return total / total.sum(-1, keepdim=True)

    def aim(self, average: Tensor) -> Tensor:
        return (average + 0.1 / _GROUPS).log()

    def distribution(self, raw: Tensor, seen: Tensor) -> Conjugate:
        logits = F.pad(raw.double(), (0, 0, 0, 1)).log_softmax(-1)
        return Conjugate(self._family, F.pad(logits, (0, seen.shape[-1])))


def _similar_groups(points: Tensor) -> Tensor:
    """[groups, members] indices of `points`, halved again and again along the direction in which they vary most."""
    groups = torch.arange(len(points))[None]
    while len(groups) < _GROUPS:
        centred = points[groups] - points[groups].mean(1, keepdim=True)
        along = (centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:, 0, :, None])[..., 0]
        groups = groups.gather(1, along.argsort(1)).view(2 * len(groups), -1)
    return groups
