"""Time, peak memory and error of each built-in non-network model, on ten 50-level categories.

Usage: category_cost.py [ROWS ...]
"""

import resource
import sys
from time import perf_counter

import numpy as np
import pandas as pd
from timing import print_table, time_python

from approxbench import SpecError, Task, fit

MODELS = ("poly", "rational", "spline", "gp", "svr", "knn", "forest", "boosting", "auto")


def measure_fit(model: str, row_count: int) -> list[float]:
    """Return the seconds, peak MiB and NRMSE of one fit. The noise alone gives 0.03."""
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 50, (row_count + 1000, 10)), rng.random(row_count + 1000)
    y = np.take_along_axis(rng.normal(size=(50, 10)), codes, 0).sum(axis=1) + np.sin(6 * x)
    table = pd.DataFrame(np.char.add("k", codes.astype(str))).add_prefix("c")
    table = table.assign(x=x, y=y + rng.normal(0, 0.1, len(y)))
    task = Task(data=table[:row_count], inputs=list(table)[:-1], target="y", holdout=0)
    start = perf_counter()
    fitted = fit(task, model)
    seconds = perf_counter() - start
    errors = fitted.predict(table[row_count:]) - table.y[row_count:]
    mebibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [seconds, mebibytes, float(np.sqrt(np.mean(errors**2)) / y.std())]


if __name__ == "__main__" and sys.argv[1:2] == ["--child"]:
    try:
        print(*measure_fit(sys.argv[2], int(sys.argv[3])))
    except SpecError:
        print("nan nan nan")
elif __name__ == "__main__":
    for row_count in sys.argv[1:] or ["2000", "20000"]:
        outputs = [
            time_python(__file__, "--child", model, row_count)[1].split()[:3] for model in MODELS
        ]
        table = [[model, *map(float, cells)] for model, cells in zip(MODELS, outputs, strict=True)]
        print_table([f"{row_count} rows", "seconds", "peak MiB", "NRMSE"], table)
