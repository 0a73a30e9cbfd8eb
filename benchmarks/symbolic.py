"""`symbolic` on the Feynman equations and 40 other formulas, against Operon. Takes 20 minutes.

Usage: symbolic.py [PYTHON], the interpreter of an environment with pyoperon. For each formula,
Operon's time limit is the time that `symbolic` took, rounded up to a second.
"""

import sys
import tomllib
from math import ceil
from statistics import median
from time import process_time

from timing import BENCHMARK_DIRECTORY, print_table, run_peer_fits

from approxbench import Task, fit
from approxbench.core.arrays import compute_absolute_errors, compute_rms
from approxbench.suite.spec.builtin import load_definitions


def load_extra_tasks() -> dict[str, Task]:
    """Return the tasks in laws.toml, which extrapolate half a width past each upper bound."""
    definitions = tomllib.loads((BENCHMARK_DIRECTORY / "laws.toml").read_text(encoding="utf-8"))
    return {
        name: Task(
            target=formula,
            train=ranges,
            extrapolate={
                key: (low, high + (high - low) / 2) for key, (low, high) in ranges.items()
            },
        )
        for name, (formula, ranges) in definitions.items()
    }


def load_feynman_tasks() -> dict[str, Task]:
    """Return the built-in Feynman tasks."""
    return {
        name: Task(**config)
        for name, config in load_definitions("task").items()
        if name.startswith("feynman")
    }


def measure_recovery(
    title: str, tasks: dict[str, Task], noise: float, python: str | None
) -> list[object]:
    """Return a table row: how many `tasks` are recovered at this relative `noise`, and how fast."""
    tolerance = 0.02 if noise else 1e-4
    failed_names, seconds, problems, targets = [], [], [], []
    for name, task in tasks.items():
        task = task.replace(
            noise=noise * compute_rms(task.source.draw_samples(0).train.y), horizon=False
        )
        samples = task.source.draw_samples(0)
        start = process_time()
        fitted = fit(task, "symbolic")
        seconds.append(process_time() - start)
        x, y = samples.outside
        if compute_rms(compute_absolute_errors(fitted.predict(x), y)) >= tolerance * compute_rms(y):
            failed_names.append(name)
        problems.append((*samples.train, x, ceil(seconds[-1])))
        targets.append(y)
    print(f"{title}, missed: {' '.join(failed_names)}", flush=True)
    peer_count = None
    if python:
        peer_fits = run_peer_fits(python, "operon", problems)
        peer_count = sum(
            compute_rms(compute_absolute_errors(predictions, y)) < tolerance * compute_rms(y)
            for (predictions, _), y in zip(peer_fits, targets, strict=True)
        )
    recovered_count = len(tasks) - len(failed_names)
    return [title, len(tasks), recovered_count, median(seconds), max(seconds), peer_count]


if __name__ == "__main__":
    peer_python = sys.argv[1] if sys.argv[1:] else None
    feynman = load_feynman_tasks()
    fit("line", "symbolic")  # imports are not part of a fit
    rows = [
        measure_recovery("other formulas", load_extra_tasks(), 0, peer_python),
        measure_recovery("Feynman", feynman, 0, peer_python),
        measure_recovery("Feynman, 1% noise", feynman, 0.01, None),
    ]
    print_table(["", "formulas", "found", "median CPU s", "max CPU s", "Operon finds"], rows)
