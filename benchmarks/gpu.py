"""Does a GPU give the CPU's answers, and how much faster does it train and predict?"""

import argparse
import time

import torch

import metabelief as mb
from metabelief.core.seeds import generator
from metabelief.histories.behaviours import Behaviours
from metabelief.histories.sampler import Sampler

RUNS = [
    ("cpu", 64, {}),
    ("gpu", 1024, {"mixed_precision": False}),
    ("gpu", 1024, {}),
    ("gpu", 4096, {"workers": 6}),
]


def agreement(name, prior, tasks):
    rng = generator(0)
    history = Sampler(prior, tasks, rng).trajectories(50, Behaviours("mixed", tasks, prior.space.inputs, rng))
    answers, seconds = [], []
    for device in ("cpu", "cuda"):
        empty = mb.load(name, device=device).belief(tasks=tasks)
        empty.absorb(history[:, :1]).mean_world()
        start = time.perf_counter()
        answers.append(empty.absorb(history).mean_world().mean_reward)
        seconds.append(time.perf_counter() - start)
    gap = (answers[0] - answers[1]).abs().max()
    print(
        f"{name}, {tasks} tasks: largest gap {gap:.1e}; {seconds[0]:.3f} s on one core, {seconds[1]:.3f} s on the GPU"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=12, help="of each training run")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(torch.cuda.get_device_name())
    for name in ("hierarchical_bandit", "gaussian_bandit", "hierarchical_mdp", "hierarchical_bandit_causal"):
        agreement(name, mb.prior(name.removesuffix("_causal")), 4096)
    for trainer, batch, settings in RUNS:
        options = {"trainer": trainer, "trainer_settings": settings, "batch_size": batch, "progress": False}
        scores = mb.train("hierarchical_bandit", minutes=arguments.seconds / 60, **options).card["scores"]
        rate = scores["steps"] * batch / scores["seconds"]
        print(f"trainer={trainer} batch_size={batch} {settings}: {rate:,.0f} tasks a second")


if __name__ == "__main__":
    main()
