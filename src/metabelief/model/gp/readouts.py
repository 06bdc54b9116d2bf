"""From what the least-squares heads say of a query to its predictive distribution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metabelief.beliefs.marginals import Labels, Marginals
from metabelief.model.gp.ridge import Heads, Rows
from metabelief.model.gp.tuner import perceptron

_COPIES = 3  # components that copy from neighbours
_FAR = 1e6


class RealReadout(nn.Module):
    """A component for each head, corrected in units of its own sd, so that corrections fade as data come in."""

    def __init__(self, width: int, neighbours: int, place: int) -> None:
        super().__init__()
        self.place = place  # leading columns that the correction may read, where inputs have a fixed meaning
        self.read = nn.Linear(6 + place, width)
        self.correct = perceptron(width, width, 3)[1:]
        self.copier = Copier(neighbours, 2 * width) if neighbours else None

    def forward(self, heads: Heads, log_weight: Tensor, summary: Tensor, points: Tensor) -> Marginals:
        means, variance, before = heads.predict(points)
        mean, sd, noise = means[..., 0], variance.sqrt(), heads.kernel.noise.sqrt()
        log_weight, log_sd = log_weight[..., None], sd.log()
        centre = (log_weight.exp() * mean).sum(1, keepdim=True)
        typical = (log_weight.exp() * log_sd).sum(1, keepdim=True)
        apart = (mean - centre) * (heads.extent is None)  # warps have scales of their own
        facts = [mean.asinh(), log_sd / 3, (log_sd - before.log() / 2) / 3, (log_sd - noise.log()) / 3]
        facts += [(apart / sd).asinh(), log_sd - typical]
        place = points[:, None, :, : self.place].expand(*mean.shape, -1)
        hidden = self.read(torch.cat([torch.stack(facts, -1), 3 * place], -1).float()) + summary[:, :, None]
        shift, stretch, favour = (3 * torch.tanh(self.correct(hidden) / 3)).double().unbind(-1)
        parts = [log_weight + favour, mean + sd * shift, sd * stretch.exp(), noise.expand_as(sd)]
        parts = [part.mT for part in parts]
        if self.copier:
            copied = self.copier(heads, log_weight, points, typical[:, 0])
            parts = [torch.cat(pair, -1) for pair in zip(parts, copied, strict=True)]
        warp = heads.warp()
        return Marginals(
            parts[0].log_softmax(-1), parts[1], parts[2], parts[3], warp and warp.map(lambda part: part.mT)
        )


class Copier(nn.Module):
    """Components that attend to the nearest rows by a softmax, and copy their outcomes: what a jump calls for."""

    def __init__(self, neighbours: int, width: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.attend = perceptron(6 * neighbours + 3, width, _COPIES * (neighbours + 2))
        self.liking = nn.Parameter(3 * torch.eye(_COPIES, neighbours))
        self.noise = nn.Parameter(torch.tensor(-2.5))

    def forward(self, heads: Heads, log_weight: Tensor, points: Tensor, log_sd: Tensor) -> list[Tensor]:
        weight, rows = log_weight.exp(), heads.rows
        real, gap, outcome = self._nearest(
            rows, (weight * heads.kernel.sharpness).sum(1, keepdim=True), points
        )
        length = (gap.square().sum(-1) + 1e-8).sqrt()
        side = (gap * gap[:, :, :1]).sum(-1) / (length * length[..., :1])
        changes = outcome - outcome[..., :1], outcome.diff(prepend=outcome[..., :1])
        near = [length.log() / 2 + 1, side, *((change.abs() + 0.02).log() / 2 for change in changes), outcome]
        facts = torch.stack([*near, torch.ones_like(side)], -1) * real[..., None]
        size, noise = (
            (rows.count > 0).sum(-1, keepdim=True).clamp(max=64),
            (weight * heads.kernel.noise.log()).sum(1),
        )
        overall = torch.stack(
            torch.broadcast_tensors(noise / 4 + 1, log_sd / 3, size.double().log1p() / 3), -1
        )
        answer = self.attend(torch.cat([facts.flatten(2), overall], -1).float())
        answer = answer.double().unflatten(-1, (_COPIES, -1))
        attention = (answer[..., 2:] + self.liking - _FAR * ~real[:, :, None]).softmax(-1)
        mean, order = (attention @ outcome[..., None])[..., 0].sort(-1)  # in order, so that worlds jump once
        favour, log_spread = (answer[..., part].gather(-1, order) - 2 for part in (0, 1))
        return [favour, mean, log_spread.clamp(-9, 3).exp(), self.noise.double().exp().expand_as(mean)]

    def _nearest(self, rows: Rows, sharpness: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[tasks, queries, neighbours, ...] whether each exists, the way to it, and its outcome."""
        scale, spare = (sharpness / sharpness.mean(-1, keepdim=True)).sqrt().detach(), (0, self.neighbours)
        seen, points = F.pad(rows.points, (0, 0, *spare)) * scale, points * scale
        shown, outcomes = F.pad(rows.count, spare) > 0, F.pad(rows.outcome[..., 0], spare)
        rank = 1e-7 * F.pad(rows.lots(), spare) + _FAR * ~shown  # ties must not go by the order of the rows
        nearest = (torch.cdist(points.detach(), seen) + rank[:, None]).topk(spare[1], largest=False).indices
        place = torch.arange(len(seen), device=seen.device)[:, None, None], nearest
        return shown[place], seen[place] - points[:, :, None], outcomes[place] * shown[place]


