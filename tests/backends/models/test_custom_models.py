from functools import partial

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor, StackingRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from approxbench import Custom, Mlp, ModelError, SpecError, Task, fit

TASK = Task(target="sin(2*x)", train=(-1, 1), samples=201)
X = np.linspace(-1, 1, 50)


def build_torch_network(inputs, outputs=1, flat=False, regularized=False):
    from torch import nn

    regularizers = [nn.BatchNorm1d(16), nn.Dropout(0.1)] if regularized else []
    flatten = [nn.Flatten(0)] if flat else []
    return nn.Sequential(
        nn.Linear(inputs, 16), *regularizers, nn.Tanh(), nn.Linear(16, outputs), *flatten
    )


def build_keras_network(inputs, outputs=1, flat=False, regularized=False):
    import keras
    from keras import layers

    regularizers = (
        [layers.BatchNormalization(momentum=0.9), layers.Dropout(0.1)] if regularized else []
    )
    flatten = [layers.Reshape(())] if flat else []
    head = [layers.Activation("tanh"), layers.Dense(outputs), *flatten]
    return keras.Sequential([keras.Input((inputs,)), layers.Dense(16), *regularizers, *head])


PARAMETRIZE_BUILDERS = pytest.mark.parametrize(
    ("backend", "build"), [("torch", build_torch_network), ("keras", build_keras_network)]
)


def compute_rmse(fitted):
    return np.sqrt(np.mean((fitted.predict(X) - np.sin(2 * X)) ** 2))


@PARAMETRIZE_BUILDERS
def test_column_and_vector_outputs_give_the_same_fit(backend, build):
    column, vector = (
        fit(TASK, Custom(backend=backend, build=build, params={"flat": flat}, steps=300))
        for flat in (False, True)
    )
    np.testing.assert_allclose(column.predict(X), vector.predict(X), atol=1e-9)
    assert compute_rmse(column) < 0.1


@PARAMETRIZE_BUILDERS
def test_any_other_output_shape_is_an_error(backend, build):
    with pytest.raises(ModelError, match=r"shape \(3, 2\) for 3 rows"):
        fit(TASK, Custom(backend=backend, build=partial(build, outputs=2)))


@PARAMETRIZE_BUILDERS
def test_dropout_and_batch_norm_act_in_training_only(backend, build):
    task = TASK.replace(samples=230)
    model = Custom(backend=backend, build=build, params={"regularized": True}, steps=400)
    fitted = fit(task, model)
    single_row_predictions = np.concatenate([fitted.predict([x]) for x in X[:5]])
    np.testing.assert_allclose(single_row_predictions, fitted.predict(X)[:5], atol=1e-12)
    assert compute_rmse(fitted) < 0.2
    norm = fitted.native[1] if backend == "torch" else fitted.native.layers[1]
    variance = norm.running_var if backend == "torch" else norm.moving_variance
    assert not np.allclose(variance.numpy(), 1)


@PARAMETRIZE_BUILDERS
def test_the_seed_determines_the_fit_regardless_of_earlier_fits(backend, build):
    model = Custom(backend=backend, build=build, params={"regularized": True}, steps=50)
    first = fit(TASK, model, seed=1)
    expected = first.predict(X)
    other, repeated = fit(TASK, model, seed=2), fit(TASK, model, seed=1)
    assert np.array_equal(repeated.predict(X), expected)
    assert np.array_equal(first.predict(X), expected)
    assert not np.allclose(other.predict(X), expected)


@PARAMETRIZE_BUILDERS
def test_a_builder_that_reuses_its_layers_is_rejected(backend, build):
    shared = build(1)
    with pytest.raises(ModelError, match="new layers on every call"):
        fit(TASK, Custom(backend=backend, build=lambda inputs: shared))
    with pytest.raises(SpecError, match="already built"):
        fit(TASK, shared)


def test_a_torch_module_that_computes_in_float32_is_accepted():
    import torch

    class Float32Module(torch.nn.Module):
        def __init__(self, inputs):
            super().__init__()
            self.body, self.unused = build_torch_network(inputs), torch.nn.Linear(1, 1)

        def forward(self, x):
            return self.body(x.float()).squeeze()

    fitted = fit(TASK, Float32Module)
    assert compute_rmse(fitted) < 0.1
    assert fitted.predict([0.0]).shape == (1,)


def test_keras_layers_that_compute_in_float32_are_accepted():
    import keras

    def build(inputs):
        dense = partial(keras.layers.Dense, dtype="float32")
        return keras.Sequential([dense(16, "tanh"), dense(1)])

    assert compute_rmse(fit(TASK, Custom(backend="keras", build=build))) < 0.05
    assert keras.config.floatx() == "float32"


