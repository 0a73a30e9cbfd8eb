import pickle
import sys

import joblib
import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from approxbench import Custom, Mlp, Symbolic, Task, fit
from approxbench.backends.estimators.base import BuiltinRegressor
from approxbench.backends.models.registry import KINDS

TASK = Task(target="sin(2*x)", train=(-1, 1), samples=80)
X = np.linspace(-2, 2, 9)
ESTIMATOR_MODELS = [
    kind()
    for name, kind in KINDS.items()
    if name not in ("mlp", "mlp-auto", "custom", "pretrained")
]


@pytest.mark.parametrize("model", ESTIMATOR_MODELS, ids=lambda model: model.label)
def test_every_kind_predicts_identically_after_pickling(model):
    fitted = fit(TASK, model)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))


def test_models_load_in_a_process_that_cannot_import_the_simulator(project, monkeypatch):
    import keras
    import torch

    class DoublingLayer(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    def build_keras_model(inputs):
        return keras.Sequential([keras.Input((inputs,)), DoublingLayer(), keras.layers.Dense(1)])

    project.write_file("private/solver.py", "def solve(x): return x**2")
    monkeypatch.syspath_prepend(project.path / "private")
    task = Task(target=__import__("solver").solve, train=(0, 1), samples=50, test_samples=2)
    network = Mlp(hidden=[4], steps=20)
    models = [fit(task, network, backend=name) for name in ("sklearn", "torch", "keras")]
    models += [
        fit(task, model)
        for model in (
            "gp",
            network.replace(activation="snake", backends="keras"),
            Custom(train=lambda x, y, seed: lambda z: z * y.mean()),
            Custom(backend="torch", build=lambda inputs: torch.nn.Linear(inputs, 1), steps=20),
            Custom(backend="keras", build=build_keras_model, steps=20),
        )
    ]
    joblib.dump([(model, model.predict(X)) for model in models], "models.joblib")
    project.write_file(
        "load.py",
        f"""
        import joblib
        saved = joblib.load("models.joblib")
        x = {X.tolist()}
        print([abs(model.predict(x) - expected).max().item() for model, expected in saved])
        print(saved[0][0].formula().count("tanh"))
        """,
    )
    result = project.pytester.run(sys.executable, "load.py")
    assert result.outlines == [str([0.0] * len(models)), "4"]


def build_builtin_estimators():
    models = [
        Symbolic(effort=0),
        *(model for model in ESTIMATOR_MODELS if model.kind not in ("auto", "symbolic")),
    ]
    estimators = (model.build_estimator(200, 2) for model in models)
    return [estimator for estimator in estimators if isinstance(estimator, BuiltinRegressor)]


@pytest.mark.parametrize(
    "estimator", build_builtin_estimators(), ids=lambda estimator: type(estimator).__name__
)
def test_builtin_estimators_pass_sklearn_estimator_checks(estimator):
    check_estimator(estimator, on_skip=None)
