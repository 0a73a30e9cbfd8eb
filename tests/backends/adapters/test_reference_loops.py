"""A user's model matches its framework's standard loop, given the same weights and batches."""

import numpy as np
import pytest
from sklearn import ensemble, linear_model, neural_network, tree
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer

from approxbench import Custom, Mlp, ModelError, Task, fit, run
from approxbench.backends.neural.batches import BatchSchedule

TASK = Task(target="sin(3*x)", train=(-1, 1), samples=62)
X_TEST = np.linspace(-1.2, 1.2, 25)[:, None]
TRAINING_PARAMS = {"steps": 30, "batch_size": 16, "standardize": False, "weight_decay": 0.1}


def iter_batches(model, seed):
    x, y = TASK.source.draw_samples(seed).train
    for chunk in BatchSchedule(model, x, y[:, None], seed):
        for batch_x, batch_y, size in zip(chunk.x, chunk.y, chunk.batch_sizes, strict=True):
            yield batch_x[:size], batch_y[:size]


def make_torch_builders():
    import torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    def forward_default(self, x):
        return self.last(self.first(x).tanh())

    def make_module_class(forward=forward_default, setup=None, train=None):
        class CustomModule(nn.Module):
            def __init__(self, input_count):
                super().__init__()
                self.call_count = 0
                self.first, self.last = nn.Linear(input_count, 6), nn.Linear(6, 1)
                self.middle, self.norm = nn.Linear(6, 6), nn.BatchNorm1d(6)
                if setup:
                    setup(self)

            def train(self, mode=True):
                super().train(mode)
                return train(self) if train else self

        CustomModule.forward = forward
        return CustomModule

    def forward_conditional(self, x):
        self.call_count += self.training
        hidden = self.first(x).tanh()
        return self.last(self.middle(hidden) if self.call_count % 3 == 0 else hidden)

    def forward_clipped(self, x):
        self.first.weight.data = self.first.weight.data.clamp(-0.5, 0.5)
        return self.last(self.first(x).tanh())

    def register_hook(self):
        def clip_gradient(weight):
            weight.grad.clamp_(0, 1)

        self.last.weight.register_post_accumulate_grad_hook(clip_gradient)

    def add_embedding(self):
        self.table = nn.Embedding(30, 6, sparse=True)

    def forward_embedding(self, x):
        return self.last(self.table((10 * x[:, 0] + 15).long()))

    def forward_normalized(self, x):
        return self.last(self.norm(self.first(x)).tanh())

    def forward_checkpointed(self, x):
        return self.last(checkpoint(self.middle, self.first(x).tanh(), use_reentrant=self.training))

    return {
        "unused layers": make_module_class(),
        "a layer on some steps": make_module_class(forward_conditional),
        "reentrant checkpoint": make_module_class(forward_checkpointed),
        "frozen normalization": make_module_class(
            forward_normalized, train=lambda self: self.norm.eval()
        ),
        "normalization": make_module_class(forward_normalized),
        "writes to its input": make_module_class(
            lambda self, x: self.last(self.first(x.mul_(2)).tanh())
        ),
        "replaces its weights": make_module_class(forward_clipped),
        "post-accumulate hook": make_module_class(setup=register_hook),
        "sparse": make_module_class(forward_embedding, add_embedding),
        "dropout": lambda input_count: nn.Sequential(
            nn.Linear(1, 9), nn.Dropout(0.2), nn.Linear(9, 1)
        ),
        "weight norm": lambda input_count: nn.utils.parametrizations.weight_norm(nn.Linear(1, 1)),
        "lazy": lambda input_count: nn.Sequential(nn.LazyLinear(4), nn.Tanh(), nn.Linear(4, 1)),
    }, torch


TORCH_MODEL_NAMES = [
    "unused layers", "a layer on some steps", "reentrant checkpoint", "frozen normalization",
    "normalization", "writes to its input", "replaces its weights", "post-accumulate hook",
    "sparse", "dropout", "weight norm", "lazy",
]  # fmt: skip


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("name", TORCH_MODEL_NAMES)
def test_torch_training_matches_torch_optim(name, optimizer):
    builders, torch = make_torch_builders()
    model = Custom(backend="torch", build=builders[name], optimizer=optimizer, **TRAINING_PARAMS)
    torch.manual_seed(1)
    network = builders[name](1).double()
    network.train()
    optimizer_class = torch.optim.AdamW if optimizer == "adam" else torch.optim.SGD
    optimizers = {
        weight: optimizer_class([weight], lr=0.01, weight_decay=0.1)
        for weight in network.parameters()
    }
    for x, y in iter_batches(model, 1):
        network.zero_grad()
        torch.nn.functional.mse_loss(network(torch.tensor(x)), torch.tensor(y)).backward()
        for weight, weight_optimizer in optimizers.items():
            if weight.grad is not None:
                weight.grad = weight.grad.to_dense()
                step_count = float(weight_optimizer.state[weight].get("step", 0)) + 1
                # approxbench adds epsilon before bias correction, as the docs state.
                weight_optimizer.param_groups[0]["eps"] = 1e-7 / (1 - 0.999**step_count) ** 0.5
                weight_optimizer.step()
    network.eval()
    expected = network(torch.tensor(X_TEST)).detach().numpy().ravel()
    np.testing.assert_allclose(fit(TASK, model, seed=1).predict(X_TEST), expected, atol=1e-9)


