"""Every built-in kind is accurate on common experimental designs and data transformations."""

from itertools import product

import numpy as np
import pytest

from approxbench import Mlp, Task, run
from approxbench.backends.fitting import fit_model
from approxbench.backends.interfaces import FitRequest
from approxbench.backends.models.registry import KINDS

MODELS = {
    name: kind()
    for name, kind in KINDS.items()
    if name not in ("custom", "pretrained", "auto", "mlp-auto")
}
MODELS |= {"mlp": Mlp(hidden=[8], steps=600, schedule="cosine", optimizer="sgd", learning_rate=0.2)}
MODELS["fourier"] = MODELS["fourier"].replace(harmonics=3)
PARAMETRIZE_KINDS = pytest.mark.parametrize("name", MODELS)


def compute_nrmse(name, x, y, x_test, y_test):
    with fit_model(MODELS[name], FitRequest("sklearn", x, y, 0)) as fit:
        return np.sqrt(np.mean((fit.model.predict(x_test) - y_test) ** 2)) / y_test.std()


def make_dataset(seed):
    rng = np.random.default_rng(seed)
    x, x_test = (rng.uniform(-1, 1, (row_count, 2)) for row_count in (101, 300))
    a, b = rng.uniform(1, 2, 2)
    y, y_test = (np.sin(a * z[:, 0]) + b * z[:, 1] ** 2 for z in (x, x_test))
    return x, y + rng.normal(0, 0.01 * seed, len(y)), x_test, y_test


def insert_constant_column(x):
    return np.insert(x, 1, 0.3, axis=1)


DATA_TRANSFORMS = {
    "target shifted": lambda x, y, x_test, y_test: (x, y + 1e5, x_test, y_test + 1e5),
    "target scaled": lambda x, y, x_test, y_test: (x, y * -1e-7, x_test, y_test * -1e-7),
    "input shifted": lambda x, y, x_test, y_test: (
        np.add(x, [0, 2e3]),
        y,
        np.add(x_test, [0, 2e3]),
        y_test,
    ),
    "input scaled": lambda x, y, x_test, y_test: (x * [1e6, 1e-6], y, x_test * [1e6, 1e-6], y_test),
    "constant column": lambda x, y, x_test, y_test: (
        insert_constant_column(x),
        y,
        insert_constant_column(x_test),
        y_test,
    ),
    "rows repeated": lambda x, y, x_test, y_test: (
        np.tile(x, (3, 1)),
        np.tile(y, 3),
        x_test,
        y_test,
    ),
    "one sample fewer": lambda x, y, x_test, y_test: (x[:-1], y[:-1], x_test, y_test),
}


@PARAMETRIZE_KINDS
@pytest.mark.parametrize("seed", [0, 1])
def test_the_error_is_nearly_invariant_to_data_transformations(name, seed):
    baseline = compute_nrmse(name, *make_dataset(seed))
    errors = {
        label: compute_nrmse(name, *transform(*make_dataset(seed)))
        for label, transform in DATA_TRANSFORMS.items()
    }
    low, high = baseline / 2 - 1e-5, baseline * 2 + 1e-5
    assert {label: error for label, error in errors.items() if not low < error < high} == {}


# The other kinds are constant between levels, nearly constant (knn), or periodic (fourier).
@pytest.mark.parametrize(
    "name", ["polynomial", "rational", "symbolic", "gp", "spline", "svr", "mlp"]
)
@pytest.mark.parametrize(("level_count", "input_count"), [(2, 2), (2, 5), (3, 1), (3, 3)])
def test_a_linear_target_is_recovered_from_a_small_grid(name, level_count, input_count):
    rng = np.random.default_rng(0)
    x = rng.permutation(list(product(np.linspace(1, 4, level_count), repeat=input_count)))
    x_test, slopes = rng.uniform(1, 4, (200, input_count)), rng.uniform(0.5, 2, input_count)
    max_error = {"svr": 0.1, "mlp": 0.2}.get(name, 1e-3)  # these two cannot be exactly linear
    assert compute_nrmse(name, x, 100 + x @ slopes, x_test, 100 + x_test @ slopes) < max_error


def run_single_case(task, model):
    return run(task.replace(horizon=False), model, seeds=1, workers=0, progress=False).case()


@pytest.mark.parametrize("model", ["poly", "rational", "symbolic"])
def test_terms_on_a_coarse_grid_are_not_aliased_with_the_intercept(model):
    two_level_task = Task(
        target="100 + a*b + c + d + f", train=(-1, 1), sampling="grid", samples=32
    )
    five_level_task = Task(
        target="100 + sin(x)*cos(y)*z", train=(-1, 1), sampling="grid", samples=125
    )
    assert run_single_case(two_level_task, model).interpolation_rmse < 1e-9
    assert run_single_case(five_level_task, model).interpolation_rmse < 0.02


@pytest.mark.parametrize("name", ["polynomial", "rational", "symbolic", "gp", "spline", "svr"])
def test_a_line_is_interpolated_from_replicates_at_few_levels(name):
    x = np.tile(np.arange(0, 1.1, 0.2), 20)[:, None]
    x_test = np.array([[0.1], [0.3], [0.7], [0.9]])
    y = 10 * x[:, 0] + np.random.default_rng(0).normal(0, 0.1, len(x))
    assert compute_nrmse(name, x, y, x_test, 10 * x_test[:, 0]) < 0.04


@pytest.mark.parametrize("name", ["polynomial", "rational", "spline"])
def test_collinear_inputs_that_sum_to_one_are_fitted_accurately(name):
    x, x_test = np.split(np.random.default_rng(0).dirichlet([1, 1, 1], 300), [100])
    assert compute_nrmse(name, x, 100 + x[:, 0] ** 2, x_test, 100 + x_test[:, 0] ** 2) < 1e-6


def test_a_gaussian_process_learns_a_sum_of_forty_inputs():
    task = Task(target="+".join(f"x{i}" for i in range(40)), train=(0, 1), samples=200)
    assert run_single_case(task, "gp").interpolation_nrmse < 1e-3
