"""Can a log mislead the model: by having been collected adaptively, or by holding tasks that are unrelated?

Adaptive: logs of hierarchical_bandit, row by row and summed by arm, with arms as local labels and as named actions.
The model is set against the exact posterior on fresh tasks. Unrelated: tasks that share nothing, of which 200 fresh
ones are scored beside no transfer.
"""

import argparse

import numpy as np
import pandas as pd
import torch

import metabelief as mb
from metabelief.evaluation.replay_players import Even, PlainThompson
from metabelief.evaluation.standard_errors import mean_se
from metabelief.logs.log import read_log

ARMS, FRESH = 5, 200
PRIOR = mb.prior("hierarchical_bandit", actions=ARMS)


class Greedy(Even):
    def next(self, size, remaining):
        means = (self.total + 1) / (self.pulls + 2) + 1e-9 * self.rng.random(self.pulls.shape)
        return size * (means == means.max(-1, keepdims=True))


def played(behaviour, tasks, steps, rng):
    """(action, reward), each [tasks, steps]."""
    rates, rows = PRIOR.sample_tasks(tasks, rng), []
    player = Greedy(rates.shape, rng) if behaviour == "greedy" else PlainThompson(rates.shape, rng, None)
    for _ in range(steps):
        pulls = player.next(1, 1)
        player.tell(pulls, total := rng.binomial(pulls, rates))
        rows.append((pulls.argmax(-1), total.sum(-1)))
    return np.moveaxis(rows, 0, -1)


def adaptive(behaviour, role, tasks, rng):
    action, reward = played(behaviour, tasks, 50, rng)
    rows = pd.DataFrame(
        {"task": np.arange(tasks).repeat(50), "arm": action.ravel(), "reward": reward.ravel()}
    )
    sums = rows.groupby(["task", "arm"], sort=False).reward.agg(reward="sum", pulls="size").reset_index()
    columns = {"task": "task", "reward": "reward", role: "arm"}
    alike = np.allclose(read_log(rows, **columns).moments, read_log(sums, **columns, count="pulls").moments)
    model = mb.train(mb.prior_from_logs(rows, **columns), progress=False, logger="none")
    empty = model.belief(tasks=2000, **({"actions": ARMS} if role == "arm" else {}))
    start = empty.predict(action=range(ARMS)).reward.mean.mean()
    print(
        f"{behaviour} play, data.{role}: sums read as the rows do: {alike}; prior mean {start:.3f} (exact 0.5)"
    )
    for steps in (5, 25, 100):
        action, reward = played("thompson", 2000, steps, np.random.default_rng(steps))
        beliefs = PRIOR.exact_belief(tasks=2000), empty, mb.prior("bernoulli_bandit").exact_belief(tasks=2000)
        exact, *others = (
            b.update(action=action, reward=reward).predict(action=range(ARMS)).reward for b in beliefs
        )
        ours, plain = (mean_se(torch.distributions.kl_divergence(exact, other).mean(-1)) for other in others)
        print(
            "  KL after {:3} pulls: {:.5f} ± {:.5f}; Beta(1,1) {:.5f} ± {:.5f}".format(steps, *ours, *plain),
            flush=True,
        )


def unrelated(kind, tasks, rng):
    size = tasks + FRESH
    frame = pd.DataFrame({"task": np.arange(size).repeat(30), "x": np.tile(np.arange(30), size)})
    if kind == "arms":
        frame = frame[frame.x < ARMS].assign(pulls=40)
        frame, columns = (
            frame.assign(y=rng.binomial(40, rng.random(len(frame)))),
            {"arm": "x", "count": "pulls"},
        )
    elif kind == "names":
        frame, columns = (
            frame.assign(x="a" + frame.x.astype(str), y=rng.normal(size=len(frame))),
            {"action": "x"},
        )
    else:
        x, waves = rng.random((size, 30, 2)), rng.normal(0, 4, (size, 2, 20))
        y = np.cos(x @ waves + rng.uniform(0, 2 * np.pi, (size, 1, 20))).sum(-1)
        frame, columns = (
            frame.assign(x=x[..., 0].ravel(), z=x[..., 1].ravel(), y=y.ravel()),
            {"action": ["x", "z"]},
        )
    columns |= {"task": "task", "reward": "y"}
    prior = mb.prior_from_logs(frame[frame.task < tasks], **columns)
    model = mb.train(prior, progress=False, logger="none")
    own = model.card["scores"]["held_out"][-1]
    scores = prior.log_scores(
        model, read_log(frame[frame.task >= tasks], **columns, encoding=prior.log.layout.encoding)
    )
    print(
        f"unrelated {kind}, {tasks} tasks: nats a task over no transfer:",
        "{:+.3f} ± {:.3f} as training said, {:+.3f} ± {:.3f} on fresh tasks".format(
            own["nats_gained"], own["se"], *mean_se(scores["learned"] - scores["no transfer"])
        ),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=["arm", "action", "unrelated"], default=["arm", "action", "unrelated"]
    )
    parser.add_argument("--tasks", type=int, default=2000, help="in an adaptive log")
    parser.add_argument("--unrelated-tasks", type=int, nargs="+", default=[15])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    for part in args.parts:
        if part == "unrelated":
            for tasks in args.unrelated_tasks:
                for kind in ("arms", "names", "curves"):
                    unrelated(kind, tasks, rng)
        else:
            for behaviour in ("greedy", "thompson"):
                adaptive(behaviour, part, args.tasks, rng)


if __name__ == "__main__":
    main()
