"""Prediction time for one row, as an optimizer needs, and for many rows. Takes two minutes.

The last column is a peer at its defaults, on one thread, for the same rows.
"""

from collections.abc import Callable
from functools import partial
from timeit import Timer

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from threadpoolctl import threadpool_limits
from timing import print_table

from approxbench import Task, fit

TASK = Task(target="a*exp(-b/c) + log(1 + a*c)", train=(1, 3), noise=0.01, samples=300)
PEERS = {
    "poly": make_pipeline(PolynomialFeatures(4), LinearRegression()),
    "gp": GaussianProcessRegressor(alpha=1e-4),
    "forest": RandomForestRegressor(),
    "mlp": MLPRegressor(hidden_layer_sizes=(32, 32), activation="tanh", tol=1),
}


def measure_milliseconds(call: Callable[[object], object], x: object) -> float:
    """Return the mean milliseconds of `call(x)`, after one warm-up call."""
    call(x)
    call_count, seconds = Timer(partial(call, x)).autorange()
    return 1000 * seconds / call_count


if __name__ == "__main__":
    rng, train = np.random.default_rng(0), TASK.source.draw_samples(0).train
    with threadpool_limits(1):
        fits = {name: fit(TASK, name) for name in (*PEERS, "spline", "rational", "symbolic")}
        for row_count in (1, 100_000):
            x = rng.uniform(1, 3.2, (row_count, 3))
            frame = pd.DataFrame(x, columns=TASK.variables)
            rows = []
            for name, fitted in fits.items():
                methods = (fitted.predict, fitted.predict_interval, fitted.trusted)
                approxbench_times = [
                    measure_milliseconds(fitted.predict, frame),
                    *(measure_milliseconds(method, x) for method in methods),
                ]
                sklearn_times = (
                    [measure_milliseconds(PEERS[name].fit(*train).predict, x)]
                    if name in PEERS
                    else []
                )
                rows.append([name, *approxbench_times, *sklearn_times])
            columns = ["predict, DataFrame", "predict", "predict_interval", "trusted"]
            print_table([f"ms for {row_count:,} rows", *columns, "scikit-learn"], rows)
