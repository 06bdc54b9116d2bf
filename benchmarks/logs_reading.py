"""Do the time and memory that a log takes to read grow in proportion to its size?

The baseline is pandas' read_csv and a groupby, which checks nothing. Each reading has a process of its own.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from metabelief.logs.log import read_log


def write(path, rows):
    rng = np.random.default_rng(0)
    tasks, arms = (
        pa.array([f"{stem} {index}" for index in range(size)])
        for stem, size in (("test", rows // 1000), ("arm", 8))
    )
    columns = {"task": tasks.take(np.arange(rows) // 1000), "arm": arms.take(rng.integers(8, size=rows))}
    pyarrow.csv.write_csv(pa.table(columns | {"reward": rng.normal(size=rows).round(5)}), path)


def measure(path, ours):
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    if ours:
        read_log(path, task="task", arm="arm", reward="reward")
    else:
        pd.read_csv(path).groupby(["task", "arm"]).reward.agg(["size", "mean", "var"])
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 10_000_000])
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        for rows in parser.parse_args().rows:
            path = Path(folder) / "log.csv"
            pool.submit(write, path, rows).result()
            ours, peer = (pool.submit(measure, path, side).result() for side in (True, False))
            print(
                f"{rows:,} rows, {path.stat().st_size / 2**20:.0f} MB:",
                "{:.2f} CPU s, {:.0f} MB; pandas {:.2f} CPU s, {:.0f} MB".format(*ours, *peer),
            )


if __name__ == "__main__":
    main()