class LabelReadout(nn.Module):
    """A Dirichlet over the classes, which are treated alike, so that one model serves any number of them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.read = nn.Linear(5, width)
        self.read_votes = nn.Linear(7, width)
        self.pool = nn.Linear(2 * width, width)
        self.score = perceptron(width, width, 2)
        self.gain = nn.Parameter(torch.tensor(1.0))

    def forward(self, heads: Heads, log_weight: Tensor, summary: Tensor, points: Tensor) -> Labels:
        mean, variance, before = heads.predict(points)
        sd, weight = variance.sqrt()[..., None], log_weight.exp()[..., None, None]
        top = mean.topk(2, -1).values
        lead = mean - torch.where(mean >= top[..., :1], top[..., 1:], top[..., :1])
        facts = [mean, lead, (lead / sd).asinh(), sd.log() / 2, (variance / before).log()[..., None] / 4]
        hidden = (
            self.read(torch.stack(torch.broadcast_tensors(*facts), -1).float()) + summary[:, :, None, None]
        )
        hidden = (weight[..., None].float() * F.silu(hidden)).sum(1) + self.read_votes(
            _votes(heads, weight, points)
        )
        pooled = self.pool(torch.cat([hidden.mean(2, keepdim=True), hidden.amax(2, keepdim=True)], -1))
        logit, firmness = self.score(hidden + pooled).double().unbind(-1)
        probs = (logit + 2 * self.gain * (weight * mean).sum(1)).softmax(-1)
        total = (probs * firmness).sum(-1, keepdim=True).clamp(-3, 8).exp()
        return Labels(total * probs + 1e-6)


def _votes(heads: Heads, weight: Tensor, points: Tensor) -> Tensor:
    """[tasks, queries, classes, 7] softmax attention to the labelled rows, soft and sharp, and class sizes."""
    rows, classes = heads.rows, heads.rows.outcome.shape[-1]
    member = (F.one_hot(rows.outcome.argmax(-1), classes) * rows.count[..., None]).float()
    sharpness = (weight[..., 0] * heads.kernel.sharpness).sum(1, keepdim=True).detach()
    distance = torch.cdist(points * sharpness.sqrt(), rows.points * sharpness.sqrt()).float()
    nearness = -(distance + 1e-3).log() - _FAR * (rows.count == 0)[:, None]
    votes = [((sharp * nearness).softmax(-1) @ member + 1e-4).log() / 4 for sharp in (2, 6, 18)]
    sizes = member.sum(1, keepdim=True)
    total = sizes.sum(-1, keepdim=True)
    facts = [
        sizes.clamp(max=64).log1p() / 2,
        (sizes > 0).float(),
        classes * (sizes + 1) / (total + classes) / 2,
    ]
    return torch.stack(torch.broadcast_tensors(*votes, *facts, (total * 0 + classes).log() / 2), -1)
