"""`mlp-auto` on ten targets that it was not developed on, and on noisy data beside `mlp`.

Usage: network_accuracy.py unseen [PYTHON], the interpreter of an environment with pykan; or
network_accuracy.py noisy DIRECTORY, which holds numeric CSV files with their targets last. Each
takes about five minutes.
"""

import sys
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import pandas as pd
from timing import print_table, run_peer_fits

from approxbench import Task, run
from approxbench.core.arrays import compute_rms
from approxbench.suite.spec.builtin import load_task_collections

# These were written down after the method was fixed.
UNSEEN_TARGETS = {
    "j0(12*x)": (0, 2),
    "exp(-2*x)*cos(9*x) + x/3": (0, 3),
    "erf(4*x)*log(2 + x)": (-1.5, 2),
    "gamma(x)": (0.4, 4),
    "sqrt(1 + a**2 + 3*b**2)": (-2, 2),
    "sin(2*a + b)/(2 + cos(a*b))": (-1.5, 1.5),
    "exp(-a**2 - a*b - 2*b**2)": (-1.5, 1.5),
    "tanh(3*a - b**2) + b/4": (-1, 1),
    "log(1 + a + b*c)": (0, 2),
    "a*exp(-b*c) + cos(a + c)": (0, 1.5),
}


def measure_unseen_targets(python: str | None = None) -> None:
    """Print the NRMSE and CPU time of `mlp`, `mlp-auto` and pykan, on 1,000 samples."""
    tasks = {text: Task(target=text, train=bounds) for text, bounds in UNSEEN_TARGETS.items()}
    comparison = run(tasks, ["mlp", "mlp-auto"], backends="torch", seeds=1, progress=False)
    rows = {text: [text] for text in tasks}
    for case in comparison:
        rows[case.task] += [case.interpolation_nrmse, case.fit_seconds]
    for text, task in tasks.items() if python else ():
        samples = task.source.draw_samples(0)
        ((values, seconds),) = run_peer_fits(
            python, "pykan", [(*samples.train, samples.inside.x, 0)]
        )
        rows[text] += [compute_rms(values - samples.inside.y) / samples.target_std, seconds]
    columns = list(zip(*rows.values(), strict=True))[1:]
    summary = [(median if i % 2 else geometric_mean)(column) for i, column in enumerate(columns)]
    header = [title for name in ("mlp", "mlp-auto", "pykan") for title in (name, "s")]
    print_table(["target", *header], [*rows.values(), ["geometric mean, median", *summary]])


def measure_noisy_data(directory: str) -> None:
    """Print the RMSE of `mlp-auto` over that of `mlp`, on noisy formulas and on tables."""
    catalogue = list(load_task_collections()[0].items())
    tasks = {
        name: Task(**config | {"noise": 0, "relative_noise": (0.03, 0.3)[index % 2]})
        for index, (name, config) in enumerate(catalogue)
    }
    for path in sorted(Path(directory).glob("*.csv")):
        table = pd.read_csv(path)
        tasks[path.stem] = Task(data=table, inputs=list(table)[:-1], target=list(table)[-1])
    comparison = run(tasks, ["mlp", "mlp-auto"], backends="torch", seeds=1, progress=False)
    errors = np.reshape([case.interpolation_rmse for case in comparison], (-1, 2))
    ratios = dict(zip(tasks, errors[:, 1] / errors[:, 0], strict=True))
    rows = []
    for label, names in (
        ("formulas", list(tasks)[: len(catalogue)]),
        ("tables", list(tasks)[len(catalogue) :]),
    ):
        worst = sorted(names, key=ratios.get, reverse=True)[:3]
        description = ", ".join(f"{name} {ratios[name]:.2f}" for name in worst)
        rows.append([label, len(names), geometric_mean(map(ratios.get, names)), description])
    print_table(["", "tasks", "geometric mean", "worst"], rows)


if __name__ == "__main__":
    {"unseen": measure_unseen_targets, "noisy": measure_noisy_data}[sys.argv[1]](*sys.argv[2:])
