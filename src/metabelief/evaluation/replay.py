"""Held-out logged tasks, run again: what a model's suggestions would have gained."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from metabelief.core.arrays import whole
from metabelief.core.limits import check_limit
from metabelief.core.seeds import generator
from metabelief.core.spaces.tabular import Tabular
from metabelief.evaluation.replay_players import Bandits, Even, PlainThompson, Player, Studies
from metabelief.evaluation.report import Report, Result, with_error
from metabelief.evaluation.standard_errors import mean_se
from metabelief.logs.layout import Layout
from metabelief.logs.log import Log, read_log
from metabelief.model.folder import load
from metabelief.model.model import Model

_COLUMNS = ("task", "reward", "action", "arm", "count", "time", "direction", "features")
_GENERAL_INPUTS = 20
_TASKS, _GROUP, _MARKS = 1000, 500, 100  # the default number of tasks; most at a time; most points on a curve


@dataclass(frozen=True)
class Group:
    """Tasks that offer the same actions, in a random order. Each logged mean is taken as the truth."""

    tasks: np.ndarray  # their places in the log
    candidates: pd.DataFrame
    truth: np.ndarray  # [tasks, actions] mean gains
    noise: np.ndarray | None  # [tasks, 1] the sd of one pull; None for successes
    repeat: bool  # actions are pulled many times with fresh noise, and not looked up once
    descriptions: pd.DataFrame | None = None  # the features of each task's arms in turn

    def offered(self, task: int) -> pd.DataFrame:
        """The candidates of one of the tasks, with their features."""
        if self.descriptions is None:
            return self.candidates
        own = self.descriptions.iloc[task * len(self.candidates) :][: len(self.candidates)]
        return self.candidates.assign(**own.reset_index(drop=True))

    def pull(self, pulls: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.repeat:
            return pulls * self.truth
        if self.noise is None:
            return rng.binomial(pulls, self.truth)
        return rng.normal(pulls * self.truth, pulls**0.5 * self.noise)


def groups(log: Log, repeat: bool, rng: np.random.Generator) -> Iterator[Group]:
    alike, layout = defaultdict(list), log.layout
    for task in range(len(log)):
        alike[log.sizes[task] if layout.arm else np.sort(log.action[log.cells(task)]).tobytes()].append(task)
    for members in alike.values():
        for tasks in np.array_split(members, 1 + (len(members) - 1) // _GROUP):
            action, moments = log.padded(tasks, log.sizes[tasks[0]])
            # The file's order may follow the results, and must not reach a player.
            keys = rng.random(action.shape) if layout.arm else rng.permutation(action.max() + 1)[action]
            order = np.arange(len(tasks))[:, None], keys.argsort(-1)
            _, rows, mean, squares = np.moveaxis(moments[order], -1, 0)
            if layout.candidates is None:
                candidates = pd.DataFrame({layout.arm: np.arange(action.shape[1])})
            else:
                candidates = layout.candidates.iloc[action[order][0]].reset_index(drop=True)
            noise = np.sqrt(squares.sum(-1) / (rows - 1).sum(-1).clip(1))[:, None]
            described = None if log.descriptions is None else log.descriptions.iloc[action[order].ravel()]
            yield Group(tasks, candidates, mean, None if layout.binary else noise, repeat, described)


def play(
    group: Group, player: Player, ends: np.ndarray, objective: str, rng: np.random.Generator
) -> np.ndarray:
    """[tasks, batches] regret once each of `ends` pulls are made: all that was lost, or the leader's shortfall."""
    gaps, tasks = group.truth.max(-1, keepdims=True) - group.truth, np.arange(len(group.tasks))
    ends = ends if group.repeat else ends.clip(max=gaps.shape[1])
    regret, lost = np.zeros((len(tasks), len(ends))), np.zeros(len(tasks))
    for batch, size in enumerate(np.diff(ends, prepend=0).tolist()):
        if size:
            pulls = player.next(size, int(ends[-1] - ends[batch]) + size)
            player.tell(pulls, group.pull(pulls, rng))
            lost = (
                lost + (pulls * gaps).sum(-1)
                if objective == "total"
                else gaps[tasks, player.means().argmax(-1)]
            )
        regret[:, batch] = lost
    return regret


