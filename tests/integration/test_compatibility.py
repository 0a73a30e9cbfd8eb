"""Compatibility with current Python and library features, and with pytest configurations."""

import warnings

import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from approxbench import Task, fit

DEFERRED_ANNOTATIONS_SOURCE = """
import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from approxbench import Custom, Task, fit

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch.nn import Module

def target(x: NDArray) -> NDArray:
    return 2 * x

@dataclass
class Line:
    coefficients: NDArray

    def predict(self, x: NDArray) -> NDArray:
        return np.polyval(self.coefficients, x[:, 0])

def train(x: NDArray, y: NDArray, seed: int, groups: NDArray | None = None, *, degree=1) -> Line:
    return Line(np.polyfit(x[:, 0], y, degree))

def build(inputs: int) -> Module:
    import torch
    return torch.nn.Linear(inputs, 1)

TASK = Task(target=target, train=(0, 1), budget=20, parallel=True)

def test_train(approx_fit):
    assert approx_fit(TASK, Custom(train=train), seeds=1).interpolation_rmse < 1e-12
    rows = {"x": range(9), "y": range(9)}
    grouped = Task(data=rows, train={"x": (0, 9)}, target="y", groups="x")
    assert np.isclose(fit(grouped, Custom(train=train)).predict([3.0]), 3)
    restored = pickle.loads(pickle.dumps(fit(TASK, Custom(train=train))))
    assert np.isclose(restored.predict([3.0]), 6)

def test_build(approx_fit):
    model = Custom(backend="torch", build=build, optimizer="lm")
    assert approx_fit(TASK, model, seeds=1).interpolation_rmse < 1e-9
"""


def test_annotations_may_name_types_that_are_imported_only_for_type_checking(project):
    project.write_file("test_annotated.py", DEFERRED_ANNOTATIONS_SOURCE)
    project.run_pytest("-k", "train").assert_outcomes(passed=1)


@pytest.mark.needs("torch")
def test_build_function_may_have_type_checking_only_annotations(project):
    project.write_file("test_annotated.py", DEFERRED_ANNOTATIONS_SOURCE)
    project.run_pytest("-k", "build").assert_outcomes(passed=1)


def test_a_deprecated_random_state_is_not_set_and_the_fit_is_still_repeatable():
    table = pd.DataFrame({"kind": list("abcd") * 15, "y": range(60)})
    task = Task(data=table, inputs="kind", target="y")
    model = make_pipeline(TargetEncoder(target_type="continuous"), Ridge())
    with warnings.catch_warnings(action="error"):
        first, second = (fit(task, model).predict(table).tolist() for _ in range(2))
    assert first == second


@pytest.mark.no_workers
def test_specs_and_the_fixture_run_and_gate_without_pytest_benchmark(project):
    project.write_spec(a={})
    project.write_file(
        "test_a.py", "def test_line(approx_fit):\n    approx_fit('line', 'knn', seeds=1)"
    )
    options = "-p", "no:benchmark", "--strict-markers", "--approx-baseline=baseline.json"
    project.run_pytest(*options, "--approx-update").assert_outcomes(passed=2, warnings=0)
    project.write_spec(a={"offset": 1}, tail="[[gate]]\nat_most = { interpolation_rmse = 0.5 }")
    project.run_pytest(*options, "a.approx.toml").assert_outcomes(failed=1)


@pytest.mark.no_workers
def test_cli_runs_with_plugin_autoload_disabled(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.write_spec(a={})
    project.run_cli("run", "--no-plots", cold_start=True).assert_outcomes(passed=1, warnings=0)
    assert list(project.read_cases("approx-report")) == ["ramp/a/python"]
