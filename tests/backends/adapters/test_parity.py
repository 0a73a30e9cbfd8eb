"""Each backend against a NumPy reference that shares only the initial weights and batch order."""

from itertools import cycle

import numpy as np
import pytest
from scipy.stats import norm

from approxbench import Mlp, Polynomial
from approxbench.backends.fitting import fit_model
from approxbench.backends.interfaces import FitRequest
from approxbench.backends.neural.batches import BatchSchedule
from approxbench.backends.registry import get_unavailable_reason

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 3, (64, 2))
Y = 3 * np.sin(X[:, 0]) + X[:, 1] ** 2
X_TEST = RNG.uniform(-4, 5, (50, 2))


def apply_activation(name, z, omega):
    """Return the activation's value at `z`, and its backward function."""
    if name == "product":
        a, b = np.hsplit(z, 2)
        return a * b, lambda gradient: np.hstack([gradient * b, gradient * a])
    sigmoid = 1 / (1 + np.exp(-z))
    value, derivative = {
        "identity": (z, 1),
        "relu": (z * (z > 0), z > 0),
        "tanh": (np.tanh(z), 1 / np.cosh(z) ** 2),
        "sigmoid": (sigmoid, sigmoid * (1 - sigmoid)),
        "gelu": (z * norm.cdf(z), norm.cdf(z) + z * norm.pdf(z)),
        "silu": (z * sigmoid, sigmoid * (1 + z * (1 - sigmoid))),
        "leaky_relu": (np.maximum(z, 0.01 * z), np.where(z > 0, 1, 0.01)),
        "sine": (np.sin(omega * z), omega * np.cos(omega * z)),
        "snake": (z + np.sin(omega * z) ** 2 / omega, 1 + np.sin(2 * omega * z)),
    }[name]
    return value, lambda gradient: gradient * derivative


def compute_reference_predictions(model, seed, targets=Y):
    y = targets.reshape(len(X), -1)
    x_mean, x_std, y_mean, y_std = (X.mean(0), X.std(0), y.mean(0), y.std(0))
    if not model.standardize:
        x_mean, x_std, y_mean, y_std = 0, 1, 0, 1
    weights = model._architecture.initialize_weights(2, y.shape[1], seed)

    def forward(hidden):
        tape = []
        for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            activations, backward = apply_activation(
                model.activation, hidden @ w + b, model._architecture.omega
            )
            tape.append((hidden, w, backward))
            hidden = activations
        return hidden @ weights[-2] + weights[-1], [
            *tape,
            (hidden, weights[-2], lambda gradient: gradient),
        ]

    batch_indices = [
        rows[:size].astype(int)
        for chunk in BatchSchedule(model, X, np.arange(len(X), dtype=float), seed)
        for rows, size in zip(chunk.y, chunk.batch_sizes, strict=True)
    ]
    first_moments, second_moments = [0] * len(weights), [0] * len(weights)
    for t, rows in enumerate(batch_indices):
        output, tape = forward((X[rows] - x_mean) / x_std)
        error = output - (y[rows] - y_mean) / y_std
        gradient = (2 * error if model.loss == "mse" else error.clip(-1, 1)) / error.size
        gradients = []
        for hidden, w, backward in reversed(tape):
            gradient = backward(gradient)
            gradients[:0] = [hidden.T @ gradient, gradient.sum(0)]
            gradient = gradient @ w.T
        rate = model.learning_rate / (1 + model.decay * t)
        if model.schedule == "cosine":
            rate *= np.cos(np.pi * t / len(batch_indices) / 2) ** 2
        for i, update in enumerate(gradients):
            if model.optimizer == "adam":
                first_moments[i] = 0.9 * first_moments[i] + 0.1 * update
                second_moments[i] = 0.999 * second_moments[i] + 0.001 * update**2
                correction = np.sqrt(1 - 0.999 ** (t + 1)) / (1 - 0.9 ** (t + 1))
                update = correction * first_moments[i] / (np.sqrt(second_moments[i]) + 1e-7)
            weights[i] = weights[i] * (1 - rate * model.weight_decay) - rate * update
    return (forward((X_TEST - x_mean) / x_std)[0] * y_std + y_mean).reshape(-1, *targets.shape[1:])


def fit_on_backend(backend, model, seed, targets=Y, **request_fields):
    with fit_model(model, FitRequest(backend, X, targets, seed, **request_fields)) as result:
        return result.model


def predict_on_backend(model, backend, seed, targets=Y):
    return fit_on_backend(backend, model, seed, targets).predict(X_TEST)