def test_a_shared_frozen_backbone_is_not_modified():
    from torch import float32, nn

    backbone = nn.Sequential(nn.Linear(1, 8), nn.BatchNorm1d(8), nn.Tanh()).requires_grad_(False)
    model = Custom(
        backend="torch",
        build=lambda input_count: nn.Sequential(backbone, nn.Linear(8, 1)),
        **TRAINING_PARAMS,
    )
    first, _, repeated = (fit(TASK, model, seed=seed).predict(X_TEST) for seed in (0, 1, 0))
    assert np.array_equal(first, repeated)
    assert (backbone[0].weight.dtype, backbone[1].num_batches_tracked) == (float32, 0)


def test_levenberg_marquardt_allows_a_module_to_write_to_its_input():
    build = make_torch_builders()[0]["writes to its input"]
    fitted = fit(TASK, Custom(backend="torch", build=build, optimizer="lm", epochs=60))
    np.testing.assert_allclose(fitted.predict(X_TEST[3:-3]), np.sin(3 * X_TEST[3:-3, 0]), atol=0.01)


def make_keras_builder(name):
    import keras
    import tensorflow as tf
    from keras import layers

    class RawDropout(layers.Layer):
        def call(self, x, training=False):
            return tf.nn.dropout(x, 0.2) if training else x

    def make_random_features():
        directions = np.random.normal(0, 3, (1, 8))
        return layers.Lambda(lambda x: keras.ops.sin(x @ directions))

    layer_factories = {
        "random features": lambda: [
            make_random_features(), layers.Dense(1, kernel_initializer="zeros")
        ],
        "normalized, with dropout": lambda: [
            layers.Dense(5, use_bias=False), layers.BatchNormalization(),
            layers.Dropout(0.2), layers.Dense(1)
        ],
        "penalized": lambda: [layers.Dense(1, kernel_regularizer="l2", bias_constraint="non_neg")],
        "raw dropout": lambda: [layers.Dense(9, "tanh"), RawDropout(), layers.Dense(1)],
    }  # fmt: skip
    return lambda input_count: keras.Sequential(
        [keras.Input((input_count,)), *layer_factories[name]()]
    )


@pytest.mark.parametrize("name", ["random features", "normalized, with dropout", "penalized"])
def test_keras_training_matches_train_on_batch_after_a_fit_with_another_seed(name):
    import keras

    build = make_keras_builder(name)
    model = Custom(backend="keras", build=build, dtype="float32", **TRAINING_PARAMS)
    fit(TASK, model, seed=0)
    actual = fit(TASK, model, seed=1).predict(X_TEST)
    keras.utils.set_random_seed(1)
    network = build(1)
    network.compile(keras.optimizers.Adam(0.01, weight_decay=0.1), "mse", jit_compile=True)
    for x, y in iter_batches(model, 1):
        network.train_on_batch(x, y)
    np.testing.assert_allclose(actual, network(X_TEST).numpy().ravel(), atol=2e-3)


def test_stateful_tensorflow_dropout_is_reproducible():
    model = Custom(backend="keras", build=make_keras_builder("raw dropout"), **TRAINING_PARAMS)
    first, _, repeated = (fit(TASK, model, seed=seed).predict(X_TEST) for seed in (0, 1, 0))
    assert np.array_equal(first, repeated)


def test_a_keras_model_that_overrides_train_step_is_rejected():
    import keras

    class CustomTrainStep(keras.Sequential):
        def train_step(self, data):
            return {}

    with pytest.raises(ModelError, match="train_step"):
        fit(
            TASK,
            Custom(
                backend="keras", build=lambda input_count: CustomTrainStep([keras.layers.Dense(1)])
            ),
        )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(SplineTransformer(), linear_model.SGDRegressor(random_state=1)),
        neural_network.MLPRegressor(hidden_layer_sizes=8, max_iter=20, random_state=1),
        ensemble.BaggingRegressor(random_state=1),
    ],
)
def test_sklearn_fit_matches_a_direct_fit(estimator):
    expected = clone(estimator).fit(*TASK.source.draw_samples(1).train).predict(X_TEST)
    assert np.array_equal(fit(TASK, estimator, seed=1).predict(X_TEST), expected)


