"""At equal CPU time, how close to exact Bayes are network=latent, network=causal and pfns; and sbi given five times it?

All learn from the same random play, and are scored as in simulator_gap.py. The peers are spared what is not
inference: they see only the noisy coordinates, pfns predicts one at a time, sbi's draws go through the true
likelihood, and no query is near the pendulum's top speed.
"""

import argparse
import math
import time
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from simulator_gap import QUERIES, gaps_by_length, paths, report

import metabelief as mb
from metabelief.core.history import History
from metabelief.core.outcomes.units import Standardiser, squashed
from metabelief.histories.trajectories import sample_trajectories

LENGTHS, STEPS = (0, 2, 8, 32), 48
PRIORS = {"pendulum": {"noise": 0.03}, "linear_system": {}, "unknown_gain": {}}
OURS = {
    "latent": {"network": "latent"},
    "no_transformer": {"network": "latent", "network_settings": {"proposes": False}},
    "causal": {"network": "causal", "network_settings": {"context": STEPS, "depth": 2}, "batch_size": 16},
}


class Table:
    """Rows as the peers read them: standardised inputs, and the noisy coordinates' change."""

    def __init__(self, prior):
        self.prior, self.columns, self.rng = (
            prior,
            list(prior.informative["next_state"]),
            np.random.default_rng(0),
        )
        self.keeps = prior.name != "linear_system"  # whose next state is not near its last
        rows = sample_trajectories(prior, 256, STEPS, self.rng).rows
        self.inputs, self.outputs = (
            Standardiser(rows.state.shape[-1] + rows.action.shape[-1]),
            Standardiser(len(self.columns)),
        )
        self.inputs.fit(torch.cat([rows.state, rows.action], -1).flatten(0, 1))
        self.outputs.fit((rows.next_state - self.keeps * rows.state)[..., self.columns].flatten(0, 1))

    def x(self, state, action):
        return squashed(self.inputs(torch.cat([state, action], -1)))

    def y(self, state, reached):
        return self.outputs(reached - self.keeps * state[..., self.columns])

    def xy(self, rows):
        return self.x(rows.state, rows.action), self.y(rows.state, rows.next_state[..., self.columns])

    def batches(self, size):
        while True:
            played = sample_trajectories(self.prior, 2048, STEPS, self.rng)
            for first in range(0, 2048, size):
                yield played[first : first + size], int(34 ** self.rng.random()) - 1


