"""The reports' pictures of single tasks: posteriors over functions, predicted paths, and paths played."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief
from metabelief.beliefs.features import FeatureBelief, Inputs, single_pulls
from metabelief.beliefs.simulators import WeightedWorlds
from metabelief.core.history import History
from metabelief.core.seeds import generator
from metabelief.evaluation.measures import standardised
from metabelief.evaluation.questions.base import Questions
from metabelief.evaluation.report import COLOURS, Report, add_legend, colour_of, format_cell, new_figure
from metabelief.priors.base import Prior
from metabelief.priors.features import FeaturePrior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TASKS, _COORDINATES = 3, 3  # the most that a picture shows
_LENGTHS = 4  # of history, in a picture of paths
_FAN_TASKS = 8  # of which the one with the liveliest true path is drawn
_WORLDS, _MOMENTS = 256, 40  # behind a band, and along a path


BeliefsFor = Callable[[Prior], dict[str, Any]]


def add_fans(
    report: Report, prior: Prior, served: Any, beliefs_for: BeliefsFor, lengths: list[int], seed: int
) -> None:
    note = "Paths that each belief imagines for one task, under the same actions. The black one is the truth."
    draw = partial(draw_fans, prior, beliefs_for(prior), lengths[:_LENGTHS], seed)
    report.figure("Predicted paths", draw, note, wide=True)


def add_posteriors(
    report: Report, prior: FeaturePrior, served: Any, beliefs_for: BeliefsFor, lengths: list[int], seed: int
) -> None:
    """Along a line, if the prior has a form that can be drawn, and the model's space, `served`, admits it."""
    if prior.space.max_inputs and served.max_inputs:
        prior = prior.resized(inputs=1)
    if prior.space.contexts or (prior.space.inputs == 1 and not any(prior.space.levels)):
        note = "Means with 90% intervals, on fresh tasks. The dotted line is the truth."
        report.figure("Posteriors", partial(draw_posteriors, prior, beliefs_for(prior), seed), note)


@torch.no_grad()
def draw_posteriors(prior: FeaturePrior, beliefs: dict[str, FeatureBelief], seed: int) -> "Figure":
    """Each belief along the one input; for a contextual bandit, along the first feature, for the first arm."""
    space, figure = prior.space, new_figure(5, 5.4)
    low, high = (-1.0, 1.0) if space.contexts else space.bounds
    line = torch.linspace(low, high, 200).double()
    state, action = line.new_zeros(1, 200, space.contexts), line.new_zeros(1, 200, space.inputs)
    (state if space.contexts else action)[0, :, 0] = line
    for axes, length in zip(figure.subplots(3, sharex=True), (3, 8, 20), strict=True):
        rng, shape = generator(seed, "figure", length), (1, length * max(space.actions, 1))
        task = prior.sample_tasks(1, rng)
        tried = prior.sample_contexts(shape, rng), prior.sample_inputs(task, shape, rng)
        seen = single_pulls(
            *map(torch.from_numpy, (*tried, prior.observe(task, prior.mean_reward(task, *tried), rng)))
        )
        truth = prior.mean_reward(task, state.numpy(), action.numpy())[0]
        axes.plot(line, truth[:, 0] if space.classes else truth, ":", color="black", linewidth=0.9)
        for name in reversed(beliefs):
            colour = colour_of(name)
            mean, below, above = _band(beliefs[name].absorb(seen), (state, action), rng)
            axes.plot(line, mean, color=colour, label=name, linewidth=1.2 if name == "learned" else 2.5)
            axes.fill_between(line, below, above, color=colour, alpha=0.2, linewidth=0)
        if not space.contexts:
            axes.plot(seen.action[0], (seen.reward[0] == 0) if space.classes else seen.reward[0], "k.")
        axes.set(
            title=f"{shape[1]} observations", ylabel="chance of class 0" if space.classes else "mean reward"
        )
    axes.set(xlabel="the context's first feature, for arm 0" if space.contexts else "input")
    add_legend(figure, axes)
    return figure


def _band(belief: FeatureBelief, inputs: Inputs, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    if belief.space.classes:
        worlds = belief.draw(*inputs, 1000, rng)[0, :, :, 0]
        return worlds.mean(0), worlds.quantile(0.05, 0), worlds.quantile(0.95, 0)
    value = belief.marginals(*inputs).value()[0]
    return value.mean, value.icdf(torch.tensor(0.05)), value.icdf(torch.tensor(0.95))


@torch.no_grad()
def draw_fans(prior: Prior, beliefs: dict[str, Belief], lengths: list[int], seed: int) -> "Figure":
    """A row for each belief and a column for each length, of the number that the history says most about."""
    asked, columns = Questions(prior, _FAN_TASKS, "mixed", 0, generator(seed, "figure")), list[Any]()
    for length in lengths:
        asked.advance(length)
        columns.append(
            asked.paths({name: asked.inform(start.fork(asked.size)) for name, start in beliefs.items()})
        )
    (first, truth), (last, _) = columns[0], columns[-1]
    before, after = (standardised(paths["learned"], truth).std(1).mean((0, 1)) for paths in (first, last))
    narrowing = before - after
    narrowing[-1] /= 2 if prior.space.reward else 1  # a state makes the better picture
    number = int(narrowing.argmax())
    task, steps = int(truth[..., number].std(1).argmax()), np.arange(1, truth.shape[1] + 1)
    figure = new_figure(11, 1.8 * len(first) + 0.6)
    grid = figure.subplots(len(first), len(lengths), squeeze=False, sharex=True, sharey=True)
    for panels, length, (paths, truth) in zip(grid.T, lengths, columns, strict=True):
        for axes, (name, imagined) in zip(panels, paths.items(), strict=True):
            axes.plot(steps, imagined[task, :, :, number].T, color=colour_of(name), alpha=0.3, linewidth=0.8)
            axes.plot(steps, truth[task, :, number], color="black", linewidth=1.4)
        panels[0].set_title(f"after {length:,} steps")
        panels[-1].set(xlabel="steps ahead", xticks=steps[3::4])
    what = "reward" if prior.space.reward and number == truth.shape[-1] - 1 else f"state {number}"
    for axes, name in zip(grid[:, 0], first, strict=True):
        axes.set(ylabel=f"{name}\n{what}")
    low, high = np.quantile(torch.cat([first["learned"][task], truth[task, None]])[..., number], (0.01, 0.99))
    low, high = min(low, truth[task, :, number].min().item()), max(high, truth[task, :, number].max().item())
    if high > low:  # a few wild paths must not flatten the rest
        grid[0, 0].set_ylim(low - (high - low) / 10, high + (high - low) / 10)
    return figure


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
        step = np.flatnonzero(live)
        ends = torch.stack([rows.state[task], rows.next_state[task]], 1).numpy()[live]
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
