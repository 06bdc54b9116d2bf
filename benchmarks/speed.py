"""Where does the time go? Every feature, through Python and the command line, beside a peer or a baseline.

Each is run on a small input, a usual one and one ten times that. Times are CPU seconds on one thread: the median
of several calls after a first that loads kernels, or for a command, one whole run. Memory is the growth of the
process's peak, or a command's whole peak. It needs Linux, and the `peers` extra.
"""

import argparse
import itertools
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import gymnasium as gym
import numpy as np
import optuna
import pandas as pd
from sklearn.linear_model import LogisticRegression

import metabelief as mb
from metabelief.core import catalog
from metabelief.core.seeds import generator
from metabelief.logs.log import read_log

ARMS, VISITORS = (2, 12, 120), (1000, 100_000, 1_000_000)
BANDIT_PLANNERS = ["greedy", "thompson", "value_of_information", "information_directed", "index", "auto"]
MDP_PLANNERS = ["thompson", "exploration_bonus", "value_of_information", "tree_search", "auto"]


def seen(kind, arms, pulls=100):
    rng, name = generator(7), "hierarchical_bandit"
    belief = (
        mb.load(name).belief(actions=arms) if kind == "learned" else mb.prior(name).exact_belief(actions=arms)
    )
    return belief.update(action=rng.integers(arms, size=pulls), reward=rng.random(pulls) < 0.3)


def sampling(tasks):
    return partial(mb.generate, "hierarchical_bandit", tasks=tasks, horizon=100)


def sampling_by_loop(tasks):
    def loop(rng=np.random.default_rng(0)):  # noqa: B008
        rows = []
        for task, rates in enumerate(mb.prior("hierarchical_bandit").sample_tasks(tasks, rng)):
            for step in range(100):
                action = rng.integers(5)
                rows.append((task, step, action, rng.random() < rates[action]))
        return pd.DataFrame(rows)

    return loop


def training(prior, part, batch):
    """Sixteen steps' forward and backward passes, or the making of their batches."""
    prior = mb.prior(prior)
    network, rng = catalog.build("network", "tabular", prior.space, arms=16), generator(0)
    network.prepare(prior, rng)
    if part == "data":
        return lambda: list(network.batches.draw(prior, batch, generator(3)))
    batches = list(network.batches.draw(prior, batch, generator(3)))
    return lambda: [network.loss(drawn).backward() for drawn in batches]


def update(kind, arms):
    belief = seen(kind, arms)
    return lambda: belief.update(action=0, reward=1).predict(action=range(arms)).reward.mean


def predict_after(pulls):
    belief = seen("learned", 12, pulls)
    return lambda: belief.update(action=0, reward=1).predict(action=0).reward.mean


def worlds(kind, arms):
    belief = seen(kind, arms)
    return lambda: belief.sample_worlds(1000, seed=0).mean_reward


def planning(prior, planner, size):
    tasks, horizon = (size, 20) if planner not in ("dynamic_programming", "value_network") else (16, size)
    prior = mb.prior(prior, **({"actions": 2} if horizon == size else {}))
    return partial(mb.plan, prior, belief=mb.load(prior.name), planner=planner, tasks=tasks, horizon=horizon)


def comparing(tasks):
    return partial(mb.compare, mb.load("hierarchical_bandit"), tasks=tasks, lengths=[0, 10, 100], horizon=10)


def _trials(trials):
    points = generator(1).random((trials, 5))
    return pd.DataFrame(points, columns=list("abcde")), -((points - 0.3) ** 2).sum(1)


def study(trials):
    frame, values = _trials(trials)
    study = mb.Study(space={name: mb.Real(0, 1) for name in frame}, direction="maximize")
    study.tell(frame, values)
    return lambda: [study.tell(trial, -1.0) for trial in study.ask()]


def study_by_tpe(trials):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    (frame, values), study = _trials(trials), optuna.create_study(direction="maximize")
    space = {name: optuna.distributions.FloatDistribution(0, 1) for name in frame}
    for params, value in zip(frame.to_dict("records"), values, strict=True):
        study.add_trial(optuna.trial.create_trial(params=params, distributions=space, value=value))
    return lambda: study.tell(study.ask(space), -1.0)


def _pool(rows):
    pool = generator(2).normal(size=(rows, 20))
    return pool, pool[:, :3].argmax(1)


def learner(rows):
    pool, labels = _pool(rows)
    learner = mb.ActiveLearner(pool=pool, classes=range(3))
    learner.tell(np.arange(30), labels[:30])
    return lambda: [learner.tell([row], labels[[row]]) for row in learner.ask()]


def learner_by_margin(rows):
    pool, labels = _pool(rows)
    return lambda: np.diff(np.sort(LogisticRegression().fit(pool[:30], labels[:30]).predict_proba(pool)))[
        :, -1
    ].argmin()


