"""Is a model trained for 30 CPU seconds as accurate as a `pfns` transformer trained for 600?

Both learn from the same prior's tasks and are scored on the same fresh ones, by how far their log-likelihood
falls below that of exact Bayes. For the bandit that is the KL divergence. `pfns` supplies the transformer and
its bar distribution; the loop here is its AdamW and cosine schedule, run on the CPU clock.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
import torch
from pfns.model.bar_distribution import get_bucket_borders
from pfns.model.criterions import BarDistributionConfig, CrossEntropyConfig
from pfns.model.transformer_config import TransformerConfig

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se
from metabelief.priors.base import take

ARMS, PULLS = 10, 100


def draw(prior, tasks, rng):
    """Random inputs and their outcomes, [tasks, rows, ...], and how many of the rows are the context."""
    drawn = prior.sample_tasks(tasks, rng)
    if prior.space.kind == "features":
        action = prior.sample_inputs(drawn, (tasks, 49), rng)
        reward = prior.observe(drawn, prior.mean_reward(drawn, action[..., :0], action), rng)
        return torch.tensor(action), torch.tensor(reward), int(rng.integers(3, 47))
    seen = int(rng.integers(1, PULLS + 1))
    action = np.c_[rng.integers(ARMS, size=(tasks, seen)), np.tile(np.arange(ARMS), (tasks, 1))]
    each = take(drawn, np.arange(tasks).repeat(seen + ARMS))
    reward = prior.step(each, 0 * action.ravel(), action.ravel(), rng)[0].reshape(action.shape)
    return torch.tensor(action), torch.tensor(reward), seen


def peer_losses(peer, action, reward, seen):
    """[tasks, targets] negative log-likelihoods."""
    inputs = action.float() if action.ndim == 3 else torch.eye(ARMS)[action] * math.sqrt(ARMS)
    logits = peer(inputs, 2 * reward[:, :seen].float() - int(action.ndim == 2))
    if action.ndim == 3:
        return peer.criterion(logits, reward[:, seen:].float())
    return peer.criterion(logits.flatten(0, 1), reward[:, seen:].long().flatten()).view(len(action), -1)


def train_peer(prior, options):
    torch.manual_seed(0)
    smooth, rng = prior.space.kind == "features", np.random.default_rng(0)
    criterion = CrossEntropyConfig(num_classes=2)
    if smooth:
        borders = get_bucket_borders(options.bars, ys=draw(prior, 2000, rng)[1].flatten().float())
        criterion = BarDistributionConfig(borders.tolist(), full_support=True)
    sizes = {"emsize": options.width, "nhid": 2 * options.width, "nlayers": options.layers, "nhead": 4}
    peer = TransformerConfig(
        criterion, features_per_group=1 if smooth else ARMS, attention_between_features=False, **sizes
    ).create_model()
    optimiser, step, spent = torch.optim.AdamW(peer.parameters(), weight_decay=0, fused=True), 0, 0.0
    if options.state and options.state.exists():
        weights, moments, step, spent = torch.load(options.state)
        peer.load_state_dict(weights)
        optimiser.load_state_dict(moments)
    began = time.process_time() - spent
    while (done := (time.process_time() - began) / options.seconds) < 1:
        optimiser.param_groups[0]["lr"] = options.lr * min(
            0.01 + done / 0.1, (1 + math.cos(math.pi * done)) / 2
        )
        optimiser.zero_grad()
        peer_losses(peer, *draw(prior, options.batch, np.random.default_rng([1, step]))).mean().backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1)
        optimiser.step()
        step += 1
        if options.state and step % 500 == 0:
            torch.save(
                (peer.state_dict(), optimiser.state_dict(), step, time.process_time() - began), options.state
            )
    return peer.eval(), step


@torch.no_grad()
def shortfalls(prior, peer, model, batches, seed):
    """For each of `pfns` and our model, [batches] mean shortfalls from exact Bayes."""
    rng, size, gaps = np.random.default_rng([2, seed]), 8, {"pfns": [], "metabelief": []}
    for _ in range(batches):
        action, reward, seen = draw(prior, size, rng)
        distributions = [
            belief.update(action=action[:, :seen], reward=reward[:, :seen])
            .predict(action=action[:, seen:])
            .reward
            for belief in (prior.exact_belief(tasks=size), model.belief(tasks=size))
        ]
        options = (
            [reward[:, seen:]] if action.ndim == 3 else [0 * reward[:, seen:] + outcome for outcome in (0, 1)]
        )
        totals = np.zeros(2)
        for outcome in options:
            exact, ours = (distribution.log_prob(outcome) for distribution in distributions)
            theirs = -peer_losses(peer, action, torch.cat([reward[:, :seen], outcome], 1), seen)
            chance = 1 if action.ndim == 3 else exact.exp()
            totals += [(chance * (exact - other)).mean() for other in (theirs, ours)]
        for name, total in zip(gaps, totals, strict=True):
            gaps[name].append(total)
    return gaps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prior", choices=["gp_rbf_1d", "hierarchical_bandit"])
    parser.add_argument("--seconds", type=float, default=600, help="for pfns; ours gets a twentieth")
    parser.add_argument("--state", type=Path, help="a file from which an interrupted run of pfns resumes")
    for name, default in {
        "width": 64,
        "layers": 3,
        "batch": 16,
        "bars": 200,
        "lr": 2e-3,
        "batches": 200,
        "seed": 0,
    }.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    torch.set_num_threads(1)
    prior = mb.prior(options.prior, **({} if options.prior == "gp_rbf_1d" else {"actions": ARMS}))
    peer, steps = train_peer(prior, options)
    mb.train(prior, steps=1, progress=False)  # imports, which are not on the peer's clock either
    began = time.process_time()
    model = mb.train(prior, minutes=0.9 * options.seconds / 20 / 60, progress=False)
    costs = {
        "pfns": (options.seconds, steps),
        "metabelief": (time.process_time() - began, model.card["scores"]["steps"]),
    }
    print(f"{options.prior}: nats below exact Bayes; {vars(options)}")
    for name, gaps in shortfalls(prior, peer, model, options.batches, options.seed).items():
        mean, error = mean_se(np.array(gaps))
        print(f"{name:11} {costs[name][0]:6.1f} CPU s {costs[name][1]:7} steps   {mean:.5f} ± {error:.5f}")


if __name__ == "__main__":
    main()
