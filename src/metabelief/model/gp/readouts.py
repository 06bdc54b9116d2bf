"""From the Gaussian processes' posteriors at a query to its predictive distribution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metabelief.beliefs.marginals import Labels, Marginals
from metabelief.model.gp.processes import GaussianProcesses, Observations
from metabelief.model.gp.transformer import perceptron

_NEIGHBOUR_COMPONENTS = 3
_FAR = 1e6  # a distance, or a fall in a logit, that rules padding out
_LARGEST_CORRECTION = 3  # in sds for a mean, and in logarithms for an sd or a weight
_USUAL_ROWS = 64  # longer histories are described as this long, which training has seen
_LOG_CONCENTRATION = (-3, 8)  # the range of a Dirichlet's total


class RealReadout(nn.Module):
    """A normal for each process, corrected in units of its own sd, so that corrections fade as data come in."""

    def __init__(self, width: int, neighbours: int, named: int, warped: bool) -> None:
        super().__init__()
        self.warped = warped
        self.named = named  # leading columns that the correction may read, where inputs have a fixed meaning
        self.embed = nn.Linear(6 + named, width)
        self.correct = perceptron(width, width, 3)[1:]
        self.neighbours = NeighbourAttention(neighbours, 2 * width) if neighbours else None

    def forward(
        self, fit: GaussianProcesses, log_weight: Tensor, summary: Tensor, points: Tensor
    ) -> Marginals:
        means, variance, prior = fit.predict(points)
        mean, sd, noise = means[..., 0], variance.sqrt(), fit.kernel.noise.sqrt()
        weight, log_sd = log_weight.exp()[:, None], sd.log()
        typical = weight @ log_sd
        # Warped processes each have a scale of their own, so their means cannot be compared.
        apart = torch.zeros_like(sd) if self.warped else _asinh((mean - weight @ mean) / sd)
        ratios = log_sd / 3, (log_sd - prior.log() / 2) / 3, (log_sd - noise.log()) / 3
        features = torch.stack([_asinh(mean), *ratios, apart, log_sd - typical], -1)
        if self.named:
            features = torch.cat([features, 3 * points[:, None, :, : self.named].expand(*sd.shape, -1)], -1)
        raw = self.correct(self.embed(features.float()) + summary[:, :, None])
        shift, stretch, logit = (
            (_LARGEST_CORRECTION * torch.tanh(raw / _LARGEST_CORRECTION)).double().unbind(-1)
        )
        own = log_weight[..., None] + logit, mean + sd * shift, sd * stretch.exp(), noise.expand_as(sd)
        parts = [part.mT for part in own]
        if self.neighbours:
            copied = self.neighbours(fit, weight, points, typical[:, 0])
            parts = [torch.cat(pair, -1) for pair in zip(parts, copied, strict=True)]
        return Marginals(parts[0].log_softmax(-1), parts[1], parts[2], parts[3])


class NeighbourAttention(nn.Module):
    """Components that attend to the nearest rows by a softmax, and copy their outcomes: what a jump calls for."""

    def __init__(self, neighbours: int, width: int) -> None:
        super().__init__()
        self.count = neighbours
        self.attend = perceptron(6 * neighbours + 3, width, _NEIGHBOUR_COMPONENTS * (neighbours + 2))
        self.bias = nn.Parameter(3 * torch.eye(_NEIGHBOUR_COMPONENTS, neighbours))
        self.noise = nn.Parameter(torch.tensor(-2.5))  # a log sd

    def forward(self, fit: GaussianProcesses, weight: Tensor, points: Tensor, log_sd: Tensor) -> list[Tensor]:
        """[tasks, queries, components] logits, means, sds and noise sds."""
        seen = fit.observations
        real, gap, outcome = self._nearest(seen, weight @ fit.kernel.relevance, points)
        length = (gap.square().sum(-1) + 1e-8).sqrt()
        cosine = (gap * gap[:, :, :1]).sum(-1) / (length * length[..., :1])
        changes = outcome - outcome[..., :1], outcome.diff(prepend=outcome[..., :1])
        near = [
            length.log() / 2 + 1,
            cosine,
            *((change.abs() + 0.02).log() / 2 for change in changes),
            outcome,
        ]
        features = torch.stack([*near, torch.ones_like(cosine)], -1) * real[..., None]
        size = seen.observed.sum(-1).clamp(max=_USUAL_ROWS).double()
        log_noise = (weight @ fit.kernel.noise.log())[:, 0]
        overall = torch.stack(torch.broadcast_tensors(log_noise / 4 + 1, log_sd / 3, size.log1p() / 3), -1)
        raw = self.attend(torch.cat([features.flatten(2), overall], -1).float())
        raw = raw.double().unflatten(-1, (_NEIGHBOUR_COMPONENTS, -1))
        attention = (raw[..., 2:] + self.bias - _FAR * ~real[:, :, None]).softmax(-1)
        mean, order = (attention @ outcome[..., None])[..., 0].sort(-1)  # in order, so that worlds jump once
        logit, log_spread = (raw[..., part].gather(-1, order) - 2 for part in (0, 1))
        return [logit, mean, log_spread.clamp(-9, 3).exp(), self.noise.double().exp().expand_as(mean)]

    def _nearest(
        self, seen: Observations, relevance: Tensor, points: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[tasks, queries, neighbours, ...] whether each exists, the way to it, and its outcome."""
        scale, spare = (relevance / relevance.mean(-1, keepdim=True)).sqrt().detach(), (0, self.count)
        rows, points = F.pad(seen.points, (0, 0, *spare)) * scale, points * scale
        real, outcomes = F.pad(seen.count, spare) > 0, F.pad(seen.outcome[..., 0], spare)
        rank = 1e-7 * F.pad(seen.hashes(), spare) + _FAR * ~real  # ties must not go by the order of the rows
        nearest = (torch.cdist(points.detach(), rows) + rank[:, None]).topk(self.count, largest=False).indices
        place = torch.arange(len(rows), device=rows.device)[:, None, None], nearest
        return real[place], rows[place] - points[:, :, None], outcomes[place] * real[place]