def _log(rows):
    mb.generate("click_bandit", tasks=rows // 100, horizon=100).to_csv("log.csv", index=False)
    return Path("log.csv")


def reading(rows):
    return partial(read_log, _log(rows), task="task", arm="action", reward="reward")


def reading_by_pandas(rows):
    path = _log(rows)
    return lambda: pd.read_csv(path).groupby(["task", "action"])["reward"].agg(["sum", "count"])


def swinging(steps):
    """The pendulum's belief after some steps of random play, and one more row."""
    rows = mb.generate("pendulum", tasks=1, horizon=steps + 1, seed=7)
    named = ("state", "action", "reward", "next_state")
    columns = {name: rows.filter(regex=f"^{name}").to_numpy() for name in named}
    columns["reward"] = columns["reward"][:, 0]
    belief = mb.load("pendulum").belief().update(**{name: part[:-1] for name, part in columns.items()})
    return belief, {name: part[-1:] for name, part in columns.items()}


def update_latent(steps):
    belief, row = swinging(steps)
    belief.predict(state=row["state"], action=row["action"])
    return lambda: belief.update(**row).predict(state=row["state"], action=row["action"]).next_state.mean


def stepping_worlds(worlds):
    belief, row = swinging(30)
    return lambda: belief.sample_worlds(worlds, seed=0).step(row["state"], row["action"], seed=0)


def simulating(tasks):
    return partial(mb.generate, "pendulum", tasks=tasks, horizon=100)


def stepping_gym(tasks):
    prior = mb.GymPrior("Pendulum-v1", g=(5, 15), processes=1)
    return partial(mb.generate, prior, tasks=tasks, horizon=100)


def stepping_gym_by_loop(tasks):
    def loop():
        for seed in range(tasks):
            env = gym.make("Pendulum-v1", g=10)
            env.reset(seed=seed)
            for action in generator(seed).uniform(-2, 2, (100, 1)):
                env.step(action)

    return loop


def controlling(planner, tasks):
    return partial(mb.plan, "semicircle", model=mb.load("semicircle"), planner=planner, tasks=tasks)


def comparing_paths(tasks):
    return partial(mb.compare, mb.load("unknown_gain"), tasks=tasks, lengths=[0, 8], horizon=4)


def _visitors(rows):
    rng = generator(3)
    revenue = (rng.random(rows) < 0.1) * rng.lognormal(3, 1, rows).round(2)
    return pd.DataFrame({"arm": np.array(list("ABCD"))[rng.integers(4, size=rows)], "revenue": revenue})


def amounts(rows):
    frame = _visitors(rows)

    def call():
        study = mb.Study(candidates=list("ABCD"))
        study.tell(frame["arm"], frame["revenue"])
        return study.summary()

    return call


def amounts_by_pandas(rows):
    frame = _visitors(rows)
    return lambda: frame.groupby("arm")["revenue"].agg(["mean", "sem"])


def _swings(rows):
    mb.generate("pendulum", tasks=rows // 100, horizon=100).to_csv("log.csv", index=False)
    return Path("log.csv")


def reading_states(rows):
    return partial(mb.prior_from_logs, _swings(rows))


def reading_states_by_pandas(rows):
    return partial(pd.read_csv, _swings(rows))


def features():
    """(feature, what its size counts, sizes, the maker of a call, the baseline's name, and its maker)."""
    yield "generate", "tasks", (10, 1000, 10_000), sampling, "a Python loop", sampling_by_loop
    for prior in ("hierarchical_bandit", "hierarchical_mdp"):
        data, steps = (partial(training, prior, part) for part in ("data", "steps"))
        yield f"16 batches, {prior}", "batch", (8, 64, 640), data, "their training steps", steps
    for name, make in (("update and predict", update), ("1,000 worlds", worlds)):
        yield name, "arms", ARMS, partial(make, "learned"), "the exact belief", partial(make, "exact")
    yield (
        "predict",
        "observations",
        (100, 100_000, 1_000_000),
        predict_after,
        "after 100",
        lambda _: predict_after(100),
    )
    for prior, planners in (
        ("hierarchical_bandit", [*BANDIT_PLANNERS, "lookahead"]),
        ("hierarchical_mdp", MDP_PLANNERS),
    ):
        for planner in planners:
            sizes = (2, 10, 100) if planner in ("lookahead", "tree_search", "auto") else (10, 100, 1000)
            floor = partial(planning, prior, "greedy")
            yield (
                f"plan {planner}, {prior}",
                "tasks",
                sizes,
                partial(planning, prior, planner),
                "greedy",
                floor,
            )
    for planner in ("dynamic_programming", "value_network"):
        make, floor = (
            partial(planning, "bernoulli_bandit", name) for name in (planner, "dynamic_programming")
        )
        yield f"plan {planner}, two arms", "horizon", (3, 12, 24), make, "dynamic_programming", floor
    yield "compare", "tasks", (4, 32, 320), comparing, "", None
    yield "Study ask and tell", "trials", (5, 50, 500), study, "Optuna TPE", study_by_tpe
    yield (
        "ActiveLearner ask and tell",
        "pool",
        (200, 5000, 50_000),
        learner,
        "logistic margin",
        learner_by_margin,
    )
    yield "read a log", "rows", (1000, 300_000, 3_000_000), reading, "pandas, unchecked", reading_by_pandas
    rows = (1000, 100_000, 1_000_000)
    yield (
        "read a log with states",
        "rows",
        rows,
        reading_states,
        "pandas, unchecked",
        reading_states_by_pandas,
    )
    yield "Study of revenue", "rows", rows, amounts, "pandas, mean and error", amounts_by_pandas
    yield "generate, pendulum", "tasks", (10, 1000, 10_000), simulating, "", None
    yield "generate, GymPrior", "tasks", (4, 40, 400), stepping_gym, "a Python loop", stepping_gym_by_loop
    yield "update and predict, pendulum", "steps", (3, 300, 3000), update_latent, "", None
    yield "draw and step worlds, pendulum", "worlds", (16, 1000, 10_000), stepping_worlds, "", None
    for planner in ("thompson", "auto"):
        yield f"plan {planner}, semicircle", "tasks", (1, 2, 20), partial(controlling, planner), "", None
    yield "compare, unknown_gain", "tasks", (2, 8, 80), comparing_paths, "", None


def commands():
    """(command line with {} for the size, sizes)."""
    yield "--help", [""]
    yield "list", [""]
    yield "generate prior=hierarchical_bandit tasks={} out=log.csv", (10, 1000, 10_000)
    yield "train prior=hierarchical_bandit steps={}", (1, 50, 500)
    yield "compare model=hierarchical_bandit tasks={}", (4, 32, 320)
    yield "plan prior=hierarchical_bandit planner=thompson tasks={}", (10, 200, 2000)
    columns = "data.arm=arm data.reward=clicks data.count=views objective=total"
    yield f"suggest model=click_bandit history=arms{{}}.csv {columns} batch=1000 budget=1000000", ARMS
    yield "suggest history=visitors{}.csv data.arm=arm data.reward=revenue", VISITORS
    yield "train prior=pendulum steps={}", (1, 50, 500)
    yield "compare model=unknown_gain tasks={} lengths=[0,8] horizon=4", (2, 8, 80)
    yield "plan prior=unknown_gain tasks={}", (2, 20, 200)


def _time_call(index, which, size):
    call = list(features())[index][which](size)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    times = []
    while len(times) < 2 or (sum(times[1:]) < 0.5 and len(times) < 50):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return np.median(times[1:]), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def _time_command(words):
    for arms in ARMS:
        pd.DataFrame({"arm": range(arms), "clicks": 10 + np.arange(arms) % 7, "views": 900}).to_csv(
            f"arms{arms}.csv", index=False
        )
    for rows in VISITORS:
        if f"history=visitors{rows}.csv" in words:
            _visitors(rows).to_csv(f"visitors{rows}.csv", index=False)
    process = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(errors.decode()[-300:])
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _in_scratch(function, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        return function(*arguments)


def _cell(future):
    seconds, megabytes = future.result()
    return f"{seconds * 1000:,.1f} ms, {megabytes:,.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the features whose name matches this pattern")
    parser.add_argument("--jobs", type=int, default=1, help="no more than there are idle cores")
    arguments = parser.parse_args()
    # A fresh process each, so that peaks don't carry over.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "metabelief.evaluation.compare", "metabelief.study.study"])
    with ProcessPoolExecutor(arguments.jobs, context, max_tasks_per_child=1) as pool:
        submit, rows = partial(pool.submit, _in_scratch), []
        for index, (name, unit, sizes, _, baseline, other) in enumerate(features()):
            for size in sizes if re.search(arguments.only, name) else ():
                futures = [submit(_time_call, index, which, size) for which in ((3, 5) if other else (3,))]
                rows.append((name, f"{size:,} {unit}", baseline, futures))
        floor = submit(_time_command, ["-c", "import torch"])
        for line, size in itertools.chain.from_iterable(
            itertools.product([line], sizes) for line, sizes in commands()
        ):
            if re.search(arguments.only, f"metabelief {line}"):
                timed = submit(_time_command, ["-m", "metabelief", *line.format(size).split()])
                rows.append(
                    (
                        " ".join(["metabelief", *line.format("").split()[:2]]),
                        size,
                        "import torch",
                        [timed, floor],
                    )
                )
        print("| Feature | Size | Ours | Baseline | Its cost | Ours / baseline |\n" + "| --- " * 6 + "|")
        for name, size, baseline, futures in rows:
            if failure := next((future.exception() for future in futures if future.exception()), None):
                print(f"| {name} | {size} | failed: {failure!r} |", flush=True)
                continue
            ratio = f"{futures[0].result()[0] / futures[1].result()[0]:.2f}" if futures[1:] else ""
            cells = (name, size, _cell(futures[0]), baseline, "".join(map(_cell, futures[1:])), ratio)
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