def model_player(
    model: Model,
    layout: Layout,
    group: Group,
    budget: int,
    objective: str,
    rng: np.random.Generator,
    **bandit: bool,
) -> Player:
    """What a Study would do with `model`; for bandits, on all the group's tasks at once."""
    size, known = len(group.tasks), Layout.of(model)
    if not (group.repeat and isinstance(model.space, Tabular)):
        settings = {"model": model, "objective": objective, "budget": budget, "repeat": group.repeat}
        return Studies([group.offered(task) for task in range(size)], layout, rng, **settings)
    belief: Any
    if known:
        belief, arms = known.start(model, group.candidates, size, group.descriptions)
    else:
        belief = model.belief(tasks=size, actions=len(group.candidates))
        arms = np.arange(len(group.candidates))
    return Bandits(belief, arms, objective, rng, **bandit)


def replay(
    source: str | Path | pd.DataFrame,
    model: str | Path | Model,
    *,
    budget: int | None = None,
    batch: int | None = None,
    objective: Literal["total", "best"] | None = None,
    tasks: int | None = None,
    seed: int = 0,
    **columns: Any,
) -> Result:
    """Replay the tasks of a log that `model` did not learn from, beside ways that use no past tasks.

    Each task gets `budget` pulls, `batch` at a time. `columns` are those of `prior_from_logs`; a model trained on a
    log supplies its own. Where the log pulled actions many times, the objective is "total" by default.
    """
    model, rng = load(model), generator(seed, "replay")
    log = _read(source, model, columns)
    read, (log, model) = (
        len(log),
        _held_out(log, model, _TASKS if tasks is None else whole("tasks", tasks), rng),
    )
    layout, repeat = log.layout, log.layout.binary or log.moments[:, 0].mean() >= 2
    if repeat and log.unseen_noise():
        raise ValueError(
            f"each action has one row, so the noise in {layout.reward!r} is unknown: a replay needs several "
            "rows for an action, such as one a day"
        )
    objective = objective or ("total" if repeat else "best")
    if objective not in ("total", "best"):
        raise ValueError(f"a replay's objective is total or best; got {objective!r}")
    usual = np.median(np.add.reduceat(log.moments[:, 0], log.edges[:-1]))
    budget = whole(
        "budget", int(usual if repeat else np.clip(usual // 2, 1, 20)) if budget is None else budget
    )
    batch = whole("batch", (-(-budget // 10) if repeat else 1) if batch is None else batch)
    if batch > budget:
        raise ValueError(f"batch ({batch:,}) is more than the budget ({budget:,})")
    check_limit("planned steps", len(log) * log.sizes.max() * budget / batch, "Use a larger batch.")
    ends = np.r_[batch:budget:batch, budget]

    players: dict[str, Callable[[Group], Player]] = {
        "model": lambda group: model_player(model, layout, group, budget, objective, rng)
    }
    if repeat:
        players["Thompson sampling, no past"] = lambda group: PlainThompson(
            group.truth.shape, rng, group.noise
        )
    elif Layout.of(model) and layout.encoding and _has_structure(layout.encoding.levels):
        general = load("functions")
        players["general model, no past"] = lambda group: model_player(
            general, layout, group, budget, objective, rng
        )
    players["even split" if repeat else "random order"] = lambda group: Even(group.truth.shape, rng)
    regrets = {name: np.zeros((len(log), len(ends))) for name in players}
    for group in groups(log, repeat, rng):
        for name, player in players.items():
            regrets[name][group.tasks] = play(group, player(group), ends, objective, rng)
    facts = {
        "tasks": len(log),
        "tasks_in_log": read,
        "budget": budget,
        "batch": batch,
        "objective": objective,
    }
    return _result(log, regrets, ends, facts)


def _has_structure(levels: list[int]) -> bool:
    """Whether the general model could do better than chance: one column of names gives it nothing to go on."""
    return 1 < len(levels) <= _GENERAL_INPUTS or levels == [0]


def _read(source: str | Path | pd.DataFrame, model: Model, columns: dict[str, Any]) -> Log:
    known = Layout.of(model)
    if known is None:
        return read_log(source, **{"task": None, "reward": None} | columns)
    if not model.space.state.absent:
        raise ValueError(
            "a log with states or contexts cannot be replayed: give a prior to play the model in"
        )
    stored = {name: getattr(known, name) for name in _COLUMNS if name != "time"}
    for name in ("action", "direction"):
        if np.ravel(columns.get(name, stored[name])).tolist() != np.ravel(stored[name]).tolist():
            raise ValueError(
                f"the model was trained with data.{name}={stored[name]}, and takes the same here"
            )
    if known.features and ("features" in columns or "encoder" in columns):
        raise ValueError(f"the model remembers its features, {known.features.names}, and their encoder")
    stored["outcome"] = "successes" if known.binary else "real"
    return read_log(source, **stored | columns, encoding=known.encoding)


def _held_out(log: Log, model: Model, most: int, rng: np.random.Generator) -> tuple[Log, Model]:
    """The tasks that had no part in training and offer a choice, and the model without its memory of them."""
    record = (model.card.get("data") or {}).get("tasks", {})
    keys = log.keys()
    fresh = np.flatnonzero(~np.isin(keys, record.get("training", "").split()) & (log.sizes > 1))
    if not len(fresh):
        raise ValueError("no task is left to replay: each was used in training or has a single action")
    fresh = np.sort(rng.permutation(fresh)[:most])
    if hasattr(model.network, "recalling"):
        kept = ~np.isin(record["remembered"].split(), keys[fresh])
        model = replace(model, network=model.network.recalling(kept))  # type: ignore[operator]
    return log.take(fresh), model


def _result(log: Log, regrets: dict[str, np.ndarray], ends: np.ndarray, facts: dict[str, Any]) -> Result:
    rows, ours, reach = [], regrets["model"][:, -1], stdtrit(len(log) - 1, 0.975)
    for name, regret in regrets.items():
        gain, error = mean_se(regret[:, -1] - ours) if name != "model" else (np.nan, np.nan)
        rows.append((name, *mean_se(regret[:, -1]), gain, gain - reach * error, gain + reach * error))
    summary = pd.DataFrame(rows, columns=["method", "regret", "se", "model gains", "95% from", "to"])
    reward = log.layout.reward
    meaning = f"{reward} lost a task" if facts["objective"] == "total" else f"{reward} short of the best"
    report = Report(
        "Replay of held-out tasks", {name.replace("_", " "): str(fact) for name, fact in facts.items()}
    )
    note = f"Regret is {meaning}. Each action's logged mean is taken as true, and gains are paired by task."
    rivals = " ".join(_verdict(name, float(low), float(high)) for name, *_, low, high in rows[1:])
    report.verdict = verdict = f"The model's regret is {with_error(*rows[0][1:3])}. {rivals}"
    report.table("Result", summary, note)
    marks, curves = np.unique(np.linspace(0, len(ends) - 1, _MARKS).astype(int)), []
    for name, regret in regrets.items():
        mean, error = mean_se(regret[:, marks])
        curves.append(pd.DataFrame({"series": name, "x": ends[marks], "mean": mean, "se": error}))
    steps, pulls = pd.concat(curves), log.layout.count or "trials"
    report.curves(
        "Regret so far", steps, "The mean over tasks, with a 95% interval.", xlabel=pulls, ylabel=meaning
    )
    tables = {
        "steps.csv": steps.set_axis(["method", "pulls", "regret_mean", "regret_se"], axis=1),
        "tasks.csv": pd.DataFrame(
            {"task": log.names} | {name: regret[:, -1] for name, regret in regrets.items()}
        ),
    }
    metrics = {"regret_mean": rows[0][1], "regret_se": rows[0][2], "methods": summary.to_dict("records")}
    about = (
        f"{len(log):,} held-out tasks, each with {facts['budget']:,} {pulls}, {facts['batch']:,} at a time"
    )
    return Result(
        metrics | facts | {"about": f"{about}. Regret is {meaning}. {verdict}"}, summary, report, tables
    )


def _verdict(method: str, low: float, high: float) -> str:
    """In words, from the 95% interval of what the model gains over `method`."""
    word = "better" if low > 0 else "worse" if high < 0 else "no clear difference"
    return f"Against {method}: {word}."
