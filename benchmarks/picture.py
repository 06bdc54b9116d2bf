"""The README's picture: learned posteriors over exact ones."""

import argparse

import numpy as np
import torch
from matplotlib.figure import Figure

import metabelief as mb

STYLES = {
    "exact Bayes": {"color": "#e69f00", "linewidth": 4},
    "learned": {"color": "#003f7d", "linewidth": 1.2},
}
WINS, PULLS = [34, 7, 3, 0], [40, 10, 3, 0]


def beliefs(name, **sizes):
    return zip(STYLES, (mb.prior(name).exact_belief(**sizes), mb.load(name).belief(**sizes)), strict=True)


def arms(axes):
    edges = np.linspace(0.3, 1, 57)
    for name, belief in beliefs("hierarchical_bandit", actions=4):
        belief = belief.update(action=range(4), reward=WINS, count=PULLS)
        rates = belief.sample_worlds(1_000_000, seed=0).mean_reward[:, 0].numpy()
        for arm in range(4):
            density = np.histogram(rates[:, arm], edges)[0] / len(rates) / np.diff(edges)
            axes.plot(
                (edges[1:] + edges[:-1]) / 2, density - 7 * arm, **STYLES[name], label=None if arm else name
            )
    axes.set_yticks(
        -7 * np.arange(4) + 1,
        [f"{wins} of {pulls}" if pulls else "untried" for wins, pulls in zip(WINS, PULLS, strict=True)],
    )
    axes.set(title="Four related arms", xlabel="an arm's rate")
    axes.legend(frameon=False, loc="upper left")


def curve(axes):
    seen, outcomes = (
        np.array([[-1.6], [-1.3], [-0.3], [0.0], [0.25], [1.4]]),
        [0.3, 0.55, -0.4, -0.2, 0.25, 0.1],
    )
    line = np.linspace(-2, 2, 200)
    for name, belief in beliefs("gp_rbf_1d"):
        value = belief.update(action=seen, reward=outcomes).value(action=line[:, None])
        for level in (0.05, 0.5, 0.95):
            axes.plot(line, value.icdf(torch.tensor(level)), **STYLES[name])
    axes.plot(seen, outcomes, "ko")
    axes.set(title="A function: 5%, 50% and 95% quantiles", xlabel="input")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", default="docs/learned_and_exact.png")
    figure = Figure(figsize=(9, 3), layout="constrained")
    for draw, axes in zip((arms, curve), figure.subplots(1, 2), strict=True):
        draw(axes)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(parser.parse_args().out, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
