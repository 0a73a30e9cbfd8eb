"""A sigmoid network on the quartic, trained with each framework's standard loop.

Usage: reference_loops.py BACKEND SAMPLES EPOCHS FITS WIDTH... Prints each fit's seconds as JSON.
"""

import json
import sys
import warnings
from itertools import pairwise
from time import perf_counter

import numpy as np

LEARNING_RATE, BATCH_SIZE = 0.01, 100


def train_sklearn(x: np.ndarray, y: np.ndarray, widths: list[int], epochs: int) -> None:
    """Train with `MLPRegressor.fit`."""
    from sklearn.neural_network import MLPRegressor

    no_early_stopping = {"max_iter": epochs, "n_iter_no_change": epochs, "tol": 0}
    params = {
        "activation": "logistic",
        "alpha": 0,
        "batch_size": BATCH_SIZE,
        "learning_rate_init": LEARNING_RATE,
    }
    MLPRegressor(hidden_layer_sizes=widths, **params, **no_early_stopping).fit(x, y[:, 0])


def train_torch(x: np.ndarray, y: np.ndarray, widths: list[int], epochs: int) -> None:
    """Train with a plain `torch.optim` loop."""
    import torch

    torch.set_num_threads(1)
    inputs, targets = (torch.as_tensor(values, dtype=torch.float32) for values in (x, y))
    network = torch.nn.Sequential()
    for fan_in, fan_out in pairwise([1, *widths]):
        network.extend([torch.nn.Linear(fan_in, fan_out), torch.nn.Sigmoid()])
    network.append(torch.nn.Linear(widths[-1], 1))
    optimizer = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
    for _ in range(epochs):
        for batch in torch.randperm(len(inputs)).split(BATCH_SIZE):
            loss = torch.nn.functional.mse_loss(network(inputs[batch]), targets[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def train_keras(x: np.ndarray, y: np.ndarray, widths: list[int], epochs: int) -> None:
    """Train with `keras.Model.fit`."""
    import keras

    hidden = [keras.layers.Dense(width, activation="sigmoid") for width in widths]
    network = keras.Sequential([keras.Input((1,)), *hidden, keras.layers.Dense(1)])
    network.compile(optimizer=keras.optimizers.Adam(LEARNING_RATE), loss="mse")
    network.fit(x, y, batch_size=BATCH_SIZE, epochs=epochs, verbose=0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    train = {"sklearn": train_sklearn, "torch": train_torch, "keras": train_keras}[sys.argv[1]]
    sample_count, epochs, fit_count, *widths = map(int, sys.argv[2:])
    x = np.linspace(-1.5, 1.5, sample_count).reshape(-1, 1)
    y = 5 * x**4 + 4 * x**3 - 6 * x**2 - 4 * x + 1
    train(x[:BATCH_SIZE], y[:BATCH_SIZE], widths, 1)  # imports are not part of a fit
    seconds = []
    for _ in range(fit_count):
        start = perf_counter()
        train(x, y, widths, epochs)
        seconds.append(perf_counter() - start)
    print(json.dumps(seconds))
