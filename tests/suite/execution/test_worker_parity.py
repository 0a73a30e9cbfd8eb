"""Workers give the same results and warnings as in-process fits, which preserve global state."""

import os
import random
import warnings

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from approxbench import Custom, Task, fit, run

TASK = Task(target="a + 5*b^2", train=(0, 1), samples=50, test_samples=50)


def compute_errors(models, workers):
    comparison = run(TASK, models, seeds=1, workers=workers, progress=False)
    return [case.interpolation_rmse for case in comparison]


def test_a_worker_inherits_sklearn_configuration_and_core_count():
    def select_columns(x):
        return x[["x0"]] if hasattr(x, "columns") else x

    def train_model(x, y, seed):
        return lambda z: np.full(len(z), joblib.effective_n_jobs(-1))

    pipeline = make_pipeline(StandardScaler(), FunctionTransformer(select_columns), Ridge())
    models = [pipeline, Custom(train=train_model), "svr", "knn"]
    with sklearn.config_context(transform_output="pandas"):
        worker_errors = compute_errors(models, 1)
        assert worker_errors == compute_errors(models, 0)
    assert worker_errors[0] > 3 * compute_errors(pipeline, 0)[0]


def test_a_worker_inherits_the_torch_default_dtype():
    import torch

    model = Custom(backend="torch", build=lambda inputs: torch.nn.Linear(inputs, 1), steps=1)
    torch.set_default_dtype(torch.float64)
    try:
        assert compute_errors(model, 1) == compute_errors(model, 0)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_models_warning_reaches_the_callers_filters(workers):
    model = Lasso(alpha=1e-9, max_iter=1, tol=1e-15)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        compute_errors(model, workers)
    with warnings.catch_warnings(record=True):
        warnings.filterwarnings("error", category=ConvergenceWarning, module="sklearn")
        case = run(TASK, model, seeds=1, workers=workers, progress=False).case()
    assert (case.status, "ConvergenceWarning" in case.reason) == ("error", True)


def test_a_pretrained_files_version_warning_is_reported(project, monkeypatch):
    monkeypatch.setattr(sklearn.base, "__version__", "0.24.0")
    joblib.dump(Ridge().fit([[0], [1]], [1, 3]), "old.joblib")
    project.write_spec(tail='[model.old]\nkind = "pretrained"\nfile = "old.joblib"')
    project.run_pytest().stdout.fnmatch_lines(
        ["*InconsistentVersionWarning: *0.24.0*", "*1 passed*"]
    )


def test_fit_preserves_global_random_state_and_the_working_directory(tmp_path):
    import keras
    import tensorflow as tf
    import torch

    def draw_random_values():
        tensors = tf.random.normal([]), keras.random.normal(()), torch.rand(())
        return [random.random(), np.random.random(), *map(float, tensors)]

    def train_model(x, y, seed):
        draw_random_values()
        os.chdir(tmp_path)
        return lambda z: z[:, 0]

    def draw_before_and_after(action):
        keras.utils.set_random_seed(7)
        torch.manual_seed(7)
        values_before = draw_random_values()
        action()
        return values_before, draw_random_values(), os.getcwd()

    expected = draw_before_and_after(lambda: None)
    for model in (Ridge(), Custom(train=train_model)):
        assert draw_before_and_after(lambda model=model: fit(TASK, model)) == expected
    tf.random.set_seed(None)
    fit(TASK, Ridge())
    assert tf.compat.v1.get_seed(None) == (None, None)
