"""The reports' pictures of single tasks: posteriors over functions, predicted paths, and paths played."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from metabelief.beliefs.base import Belief
from metabelief.beliefs.simulators import WeightedWorlds
from metabelief.core.history import History
from metabelief.core.seeds import generator
from metabelief.evaluation.report import COLOURS, add_legend, format_cell, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TASKS, _COORDINATES = 3, 3  # the most that a picture shows
_WORLDS, _MOMENTS = 256, 40  # behind a band, and along a path


@torch.no_grad()
def draw_play(start: Belief, rows: History, earned: np.ndarray, episode: int | None) -> "Figure":
    """A column for each task: its path, its rewards, and the belief about the parameters that it learned most of."""
    from matplotlib.collections import LineCollection

    tasks, steps = min(_TASKS, len(earned)), rows.rows
    rows, has_worlds = rows[:tasks], isinstance(start, WeightedWorlds)
    figure = new_figure(11, 2.2 * (2 + has_worlds) + 1)
    grid = figure.subplots(
        2 + has_worlds, tasks, squeeze=False, sharey="row", height_ratios=[2, 1, 1.4][: 2 + has_worlds]
    )
    for task, (path, reward, *_) in enumerate(grid.T):
        live = rows.count[task].numpy() > 0
        step, ends = (
            np.flatnonzero(live),
            torch.stack([rows.state[task], rows.next_state[task]], 1).numpy()[live],
        )
        if ends.shape[-1] > 1:
            lines = LineCollection(
                list(ends[..., :2]), array=step, cmap="viridis", clim=(0, steps), linewidth=2
            )
            path.add_collection(lines)
            path.plot(*ends[step % (episode or steps) == 0, 0, :2].T, "ko", markersize=4)
            path.update_datalim(rows.next_state[rows.count > 0][:, :2].numpy())
            path.set(xlabel="state 0", ylabel="" if task else "state 1")
            path.autoscale_view()
        else:
            path.plot(np.r_[0, step + 1], np.r_[ends[0, 0], ends[:, 1, 0]], ".-", color=COLOURS[0])
            path.set(ylabel="" if task else "state")
        path.set_title(f"task {task}: return {format_cell(earned[task].sum())}")
        reward.plot(step, earned[task, live], color=COLOURS[0])
        reward.set(ylabel="" if task else "reward")
        grid[-1, task].set(xlabel="steps")
    if ends.shape[-1] > 1:
        figure.colorbar(lines, ax=grid[0], label="step", pad=0.01)
    if has_worlds:
        _draw_parameters(figure, grid[-1], start.fork(tasks), rows)
    return figure


def _draw_parameters(figure: "Figure", panels: Any, belief: Any, rows: History) -> None:
    last = int(rows.count.nonzero()[:, 1].max()) + 1
    marks = np.unique((np.linspace(0, 1, _MOMENTS) ** 2 * last).round().astype(int))  # most is learned early
    bands, rng = [], generator(0)
    for before, mark in zip([0, *marks], marks, strict=False):
        belief = belief.absorb(rows[:, before:mark]) if mark else belief
        worlds, log_weight = belief.weighted_worlds(_WORLDS, rng)
        weights = np.broadcast_to(log_weight.exp().numpy()[..., None], worlds.code.shape)
        bands.append(
            np.quantile(worlds.code.numpy(), (0.05, 0.5, 0.95), 1, weights=weights, method="inverted_cdf")
        )
    low, middle, high = np.stack(bands, -1)  # [tasks, parameters, marks]
    shown = np.sort(np.argsort((high - low).mean((0, 2)))[:_COORDINATES])
    for task, axes in enumerate(panels):
        for colour, index in zip(COLOURS, shown, strict=False):
            axes.plot(marks, middle[task, index], color=colour, label=f"parameter {index}")
            axes.fill_between(
                marks, low[task, index], high[task, index], color=colour, alpha=0.2, linewidth=0
            )
    panels[0].set(ylabel="belief")
    add_legend(figure, panels[0], "lower")
