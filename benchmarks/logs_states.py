"""How good is a model learned from trajectories or contexts? Held-out tasks of two real logs, and of two simulators.

Models are kept in --out, so a second run only scores them. With --tuning, it runs on the part of the data on which
design choices were made, and leaves out the part that is reported.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from logs_states_peers import Boosting, NormalHierarchy, Pooled
from scipy import stats

import metabelief as mb
from metabelief.logs.trajectories.linear import LinearMixedModel

SEEN, AHEAD = (5, 20, 60), 10  # weeks
CONTEXT = ["rival_price", "deal", "feature"]


def trained(folder, table, **columns):
    if not (folder / "model.json").exists():
        began = time.process_time()
        prior = mb.prior_from_logs(table, **columns)
        print(prior.description, flush=True)
        mb.train(prior, out=folder, progress=False)
        print(f"Read and trained in {time.process_time() - began:.0f} CPU seconds")
    model = mb.load(folder)
    print(model.card["verdict"], flush=True)
    return model


def split(table, column, tuning):
    """(past, held out): every fourth value of `column` is held out."""
    fold = table[column].rank(method="dense").astype(int).sub(1) % 4
    return (table[fold > 1], table[fold == 1]) if tuning else (table[fold > 0], table[fold == 0])


def show(name, values, cluster=None):
    """The mean, and its standard error over clusters."""
    values = pd.Series(values).groupby(np.arange(len(values)) if cluster is None else cluster).mean()
    print(f"  {name}: {values.mean():.3f} ± {values.sem():.3f} (n = {len(values)})", flush=True)


def orange_juice(data, out, tuning):
    task = ["store", "brand"]
    past, held = split(pd.read_csv(data / "orange_juice.csv").sort_values([*task, "week"]), "store", tuning)
    model = trained(out, past, task=task, context=CONTEXT, action="price", reward="sold", time="week")

    def features(table):
        return np.c_[np.log(table[["price", "rival_price"]]), table[["deal", "feature"]]]

    owner, place = past.groupby(task).ngroup().to_numpy(), past.groupby(task).cumcount().to_numpy()
    padded = np.zeros((owner.max() + 1, place.max() + 1, 6))
    padded[owner, place] = np.c_[np.ones(len(past)), features(past), np.log(past.sold)]
    linear = LinearMixedModel(padded[..., :-1], padded[..., -1])
    boosting = Boosting(features(past), np.log(past.sold.to_numpy()), owner, AHEAD, np.random.default_rng(0))

    weeks = SEEN[-1] + AHEAD
    held = held.groupby(task).head(weeks)
    context, price, sold, store, x = (
        np.array(part).reshape(len(held) // weeks, weeks, *part.shape[1:])
        for part in (held[CONTEXT], held[["price"]], held.sold, held.store, features(held))
    )
    y, ones, belief = np.log(sold), np.insert(x, 0, 1, axis=-1), model.belief(tasks=len(sold))
    for before, seen in zip((0, *SEEN), SEEN, strict=False):
        new, ahead = np.s_[:, before:seen], np.s_[:, seen : seen + AHEAD]
        belief = belief.update(context=context[new], action=price[new], reward=sold[new])
        outcome, truth = (
            belief.predict(context=context[ahead], action=price[ahead]).reward,
            torch.tensor(sold[ahead]),
        )
        ours, known = outcome.log_prob(truth).numpy() + y[ahead], np.s_[:, : seen + AHEAD]
        peers = {
            "linear mixed model": stats.norm.logpdf(
                y[ahead], *linear.predict(ones[:, :seen], y[:, :seen], ones[ahead])
            ),
            "boosting": boosting.log_density(x[known], y[known], seen),
            "boosting with a learned spread": boosting.log_density(x[known], y[known], seen, spread=True),
        }
        print(f"After {seen} weeks, nats a week of log sales")
        show("model", ours.mean(1), store[:, 0])
        for name, theirs in peers.items():
            show(f"gain over {name} ({theirs.mean():.3f})", (ours - theirs).mean(1), store[:, 0])
        show("90% intervals cover", (abs(outcome.cdf(truth).numpy() - 0.5) < 0.45).mean(1), store[:, 0])
        show("predicted over true sales", outcome.mean.numpy().mean(1) / sold[ahead].mean(), store[:, 0])


def buses(data, out, tuning):
    past, held = split(pd.read_csv(data / "buses.csv").sort_values(["bus", "month"]), "bus", tuning)
    model = trained(
        out, past, task="bus", state="miles", action="action", next_state="next_miles", time="month"
    )
    months, scored = held.groupby("bus").cumcount(), []
    tasks = held.bus.unique()
    belief = model.belief(tasks=len(tasks))
    for month in range(months.max() + 1):
        row = held[months == month].set_index("bus").reindex(tasks)
        live = row.miles.notna().to_numpy()
        state, later = (row[[name]].fillna(0).to_numpy()[:, None] for name in ("miles", "next_miles"))
        action, truth = row[["action"]].fillna("keep").to_numpy(), torch.tensor(later)
        outcome = belief.predict(state=state, action=action).next_state
        row = row.assign(ours=outcome.log_prob(truth)[:, 0], error=(outcome.mean - truth)[:, 0, 0])
        scored.append(row.assign(level=outcome.cdf(truth)[:, 0, 0])[live])
        belief = belief.update(state=state, action=action, next_state=later, count=live[:, None] * 1)

    # The peers describe the miles driven in months without a new engine, and only those months are scored.
    scored = pd.concat(scored).reset_index().sort_values(["bus", "month"]).query("action == 'keep'")
    driven, wanted = (
        [(rows.next_miles - rows.miles).to_numpy(float) for _, rows in table.groupby("bus")]
        for table in (past.query("action == 'keep'"), scored)
    )
    peers = {
        "one pooled distribution": Pooled(np.concatenate(driven)),
        "normal hierarchy": NormalHierarchy(driven),
        "normal hierarchy that forgets": NormalHierarchy(driven, forgetting=True),
    }
    print(
        f"Nats a month, over {len(scored):,} months; the model's RMSE is {scored.error.pow(2).mean() ** 0.5:.0f}"
    )
    show("model", scored.ours.to_numpy(), scored.bus.to_numpy())
    for name, peer in peers.items():
        theirs, mean = np.concatenate([peer.predict(miles) for miles in wanted], 1)
        error = np.mean((mean - np.concatenate(wanted)) ** 2) ** 0.5
        show(f"gain over {name} (RMSE {error:.0f})", scored.ours.to_numpy() - theirs, scored.bus.to_numpy())


def swing(state, rng):
    """Pump energy, and steer near the top, for a standard pendulum. Half of the motors are wired the other way."""
    cos, sin, speed = state.T
    pump = speed * (15 * (1 - cos) - speed**2 / 2) / 10
    torque = np.where(cos > 0.8, -6 * np.arctan2(sin, cos) - speed, pump).clip(-1.5, 1.5)
    return (torque + rng.normal(0, 1, len(state))).clip(-2, 2)[:, None]


def maintain(state, rng):
    """Replace now and then, and more often once the machine is well worn."""
    return (rng.random(len(state)) < np.where(state > 30, 0.3, 0.03)).astype(int)


def logged(name, tasks, seed, random=False):
    """A table with the columns that `generate` writes, under the prior's controller or under random play."""
    prior, rng, steps = mb.prior(name), np.random.default_rng(seed), []
    worlds, controller = prior.sample_tasks(tasks, rng), {"pendulum": swing, "machine_wear": maintain}[name]
    state = prior.reset(worlds, rng)
    for step in range(prior.problem().horizon):
        action = prior.space.action.sample((tasks,), rng) if random else controller(state, rng)
        reward, later, _ = prior.checked_step(worlds, state, action, rng)
        columns = {"task": np.arange(tasks), "step": step, "reward": reward}
        for role, values in {"state": state, "action": action, "next_state": later}.items():
            columns |= {f"{role}_{index}": column for index, column in enumerate(values.reshape(tasks, -1).T)}
        steps.append(pd.DataFrame(columns))
        state = later
    return pd.concat(steps, ignore_index=True)


