"""Run time with and without `parallel`, for a simulator that takes 0.1 s of CPU per call."""

import math
import time

import numpy as np
from timing import print_table

from approxbench import Custom, Task, run

CALL_COUNT = 200


def run_simulator(a, b):
    """Use 0.1 s of CPU, and return sin(a) * b."""
    deadline = time.process_time() + 0.1
    while time.process_time() < deadline:
        pass
    return math.sin(a) * b


def train_mean_predictor(x, y, seed):
    """Return a predictor of the mean of `y`, whose training time is negligible."""
    return lambda points: np.full(len(points), y.mean())


def time_run(model, parallel, call_count=CALL_COUNT):
    """Return the wall-clock seconds of a run with a budget of `call_count` calls."""
    task = Task(
        target=run_simulator, train={"a": (0, 1), "b": (0, 1)}, budget=call_count, parallel=parallel
    )
    start = time.perf_counter()
    run(task, model, workers=2, progress=False)
    return time.perf_counter() - start


if __name__ == "__main__":
    time_run("poly", parallel=False, call_count=10)  # warm-up, to exclude import time
    rows = []
    for name, model in {"next to none": Custom(train=train_mean_predictor), "poly": "poly"}.items():
        serial, parallel = (time_run(model, parallel) for parallel in (False, True))
        rows.append([name, serial, parallel, serial / parallel])
    print_table(["fits", "in one process, s", "in two workers, s", "ratio"], rows)
