"""The picture of an agent on `semicircle` that searches for a hidden goal, and then goes straight there."""

import argparse

import numpy as np
from control import play
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import metabelief as mb

GOAL, BELIEF, PATH = "#009e73", "#e69f00", "#003f7d"


def panel(axes, belief, path, goal, title):
    """The posterior is shown as the reward that it expects along the half circle."""
    angle = np.linspace(0, np.pi, 90)
    arc = np.column_stack([np.cos(angle), np.sin(angle)])
    expected = belief.predict(state=arc, action=0 * arc).reward.mean.numpy().clip(0)
    outline = np.vstack([arc * 1.22, (arc * (1.22 + 0.3 * expected[:, None] ** 0.5))[::-1]])
    axes.fill(*outline.T, color=BELIEF, linewidth=0, label="belief: expected reward on the arc")
    axes.plot(*arc.T, color="0.75", linewidth=1, linestyle=":")
    axes.add_patch(Circle(goal, 0.2, color=GOAL, alpha=0.35, linewidth=0, label="hidden goal"))
    axes.plot(*path.T, ".-", color=PATH, linewidth=1, markersize=4, label="path")
    axes.set(title=title, aspect="equal", xlim=(-1.5, 1.5), ylim=(-0.25, 1.5))
    axes.axis("off")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--angle", type=float, default=0.9, help="of the goal")
    parser.add_argument("--out", default="docs/explore_then_exploit.png")
    given = parser.parse_args()
    prior, belief, task = mb.prior("semicircle"), mb.load("semicircle").belief(), np.array([[given.angle]])
    runs = play(prior, belief, mb.planner("auto"), task, seed=0)
    state, action, goal = runs.state[0], runs.action[0], (np.cos(given.angle), np.sin(given.angle))
    reward, reached, _ = prior.checked_step(
        task.repeat(len(action), 0), state[:-1], action, np.random.default_rng(0)
    )
    found, figure = int((reward > 0).argmax()), Figure(figsize=(10.5, 2.7), layout="constrained")
    moments = {
        f"Step {found - 6}: no reward yet, so it sweeps": (0, found - 6),
        f"Step {found + 3}: found, and the belief narrows": (0, found + 3),
        "Next episode: straight there": (100, 115),
    }
    for axes, (title, (first, last)) in zip(figure.subplots(1, 3), moments.items(), strict=True):
        rows = {
            "state": state[:last],
            "action": action[:last],
            "reward": reward[:last],
            "next_state": reached[:last],
        }
        panel(axes, belief.update(**rows), state[first : last + 1], goal, title)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(given.out, dpi=110)


if __name__ == "__main__":
    main()
