"""A `train` function must not reuse fitted state between calls."""

from copy import deepcopy
from functools import cache

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge, SGDRegressor

from approxbench import Custom, ModelError, Task, fit

TASK = Task(target="x", train=(0, 1), noise=1, samples=40)


def add_trees_and_fit(forest, x, y):
    forest.n_estimators += 3
    return forest.fit(x, y)


def make_leaking_train_functions():
    forest, sgd = RandomForestRegressor(3, warm_start=True), SGDRegressor()
    model_cache = {}
    get_forest = cache(lambda: clone(forest))
    return {
        "adds trees": lambda x, y, seed: add_trees_and_fit(forest, x, y),
        "adds no trees": lambda x, y, seed: forest.fit(x, y).predict,
        "returns a copy": lambda x, y, seed: deepcopy(add_trees_and_fit(forest, x, y)),
        "created lazily": lambda x, y, seed: add_trees_and_fit(
            model_cache.setdefault(0, clone(forest)), x, y
        ),
        "cached": lambda x, y, seed: add_trees_and_fit(get_forest(), x, y),
        "partial_fit": lambda x, y, seed: sgd.partial_fit(x, y),
    }


@pytest.mark.filterwarnings("ignore:Warm-start")
@pytest.mark.parametrize("name", make_leaking_train_functions())
def test_a_model_that_retains_fitted_state_is_rejected(name):
    with pytest.raises(ModelError, match="reuses fitted state"):
        fit(TASK, Custom(train=make_leaking_train_functions()[name]))


def test_a_network_that_continues_training_is_rejected():
    import torch

    layer = torch.nn.Linear(1, 1).double()

    def train(x, y, seed):
        with torch.no_grad():
            layer.bias += 0.1 * y.mean()
        return lambda z: layer(torch.tensor(z))

    with pytest.raises(ModelError, match="reuses fitted state"):
        fit(TASK, Custom(backend="torch", train=train))


def test_a_reset_model_may_be_reused_and_a_cloned_template_adds_no_call():
    reused, template, calls = RandomForestRegressor(3), Ridge(), []

    def train_clone(x, y, seed):
        calls.append(seed)
        return clone(template).fit(x, y)

    fit(TASK, Custom(train=train_clone))
    assert calls == [0]
    fitted = fit(TASK, Custom(train=lambda x, y, seed: reused.set_params(random_state=0).fit(x, y)))
    assert np.array_equal(fitted.predict([0.5]), fit(TASK, clone(reused)).predict([0.5]))


def test_patched_globals_apply_with_and_without_assertion_rewriting(project):
    project.write_file(
        "test_it.py",
        """
        from approxbench import Custom, Task
        LEVEL = 0
        def train(x, y, seed): return lambda z: 0 * z + LEVEL
        def test_it(approx_fit, monkeypatch):
            monkeypatch.setitem(globals(), "LEVEL", 5)
            assert approx_fit(Task(target="0", train=(0, 1)), Custom(train=train)).train_rmse == 5
        """,
    )
    for assert_mode in ("plain", "rewrite"):
        project.run_pytest(f"--assert={assert_mode}").assert_outcomes(passed=1)
