"""`gp` and `auto` compared with SMT's Kriging and AutoEmulate, on the engineering functions.

Usage: surrogates.py smt|autoemulate PYTHON, the interpreter of an environment with the peer.
Either takes a quarter of an hour, nearly all of it in the peer's fits.
"""

import sys
from statistics import geometric_mean
from time import process_time

import numpy as np
from timing import print_table, run_peer_fits

from approxbench import Task, fit
from approxbench.suite.spec.builtin import load_definitions


def make_tasks(peer: str) -> dict[str, Task]:
    """Return the tasks for `peer`. They omit `extrapolate`, which the peers cannot use."""
    tasks = {}
    for name, config in load_definitions("task").items():
        if "engineering" not in config.get("tags", ()):
            continue
        task = Task(**config)
        if len(task.variables) <= 10:
            sample_count = max(40, 20 * len(task.variables))
            tasks[name] = task.replace(samples=sample_count, sampling="sobol", extrapolate=None)
    autoemulate_names = ("borehole", "piston", "wing-weight")
    return tasks if peer == "smt" else {name: tasks[name] for name in autoemulate_names}


def measure_fit(task: Task, model: str, seed: int) -> tuple[np.ndarray, float]:
    """Return the in-range test predictions of `model`, and the CPU seconds of its fit."""
    start = process_time()
    fitted = fit(task, model, seed=seed)
    seconds = process_time() - start
    return fitted.predict(task.source.draw_samples(seed).inside.x), seconds


def main(peer: str, python: str) -> None:
    """Print each task's error and CPU time for `peer`, `gp` and `auto`."""
    rows = []
    seeds = range(3 if peer == "smt" else 1)
    fit("line", "auto")  # imports are not part of a fit
    for name, task in make_tasks(peer).items():
        samples = [task.source.draw_samples(seed) for seed in seeds]
        problems = [(*samples[seed].train, samples[seed].inside.x, seed) for seed in seeds]
        peer_fits = run_peer_fits(python, peer, problems)
        builtin_fits = [
            [measure_fit(task, model, seed) for seed in seeds] for model in ("gp", "auto")
        ]
        targets = [samples[seed].inside.y for seed in seeds]
        rows.append([name])
        for fits in (peer_fits, *builtin_fits):
            errors = [
                max(np.sqrt(np.mean((predictions - y) ** 2)) / y.std(), 1e-16)
                for (predictions, _), y in zip(fits, targets, strict=True)
            ]
            rows[-1] += [geometric_mean(errors), np.mean([seconds for _, seconds in fits])]
    columns = list(zip(*rows, strict=True))[1:]
    summary = [
        (sum if index % 2 else geometric_mean)(column) for index, column in enumerate(columns)
    ]
    header = [title for model in (peer, "gp", "auto") for title in (f"{model} NRMSE", "CPU s")]
    print_table(["function", *header], [*rows, ["geometric mean, and total", *summary]])


if __name__ == "__main__":
    main(*sys.argv[1:])
