"""A custom training function: least squares on random Fourier features. Run it with python."""

import numpy as np

from approxbench import Custom, run


def random_features(x, y, seed, count):
    weights = np.random.default_rng(seed).normal(0, 8, (x.shape[1], count))

    def compute_features(z):
        return np.hstack([np.sin(z @ weights), np.cos(z @ weights)])

    coefficients = np.linalg.lstsq(compute_features(x), y, rcond=1e-8)[0]
    return lambda z: compute_features(z) @ coefficients


print(run("runge", [Custom(train=random_features, params={"count": 30}), "spline"]))