ALL_BACKENDS, AUTODIFF_BACKENDS = ("sklearn", "torch", "keras"), ("torch", "keras")
ACTIVATIONS = ("identity", "relu", "tanh", "sigmoid")
VARIANTS = [
    *(
        ({"activation": activation, "optimizer": optimizer, "batch_size": size}, ALL_BACKENDS)
        # 24 makes batches of 22, 21 and 21. Each pair of values occurs at least once.
        for activation, sizes in zip(ACTIVATIONS, cycle([(16, 24), (24, 16)]))
        for optimizer, size in zip(("adam", "sgd"), sizes, strict=True)
    ),
    ({"hidden": []}, ALL_BACKENDS),
    ({"batch_size": 1000}, ALL_BACKENDS),
    ({"batch_size": 5, "standardize": False}, ALL_BACKENDS),
    ({"optimizer": "sgd", "decay": 0.05}, ALL_BACKENDS),
    ({"optimizer": "sgd", "schedule": "cosine"}, ALL_BACKENDS),
    ({"decay": 0.05, "schedule": "cosine"}, AUTODIFF_BACKENDS),
    ({"loss": "smooth_l1", "standardize": False}, AUTODIFF_BACKENDS),
    ({"loss": "smooth_l1", "optimizer": "sgd", "standardize": False}, AUTODIFF_BACKENDS),
    ({"weight_decay": 0.1}, AUTODIFF_BACKENDS),
    ({"weight_decay": 0.1, "optimizer": "sgd"}, AUTODIFF_BACKENDS),
    ({"activation": "sine", "learning_rate": 1e-4}, AUTODIFF_BACKENDS),
    ({"activation": "snake", "frequency": 1.7}, AUTODIFF_BACKENDS),
    *(
        ({"activation": name}, AUTODIFF_BACKENDS)
        for name in ("product", "gelu", "silu", "leaky_relu")
    ),
]


@pytest.mark.parametrize(
    ("params", "backends"), VARIANTS, ids=[str(params) for params, _ in VARIANTS]
)
def test_backends_agree_with_each_other_and_with_the_reference(params, backends):
    model = Mlp(**{"hidden": [5, 4], "epochs": 30, "batch_size": 24} | params)
    assert backends == tuple(
        name for name in ALL_BACKENDS if not model.get_skip_reason(name, *X.shape)
    )
    if all(map(get_unavailable_reason, backends)):
        pytest.skip("needs torch or keras")
    for seed in (0, 1):  # the second reuses Keras's compiled loop
        predictions = [compute_reference_predictions(model, seed)]
        predictions += [
            predict_on_backend(model, backend, seed)
            for backend in backends
            if not get_unavailable_reason(backend)
        ]
        assert np.ptp(predictions, axis=0).max() < 1e-9


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_float32_matches_the_reference_at_lower_precision(backend):
    model = Mlp(hidden=[5], epochs=10, batch_size=24, dtype="float32")
    difference = np.abs(
        predict_on_backend(model, backend, 0) - compute_reference_predictions(model, 0)
    ).max()
    assert 1e-10 < difference < 1e-3


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_snapshots_match_shorter_fits_and_do_not_change_the_final_model(backend):
    model = Mlp(hidden=[5, 4], steps=100, batch_size=24)
    fitted = fit_on_backend(backend, model, 0, record_snapshots=True)
    step, predictions = [
        (step, predict(X_TEST)) for step, predict in fitted.predictor.iter_snapshots()
    ][2]
    assert 0 < step < 100
    np.testing.assert_allclose(
        predictions.ravel(), compute_reference_predictions(model.replace(steps=step), 0), atol=1e-9
    )
    assert np.array_equal(fitted.predict(X_TEST), predict_on_backend(model, backend, 0))


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_multi_output_fits_match_the_reference_with_per_output_scaling(optimizer):
    model = Mlp(hidden=[5], epochs=20, batch_size=24, optimizer=optimizer)
    targets = np.column_stack([Y, 50 * X[:, 0], X[:, 1]])
    predictions = [predict_on_backend(model, backend, 0, targets) for backend in ALL_BACKENDS]
    assert (
        np.ptp([*predictions, compute_reference_predictions(model, 0, targets)], axis=0).max()
        < 1e-9
    )


def test_a_single_output_model_is_fitted_once_per_output():
    np.testing.assert_allclose(predict_on_backend(Polynomial(), "sklearn", 0, X**2), X_TEST**2)


def test_each_epoch_is_a_distinct_permutation_of_the_rows():
    rows = np.arange(1030.0)
    batches = BatchSchedule(Mlp(epochs=200, batch_size=100), rows[:, None], rows, seed=0)
    chunks = list(batches)
    batch_rows = [
        y[:size] for chunk in chunks for y, size in zip(chunk.y, chunk.batch_sizes, strict=True)
    ]
    epochs = np.concatenate(batch_rows).reshape(200, 1030)
    assert (np.sort(epochs) == rows).all()
    assert len(np.unique(epochs, axis=0)) == 200
    assert max(map(len, chunks)) <= batches.steps_per_chunk < batches.step_count


def test_steps_sets_the_update_count_for_any_sample_count():
    for sample_count in (7, 100, 12_345):
        rows = np.zeros(sample_count)
        assert sum(map(len, BatchSchedule(Mlp(steps=333), rows[:, None], rows, seed=0))) == 333
