"""How low could regret on adaboost.csv go? Each run is ranked by a forest that has seen the task's other runs."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from metabelief.evaluation.standard_errors import mean_se


def regrets(task):
    accuracy = task.predictive_accuracy.to_numpy()
    settings = pd.get_dummies(task.drop(columns=["task_id", "predictive_accuracy"]))
    regret = (accuracy.max() - accuracy) / (np.ptp(accuracy) or 1)
    forest = RandomForestRegressor(50, oob_score=True, random_state=0).fit(settings, regret)
    return np.minimum.accumulate(regret[np.argsort(forest.oob_prediction_)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds adaboost.csv")
    tasks = pd.read_csv(parser.parse_args().data / "adaboost.csv").groupby("task_id")
    curves = np.stack([regrets(task) for _, task in tasks])
    for trials in (5, 10):
        print("after {} trials: {:.4f} ± {:.4f}".format(trials, *mean_se(curves[:, trials - 1])))