def test_random_constants_in_a_keras_builder_are_not_carried_to_the_next_seed():
    import keras

    def build(inputs):
        directions = np.random.normal(0, 2, (inputs, 24))
        features = keras.layers.Lambda(lambda x: keras.ops.sin(x @ directions))
        return keras.Sequential([keras.Input((inputs,)), features, keras.layers.Dense(1)])

    model = Custom(backend="keras", build=build, schedule="cosine")
    assert max(compute_rmse(fit(TASK, model, seed=seed)) for seed in (0, 1)) < 0.1


def test_keras_builders_that_differ_only_in_a_constraint_do_not_share_a_loop():
    import keras

    def fit_slope(constraint):
        def build(inputs):
            return keras.Sequential([keras.layers.Dense(1, kernel_constraint=constraint)])

        model = Custom(backend="keras", build=build, steps=500)
        return np.diff(fit(Task(target="-x", train=(0, 1)), model).predict([0, 1]))[0]

    assert [fit_slope(None), fit_slope("non_neg")] == pytest.approx([-1, 0], abs=0.01)


def test_a_keras_layer_that_xla_cannot_compile_still_trains():
    import keras
    import tensorflow as tf

    def apply_numpy_sin(x):
        return tf.ensure_shape(tf.numpy_function(np.sin, [x], x.dtype), x.shape)

    def build(inputs):
        return keras.Sequential(
            [keras.layers.Lambda(apply_numpy_sin, (inputs,)), build_keras_network(inputs)]
        )

    assert compute_rmse(fit(TASK, Custom(backend="keras", build=build, steps=500))) < 0.1


def test_a_keras_regularizer_is_part_of_the_loss():
    import keras

    def build(inputs):
        return keras.Sequential(
            [keras.layers.Dense(1, kernel_regularizer=keras.regularizers.L2(1))]
        )

    fitted = fit(Task(target="x", train=(-1, 1)), Custom(backend="keras", build=build))
    assert np.ptp(fitted.predict([0, 1])) == pytest.approx(0.5, abs=0.03)  # 1 / (1 + penalty)


def test_a_pipeline_is_cloned_and_its_nested_random_state_follows_the_seed():
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor(3, random_state=7))
    grid = TASK.replace(sampling="grid")  # the same data for every seed
    first, repeated, other = (fit(grid, pipeline, seed=seed).predict(X) for seed in (0, 0, 1))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert not hasattr(pipeline[-1], "estimators_")


@pytest.mark.parametrize("shape", [lambda n: (1, n), lambda n: (), lambda n: (n, n)])
def test_predictions_are_never_broadcast(shape):
    with pytest.raises(ModelError, match="it must be"):
        fit(TASK, Custom(train=lambda x, y, seed: lambda z: np.zeros(shape(len(z)))))


def test_levenberg_marquardt_makes_small_networks_precise():
    assert compute_rmse(fit(TASK, Mlp(hidden=[8], optimizer="lm", epochs=150))) < 1e-5
    custom = Custom(backend="torch", build=build_torch_network, optimizer="lm", epochs=150)
    assert compute_rmse(fit(TASK, custom)) < 1e-5


def test_a_stacking_regressor_is_accepted_and_cross_validates_on_a_grid():
    stack = StackingRegressor([("knn", KNeighborsRegressor())])
    assert compute_rmse(fit(TASK.replace(sampling="grid"), stack)) < 0.03


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "lm"])
def test_torch_training_is_independent_of_the_memory_layout_of_weights(optimizer):
    from torch import nn

    def build(inputs, transposed):
        network = nn.Sequential(build_torch_network(inputs, 4), nn.Tanh(), nn.Linear(4, 1))
        if transposed:
            network[0][-1].weight = nn.Parameter(network[0][-1].weight.detach().T.contiguous().T)
        return network

    config = {"backend": "torch", "build": build, "optimizer": optimizer, "epochs": 5}
    contiguous, transposed = (
        fit(TASK, Custom(params={"transposed": flag}, **config)) for flag in (False, True)
    )
    np.testing.assert_allclose(contiguous.predict(X), transposed.predict(X), atol=1e-9)


def test_a_torch_module_may_use_autograd_in_forward_but_not_complex_weights():
    import torch

    class GradientModule(torch.nn.Module):
        def __init__(self, inputs):
            super().__init__()
            self.potential = build_torch_network(inputs)

        @torch.enable_grad()
        def forward(self, x):
            x = x.clone().requires_grad_()
            return torch.autograd.grad(self.potential(x).sum(), x, create_graph=True)[0]

    assert compute_rmse(fit(TASK, Custom(backend="torch", build=GradientModule, steps=500))) < 0.1
    with pytest.raises(ModelError, match="complex"):
        fit(
            TASK, Custom(backend="torch", build=lambda n: torch.nn.Linear(n, 1, dtype=torch.cfloat))
        )