class LabelReadout(nn.Module):
    """A Dirichlet over the classes, which are treated alike, so that one model serves any number of them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(5, width)
        self.embed_votes = nn.Linear(7, width)
        self.pool = nn.Linear(2 * width, width)
        self.score = perceptron(width, width, 2)
        self.gain = nn.Parameter(torch.tensor(1.0))

    def forward(self, fit: GaussianProcesses, log_weight: Tensor, summary: Tensor, points: Tensor) -> Labels:
        mean, variance, prior = fit.predict(points)
        sd, weight = variance.sqrt()[..., None], log_weight.exp()[..., None, None]
        top = mean.topk(2, -1).values
        margin = mean - torch.where(mean >= top[..., :1], top[..., 1:], top[..., :1])
        features = mean, margin, _asinh(margin / sd), sd.log() / 2, (variance / prior).log()[..., None] / 4
        hidden = self.embed(torch.stack(torch.broadcast_tensors(*features), -1).float())
        hidden = (weight[..., None].float() * F.silu(hidden + summary[:, :, None, None])).sum(1)
        hidden = hidden + self.embed_votes(_votes(fit, weight, points))
        pooled = self.pool(torch.cat([hidden.mean(2, keepdim=True), hidden.amax(2, keepdim=True)], -1))
        logit, log_total = self.score(hidden + pooled).double().unbind(-1)
        probs = (logit + 2 * self.gain * (weight * mean).sum(1)).softmax(-1)
        return Labels(
            (probs * log_total).sum(-1, keepdim=True).clamp(*_LOG_CONCENTRATION).exp() * probs + 1e-6
        )


@torch.no_grad()
def _votes(fit: GaussianProcesses, weight: Tensor, points: Tensor) -> Tensor:
    """[tasks, queries, classes, 7] the labels weighted by distance to the powers −2, −6 and −18; and class sizes."""
    seen, classes = fit.observations, fit.observations.outcome.shape[-1]
    member = F.pad(
        F.one_hot(seen.outcome.argmax(-1), classes) * seen.count[..., None], (0, 1), value=1
    ).float()
    scale = (weight[..., 0] * fit.kernel.relevance).sum(1, keepdim=True).sqrt()
    points, rows = points * scale, seen.points * scale
    # One product gives the squared distances, and all that follows works in place: on a large pool this is the cost.
    points = torch.cat([points, points.square().sum(-1, keepdim=True), torch.ones_like(points[..., :1])], -1)
    rows = torch.cat([-2 * rows, torch.ones_like(rows[..., :1]), rows.square().sum(-1, keepdim=True)], -1)
    distance = (points @ rows.mT).float().clamp_(min=0).sqrt_().add_(torch.where(seen.observed, 1e-3, _FAR))
    nearest = distance.amin(-1, keepdim=True) if seen.count.shape[1] else distance
    votes, nearness = [], torch.div(nearest, distance, out=distance).square_()
    for power in range(3):
        if power:
            nearness.clamp_(min=1e-10).pow_(3)  # the floor keeps float32 from denormal numbers
        sums = (member.mT @ nearness.mT).mT
        votes.append((sums[..., :-1] / sums[..., -1:].clamp(min=1) + 1e-4).log() / 4)
    sizes = member[..., :-1].sum(1, keepdim=True)
    total = sizes.sum(-1, keepdim=True)
    counts = (
        sizes.clamp(max=_USUAL_ROWS).log1p() / 2,
        (sizes > 0).float(),
        classes * (sizes + 1) / (total + classes) / 2,
    )
    return torch.stack(
        torch.broadcast_tensors(*votes, *counts, torch.full_like(total, classes).log() / 2), -1
    )


def _asinh(value: Tensor) -> Tensor:
    """As `Tensor.asinh`, which has no vector instructions and is several times slower."""
    return (value.abs() + (value.square() + 1).sqrt()).log().copysign(value)
