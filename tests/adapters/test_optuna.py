"""The sampler inside real Optuna studies."""

import math
import threading

import optuna
import pytest
from scipy.spatial.distance import pdist

from metabelief.adapters.optuna import Sampler


def bowl(trial):
    return (trial.suggest_float("x", -5, 5) - 2) ** 2 + (
        math.log10(trial.suggest_float("y", 1e-6, 1, log=True)) + 4
    ) ** 2


def optimised(objective, trials, direction="minimize", **settings):
    study = optuna.create_study(sampler=Sampler(seed=0, **settings), direction=direction)
    study.optimize(objective, n_trials=trials, catch=RuntimeError)
    return study


def test_it_finds_the_bottom_in_either_direction():
    down, up = (
        optimised(bowl, 20, budget=20),
        optimised(lambda trial: -bowl(trial), 20, "maximize", budget=20),
    )
    assert down.best_value < 0.05  # 20 random trials get this near one time in twenty
    assert [trial.params for trial in up.trials] == [trial.params for trial in down.trials]


def test_every_kind_of_distribution_is_sampled_by_the_model(monkeypatch):
    def objective(trial):
        values = [
            trial.suggest_int("even", 0, 10, step=2),
            trial.suggest_int("size", 1, 1000, log=True) / 1000,
            trial.suggest_float("tenths", 0.1, 0.7, step=0.1),
            trial.suggest_float("fixed", 3, 3),
            trial.suggest_categorical("kind", [None, "a", 2.5, True]) == "a",
        ]
        return sum(values)

    study = optimised(objective, 1)
    monkeypatch.setattr(
        Sampler, "sample_independent", lambda *_: pytest.fail("a parameter was drawn at random")
    )
    study.optimize(objective, n_trials=14)
    assert study.best_params["even"] == 0


def test_failed_pruned_infinite_and_conditional_trials_do_not_stop_it():
    def objective(trial):
        value = bowl(trial) + (trial.suggest_float("extra", 0, 0.01) if trial.params["x"] > 0 else 0)
        if trial.number == 3:
            raise RuntimeError
        if trial.number == 5:
            raise optuna.TrialPruned
        return math.inf if trial.number == 7 else value

    assert optimised(objective, 22).best_value < 1


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_running_trials_are_pending_and_a_point_out_of_range_is_left_out():
    study = optimised(bowl, 6)
    study.enqueue_trial({"x": 9, "y": 0.1})
    study.optimize(bowl, n_trials=1)
    running = [study.ask() for _ in range(3)]
    values = sorted(bowl(trial) for trial in running)
    assert min(values[1] - values[0], values[2] - values[1]) > 1e-4


def test_a_small_space_is_covered_before_any_point_repeats():
    study = optimised(lambda trial: trial.suggest_int("n", 1, 5), 7)
    assert {trial.value for trial in study.trials[:5]} == {1, 2, 3, 4, 5}


def test_several_objectives_are_refused():
    study = optuna.create_study(sampler=Sampler(), directions=["minimize"] * 2)
    with pytest.raises(ValueError, match="one objective"):
        study.optimize(lambda trial: (bowl(trial), 0), n_trials=2)


def test_threads_that_ask_at_once_get_different_points():
    study, together = optimised(bowl, 6), threading.Barrier(4, timeout=60)

    def objective(trial):
        trial.suggest_float("x", -5, 5)
        together.wait()  # no trial has all its parameters yet
        return bowl(trial)

    study.optimize(objective, n_trials=4, n_jobs=4)
    assert _least_distance(study.trials[6:]) > 0.01


def test_processes_that_ask_at_once_get_different_points():
    storage = optuna.storages.InMemoryStorage()
    name = optuna.create_study(sampler=Sampler(seed=0), storage=storage).study_name
    workers = [optuna.load_study(study_name=name, storage=storage, sampler=Sampler(seed=0)) for _ in range(3)]
    workers[0].optimize(bowl, n_trials=6)
    trials = [worker.ask() for worker in workers]
    for trial in trials:
        trial.suggest_float("x", -5, 5)
    for trial in trials:
        bowl(trial)
    assert _least_distance(trials) > 0.01


def _least_distance(trials):
    """In the unit square."""
    return pdist([[trial.params["x"] / 10, math.log10(trial.params["y"]) / 6] for trial in trials]).min()