def test_each_ensemble_member_has_a_distinct_seed():
    voting_regressor = ensemble.VotingRegressor(
        [(str(n), tree.ExtraTreeRegressor()) for n in range(10)]
    )
    members = [
        member
        for seed in (0, 1)
        for member in fit(TASK, voting_regressor, seed=seed).native.estimators_
    ]
    assert len({member.random_state for member in members}) == 20


def test_torch_is_seeded_when_an_estimator_imports_it_during_fit(project):
    project.write_file(
        "late.py",
        """
        from sklearn.base import BaseEstimator
        class Late(BaseEstimator):
            def fit(self, x, y):
                import torch
                self.level_ = torch.rand(1).item()
            def predict(self, x): return 0 * x + self.level_
        def build(inputs): return Late()
        """,
    )
    model = '[model.m]\nkind = "custom"\nbackend = "sklearn"\nbuild = "late:build"'
    project.write_spec(
        head="seeds = 2\n", task='[task.t]\ntarget = "0"\ntrain = [0, 1]\n', tail=model
    )
    project.run_pytest("--approx-out=out", "--approx-workers=1")
    import torch

    expected = [
        torch.rand(1, generator=torch.Generator().manual_seed(seed)).item() for seed in (0, 1)
    ]
    assert [error for error, _ in project.read_rmses()["t/m/sklearn"]] == pytest.approx(expected)


@pytest.mark.needs("keras", "torch")
def test_a_custom_training_loop_chooses_its_keras_backend(project, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    project.write_file(
        "custom_loop.py",
        """
        import os, sys
        def train(x, y, seed):
            assert os.environ["KERAS_BACKEND"] == "torch" and "keras" not in sys.modules
            return lambda z: z
        """,
    )
    project.write_spec(
        tail='[model.m]\nkind = "custom"\nbackend = "keras"\ntrain = "custom_loop:train"'
    )
    project.run_pytest().assert_outcomes(passed=1)


class SingleParamEstimator(BaseEstimator):
    def __init__(self, param=None):
        self.param = param

    def fit(self, x, y):
        return self

    def predict(self, x):
        return x


def test_fingerprints_distinguish_parameter_values_of_any_type():
    from functools import partial

    from scipy import sparse, stats
    from sklearn.model_selection import KFold

    def make_values(number):
        long_array = np.append(np.zeros(5000), number)
        return [
            long_array,
            sparse.eye(number),
            {number},
            KFold(number),
            partial(max, number),
            stats.norm(number),
            SingleParamEstimator(number),
        ]

    def compute_fingerprints(number):
        models = [SingleParamEstimator([value]) for value in make_values(number)]
        comparison = run("line", models, seeds=1, workers=0, progress=False)
        return [case.model_fingerprint for case in comparison]

    assert compute_fingerprints(2) == compute_fingerprints(2)
    assert len({*compute_fingerprints(2), *compute_fingerprints(3)}) == 14


def test_pipeline_settings_match_the_format_stored_in_baselines():
    pipeline = make_pipeline(FunctionTransformer(np.sin), linear_model.Ridge())
    case = run("line", pipeline, seeds=1, workers=0, progress=False).case()
    assert case.model_settings["params.steps"][1] == ["ridge", "Ridge"]
    assert case.model_settings["params.functiontransformer__func"] == "sin"


def test_a_model_with_n_jobs_is_not_reported_as_single_threaded(tmp_path):
    forest = ensemble.RandomForestRegressor(4, n_jobs=4)
    run("line", forest, seeds=1, workers=0, progress=False, out=tmp_path)
    report = (tmp_path / "report.md").read_text("utf-8")
    assert "RandomForestRegressor on sklearn runs in parallel" in report
    assert "single thread" not in report


@pytest.mark.needs("keras")
def test_accuracy_does_not_degrade_with_one_sample_beyond_a_full_batch():
    def compute_rmse(sample_count):
        task = Task(target="sin(3*x)", train=(-1, 1), samples=sample_count)
        comparison = run(task, Mlp(), backends="keras", seeds=3, workers=0, progress=False)
        return comparison.case().interpolation_rmse

    assert compute_rmse(101) < 0.03
    assert compute_rmse(1001) < 2 * compute_rmse(1000)
