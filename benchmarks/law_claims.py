"""How often `found_law` is claimed on 20 to 50 noisy rows, and is then wrong. Takes five minutes.

A formula is wrong if, up to one width past an upper bound, its RMSE exceeds a tenth of the target's
variation there or in range. The test of rivals was developed on half of laws.toml.
"""

from itertools import product
from multiprocessing import Pool

import numpy as np
from symbolic import load_extra_tasks, load_feynman_tasks
from timing import print_table

from approxbench import Task, fit
from approxbench.core.arrays import compute_absolute_errors, compute_rms

SETTINGS = ((20, 0.01), (30, 0.05), (50, 0.02))  # rows, and noise relative to the target's spread


def measure_claim(task: Task, sample_count: int, noise: float) -> tuple[bool, bool, bool]:
    """Return whether the formula is adequate, whether it is claimed as a law, and whether wrong."""
    task = task.replace(samples=sample_count, relative_noise=noise)
    fitted = fit(task, "symbolic", seed=sample_count)
    low, high = task.source.train.low, task.source.train.high
    unit_points = np.random.default_rng(0).random((300, len(low)))
    unit_points[np.arange(300), np.arange(300) % len(low)] += 1
    x = low + (high - low) * unit_points
    with np.errstate(all="ignore"):
        y = task.source.formula(x)
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    y_train = task.source.draw_samples(sample_count).train.y
    scale = max(y_train.std(), compute_rms(y - y_train.mean()))
    result = fitted.native.search_result_
    is_wrong = compute_rms(compute_absolute_errors(fitted.predict(x), y)) > 0.1 * scale
    return result.is_adequate, result.is_law, is_wrong


if __name__ == "__main__":
    extra = list(load_extra_tasks().values())
    feynman = [task for task in load_feynman_tasks().values() if len(task.variables) <= 3]
    rows = []
    for title, tasks in (
        ("laws.toml, developed on", extra[::2]),
        ("laws.toml, set aside", extra[1::2]),
        ("Feynman, up to three inputs, set aside", feynman),
    ):
        with Pool() as pool:
            trials = [(task, *setting) for task, setting in product(tasks, SETTINGS)]
            is_adequate, is_law, is_wrong = np.transpose(pool.starmap(measure_claim, trials, 1))
        counts = [is_adequate, is_adequate & is_wrong, is_law, is_law & is_wrong]
        rows.append([title, len(trials), *np.sum(counts, axis=1)])
    print_table(["", "fits", "residuals are noise", "wrong", "found_law", "wrong"], rows)