def control(name, out, tuning, tasks, reference, imagined):
    table = logged(name, 300, seed=int(tuning))
    print(f"The controller earns {table.groupby('task').reward.sum().mean():.1f}")
    model, returns = trained(out, table), {}
    ours = mb.planner("tree_search", imagined=imagined) if imagined else "auto"
    players = {"logs": {"model": model, "planner": ours}, "simulator": {"model": reference or name}}
    for player, settings in players.items():
        began = time.process_time()
        result = mb.plan(name, tasks=tasks, seed=10 + tuning, **settings)
        returns[player] = result.tables["tasks.csv"]["return"].to_numpy()
        show(f"{player} ({time.process_time() - began:.0f} CPU seconds)", returns[player])
    random = logged(name, 2000, seed=3, random=True).groupby("task").reward.sum().to_numpy()
    show("random play", random)
    ours, theirs = (returns[player] - random.mean() for player in players)
    share = ours.mean() / theirs.mean()
    show("share of the gain kept", share + (ours - share * theirs) / theirs.mean())


def scale(out, rows):
    """Run each size in a process of its own, as the peak memory is the process's."""
    path = out.with_name(f"machine_wear-{rows}.csv")
    if not path.exists():
        logged("machine_wear", rows // 100, seed=2).to_csv(path, index=False, float_format="%.6g")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    trained(out.with_name(f"scale-{rows}"), path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{path.stat().st_size / 1e6:.0f} MB of CSV; peak memory {peak / 1e3:.0f} MB, from {before / 1e3:.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["orange_juice", "buses", "pendulum", "machine_wear", "scale"])
    parser.add_argument("--data", type=Path, help="the folder with orange_juice.csv and buses.csv")
    parser.add_argument("--out", type=Path, default=Path("runs/logs-states"))
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--tasks", type=int, default=200, help="that are played")
    parser.add_argument("--reference", help="the model trained on the simulator; by default the shipped one")
    parser.add_argument(
        "--imagined", type=int, help="less offline work than auto does, for the model from logs"
    )
    parser.add_argument("--rows", type=int, default=1_000_000, help="for scale")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    name, out = given.experiment, given.out / (given.experiment + "-tuning" * given.tuning)
    if name == "scale":
        scale(out, given.rows)
    elif name in ("pendulum", "machine_wear"):
        control(name, out, given.tuning, given.tasks, given.reference, given.imagined)
    else:
        {"orange_juice": orange_juice, "buses": buses}[name](given.data, out, given.tuning)


if __name__ == "__main__":
    main()
