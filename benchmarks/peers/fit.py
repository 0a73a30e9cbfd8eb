"""Fit a peer library's model. This script runs in that library's environment.

Usage: fit.py PEER FILE. The file holds a list of (x, y, points to predict, seed), and is replaced
by a list of (predictions, CPU seconds of the fit).
"""

import pickle
import sys
from pathlib import Path
from time import process_time

import numpy as np


def make_smt_trainer():
    """Return a training function for SMT's Kriging."""
    from smt.surrogate_models import KRG

    def train(x, y, seed):
        model = KRG(print_global=False)
        model.set_training_values(x, y)
        model.train()
        return model.predict_values

    return train


def make_autoemulate_trainer():
    """Return a training function for AutoEmulate's best model."""
    import torch
    from autoemulate import AutoEmulate

    def train(x, y, seed):
        inputs, target = (torch.tensor(values, dtype=torch.float32) for values in (x, y[:, None]))
        best_model = AutoEmulate(inputs, target, random_seed=seed).best_result().model
        return lambda z: (
            best_model.predict_mean(torch.tensor(z, dtype=torch.float32)).detach().numpy()
        )

    return train


def make_operon_trainer():
    """Return a training function for Operon, which takes a time limit instead of a seed."""
    from pyoperon.sklearn import SymbolicRegressor

    def train(x, y, seconds):
        symbols = "add,sub,mul,div,square,sqrt,exp,log,sin,cos,tanh,constant,variable"
        model = SymbolicRegressor(
            allowed_symbols=symbols, optimizer_iterations=10, max_time=seconds, n_threads=1,
            max_evaluations=10**9, generations=10**6, epsilon=1e-12, random_state=0,
        )  # fmt: skip
        return model.fit(np.asfortranarray(x), y).predict

    return train


def make_pykan_trainer():
    """Return a training function for pykan: L-BFGS on grids of 5, 10 and 20, as its docs show."""
    import torch
    from kan import KAN

    torch.set_default_dtype(torch.float64)

    def train(x, y, seed):
        center, half_width = (x.max(axis=0) + x.min(axis=0)) / 2, np.ptp(x, axis=0) / 2
        inputs = torch.tensor((x - center) / half_width)
        labels = torch.tensor((y[:, None] - y.mean()) / y.std())
        data = {"train_input": inputs, "train_label": labels}
        data |= {"test_input": inputs[:10], "test_label": labels[:10]}
        width = [x.shape[1], 2 * x.shape[1] + 1, 1]
        model = KAN(width=width, grid=5, k=3, seed=int(seed), auto_save=False)
        for grid in (5, 10, 20):
            model = model if grid == 5 else model.refine(grid)
            model.fit(data, opt="LBFGS", steps=30)
        return lambda z: (
            model(torch.tensor((z - center) / half_width)).detach().numpy() * y.std() + y.mean()
        )

    return train


def make_mapie_trainer():
    """Return a calibration function for MAPIE's split conformal intervals.

    The only input is a model's prediction, so the upper bound at 0 is the interval's half-width.
    """
    from mapie.regression import SplitConformalRegressor
    from sklearn.linear_model import LinearRegression

    def train(x, y, seed):
        identity = LinearRegression(fit_intercept=False).fit([[1.0]], [1.0])
        model = SplitConformalRegressor(identity, confidence_level=0.9).conformalize(x, y)
        return lambda z: model.predict_interval(z)[1][:, 1]

    return train


if __name__ == "__main__":
    train = globals()[f"make_{sys.argv[1]}_trainer"]()
    path = Path(sys.argv[2])
    results = []
    for x, y, points, seed in pickle.loads(path.read_bytes()):
        start = process_time()
        predict = train(np.array(x), np.array(y), seed)
        seconds = process_time() - start
        results.append((np.ravel(predict(np.array(points))).tolist(), seconds))
    path.write_bytes(pickle.dumps(results))
