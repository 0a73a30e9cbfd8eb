"""`auto` on the catalogue, and `Tuned` compared with `RandomizedSearchCV`. Takes ten minutes.

Usage: model_selection.py [SEEDS]
"""

import sys
from collections import Counter
from statistics import median
from time import process_time

import numpy as np
from scipy.stats import loguniform
from sklearn.model_selection import RandomizedSearchCV
from sklearn.svm import SVR
from timing import print_table

from approxbench import Task, Tuned, fit, run
from approxbench.suite.spec.builtin import load_task_collections

KINDS = ["poly", "symbolic", "rational", "spline", "log-spline", "gp", "boosting"]


def measure_auto_selection(seed_count: int) -> None:
    """Print how many tasks `auto` solves, compared with the kinds that it selects from."""
    rows = []
    for label, noise in (("unmodified", {}), ("2% noise", {"noise": 0, "relative_noise": 0.02})):
        catalogue = load_task_collections()[0].items()
        tasks = {name: Task(**config | noise, horizon=False) for name, config in catalogue}
        comparison = run(tasks, ["auto", *KINDS], seeds=seed_count, progress=False)
        for seed in range(seed_count):
            runs = {
                (case.task, case.model): case.runs[seed]
                for case in comparison
                if case.status == "ok"
            }
            errors = {key: seed_result["extrapolation_nrmse"] for key, seed_result in runs.items()}
            solved_counts = Counter(model for (_, model), error in errors.items() if error < 0.1)
            best_errors = {
                task: min(errors.get((task, kind), np.inf) for kind in KINDS) for task in tasks
            }
            diverged_tasks = [
                task for task in tasks if errors[task, "auto"] > max(1, 10 * best_errors[task])
            ]
            seconds = [runs[task, "auto"]["fit_seconds"] for task in tasks]
            auto_count = solved_counts.pop("auto")
            best_kind, best_count = solved_counts.most_common()[0]
            rows.append([
                label, seed, auto_count, f"{best_kind} {best_count}",
                sum(error < 0.1 for error in best_errors.values()),
                ", ".join(diverged_tasks) or "none", median(seconds), max(seconds),
            ])  # fmt: skip
    header = ["tasks", "seed", "auto solves", "best kind", "oracle", "blow-ups"]
    print_table([*header, "median s", "max s"], rows)


def measure_tuning() -> None:
    """Print the CPU time and error of tuning an SVR with each search."""
    space = {
        "C": loguniform(0.1, 300),
        "gamma": loguniform(0.03, 10),
        "epsilon": [0.003, 0.03, 0.1],
    }
    rows = []
    for name, sample_count in (("vlad-1", 100), ("kan-2d", 600), ("eql-f3", 2000)):
        task = Task(
            **load_task_collections()[0][name] | {"samples": sample_count, "extrapolate": None}
        )
        rows.append([name, sample_count])
        for model in (RandomizedSearchCV(SVR(), space, n_iter=20), Tuned(SVR(), space)):
            start = process_time()
            fitted = fit(task, model)
            x, y = task.source.draw_samples(0).inside
            rows[-1] += [process_time() - start, np.std(fitted.predict(x) - y) / y.std()]
    print_table(["task", "samples", "RandomizedSearchCV, s", "NRMSE", "Tuned, s", "NRMSE"], rows)


if __name__ == "__main__":
    measure_tuning()
    measure_auto_selection(int(sys.argv[1]) if sys.argv[1:] else 1)