def fit(network, loss, batches, seconds, lr):
    """AdamW with a warm-up and a cosine schedule, on the CPU clock."""
    optimiser, began = (
        torch.optim.AdamW(network.parameters(), weight_decay=0, fused=True),
        time.process_time(),
    )
    while (done := (time.process_time() - began) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = lr * min(0.01 + done / 0.1, (1 + math.cos(math.pi * done)) / 2)
        optimiser.zero_grad()
        loss(*next(batches)).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
    network.eval().requires_grad_(False)


@dataclass
class Peer:
    """As much of a belief as the measure asks for. `density(rows, state, action)` gives a log_prob."""

    density: object
    rows: History

    def absorb(self, rows):
        return replace(self, rows=self.rows.extend(rows))

    def predict(self, state, action):
        log_prob = self.density(self.rows, state, action)
        one = SimpleNamespace(log_prob=lambda value: log_prob(value[..., None]))
        return SimpleNamespace(next_state=SimpleNamespace(log_prob=log_prob, marginal=lambda _: one))


def with_pfns(table, options):
    from pfns.model.bar_distribution import get_bucket_borders
    from pfns.model.criterions import BarDistributionConfig
    from pfns.model.transformer_config import TransformerConfig

    x, y = table.xy(next(table.batches(2048))[0].rows)
    borders = get_bucket_borders(options.bars, ys=y.flatten().clamp(-6, 6) + 1e-4 * torch.randn(y.numel()))
    network = TransformerConfig(
        BarDistributionConfig(borders.tolist(), full_support=True),
        features_per_group=x.shape[-1],
        attention_between_features=False,
        **{"emsize": 64, "nhid": 128, "nlayers": options.layers, "nhead": 4},
    ).create_model()

    def logits(x, y):  # a first row of zeros lets it read an empty history
        return network(
            *(torch.cat([part.new_zeros(len(part), 1, *part.shape[2:]), part], 1) for part in (x, y))
        )

    def loss(played, seen):
        x, y = table.xy(played.rows)
        # Queries come from other tasks' paths, as a later state of the same one would give its task away.
        state, action = (part[:, :16].roll(1, 0) for part in (played.rows.state, played.rows.action))
        tasks = played.parameters[:, 0].repeat_interleave(16, 0)
        reached = table.prior.step(
            *(part.numpy() for part in (tasks, state.flatten(0, 1), action.flatten(0, 1))), table.rng
        )[1]
        target = table.y(state, torch.from_numpy(reached).view(state.shape)[..., table.columns])[..., 0]
        read = torch.cat([x[:, :seen], table.x(state, action)], 1)
        return network.criterion(logits(read, y[:, :seen, 0]), target.clamp(-6, 6))

    def density(rows, state, action):
        x, y = table.xy(rows)
        each = [logits(torch.cat([x, table.x(state, action)], 1), column) for column in y.unbind(-1)]
        return lambda value: (
            -(
                sum(map(network.criterion, each, table.y(state, value).unbind(-1)))
                + table.outputs.spread.log().sum()
            )
        )

    fit(network, loss, table.batches(16), options.seconds, options.pfns_lr)
    return density


def with_sbi(table, options):
    from sbi.neural_nets import posterior_nn
    from sbi.neural_nets.embedding_nets import FCEmbedding, PermutationInvariantEmbedding

    prior, played = table.prior, next(table.batches(2048))[0]
    signs = (played.parameters[:, 0].abs() == 1).all(0)  # the pendulum's wiring, dequantised

    def padded(rows, length):
        seen = torch.cat(table.xy(rows), -1).clamp(-10, 10)
        return torch.nn.functional.pad(seen, (0, 0, 0, LENGTHS[-1] - length), value=torch.nan)

    def theta(played):
        return (played.parameters[:, 0] + signs * (2 * torch.rand(len(played.parameters), 1) - 1)).float()

    x = padded(played.rows[:, : LENGTHS[-1]], LENGTHS[-1])
    embedding = PermutationInvariantEmbedding(FCEmbedding(x.shape[-1], 64, 2, 64), 64, "mean", 128, 2, 64)
    network = posterior_nn(options.estimator, z_score_x="none", hidden_features=64, embedding_net=embedding)(
        theta(played), x
    )

    def loss(played, seen):
        return network.loss(theta(played), padded(played.rows[:, : max(seen, 1)], max(seen, 1)))

    def density(rows, state, action):
        if rows.rows:
            drawn = network.sample((options.draws,), padded(rows, rows.rows)).transpose(0, 1)
            drawn = drawn.where(~signs, drawn.sign()).double().numpy()
        else:
            drawn = prior.sample_tasks(options.draws, table.rng)[None]

        def log_prob(value):
            whole = np.zeros(state.shape)
            whole[..., table.columns] = value
            at = (part[:, :, None] for part in (state.numpy(), action.numpy(), whole))
            return torch.from_numpy(prior.log_marginal("next_state", drawn[:, None], *at)).logsumexp(
                -1
            ) - math.log(options.draws)

        return log_prob

    fit(network, loss, table.batches(128), 5 * options.seconds, options.sbi_lr)
    return density


def ours(prior, seconds, **choices):
    """The network's preparation and calibration are on the clock too; a first run of one step times them."""
    with patch("metabelief.training.run.verdict.predictive_scores", return_value={}):
        began = time.process_time()
        mb.train(prior, steps=1, progress=False, **choices)
        fixed, began = time.process_time() - began, time.process_time()
        with patch("metabelief.training.module.time", SimpleNamespace(monotonic=time.process_time)):
            model = mb.train(prior, minutes=(seconds - fixed) / 60, progress=False, **choices)
    print(
        f"{model.card['scores']['steps']} steps in {time.process_time() - began:.0f} CPU s, {fixed:.0f} fixed"
    )
    return lambda tasks: model.belief(tasks=tasks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prior", choices=PRIORS)
    parser.add_argument("--peers", nargs="+", default=[*OURS, "pfns", "sbi"])
    defaults = {"seconds": 30.0, "tasks": 64, "seed": 1, "layers": 2, "bars": 200, "pfns_lr": 3e-3}
    for name, default in (defaults | {"estimator": "mdn", "sbi_lr": 3e-3, "draws": 4096}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    mb.train("bernoulli_bandit", steps=1, progress=False)  # so that no entrant pays for the imports
    prior = mb.prior(options.prior, **PRIORS[options.prior])
    rows = paths(prior, options.tasks, LENGTHS[-1] + QUERIES, options.seed)
    slow = replace(rows, state=rows.state.clamp(-5.5, 5.5)) if options.prior == "pendulum" else rows
    for name in options.peers:
        if name in OURS:
            empty = ours(prior, options.seconds, **OURS[name])
        else:
            density = {"pfns": with_pfns, "sbi": with_sbi}[name](Table(prior), options)
            empty = lambda tasks, density=density: Peer(density, prior.space.empty_history(tasks))  # noqa: E731
        report(prior.name, *gaps_by_length(prior, {name: empty}, rows, LENGTHS, queries=slow))
