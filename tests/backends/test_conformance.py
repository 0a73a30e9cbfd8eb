"""`check_model` accepts every built-in kind, and reports each conformance violation."""

from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import GammaRegressor, LinearRegression
from sklearn.svm import SVR

from approxbench import (
    Custom,
    Mlp,
    MlpAuto,
    Model,
    ModelError,
    ModelTags,
    Polynomial,
    Pretrained,
    SpecError,
    Symbolic,
    Tuned,
    check_model,
)
from approxbench.backends.models.registry import KINDS


def train_mean(x, y, seed):
    return lambda rows: np.tile(y.mean(axis=0), (len(rows), 1))


MODELS_BY_KIND = {
    "mlp": Mlp(hidden=[4], steps=20),
    "mlp-auto": MlpAuto(effort=0.01),
    "symbolic": Symbolic(effort=0.05),
    "custom": Custom(train=train_mean),
    "pretrained": Pretrained(LinearRegression().fit([[0], [1]], [1, 3])),
    "tuned": Tuned(Polynomial(), {"degree": [1, 2]}),
}


@pytest.mark.parametrize("kind", [*KINDS, "tuned"])
def test_each_builtin_kind_conforms(kind):
    assert check_model(MODELS_BY_KIND.get(kind) or KINDS[kind]()) is None


class FaultyRegressor(BaseEstimator):
    fit_count = 0

    def __init__(self, fault=""):
        self.fault = fault

    def fit(self, x, y):
        FaultyRegressor.fit_count += 1
        self.output_count_ = y[0].size
        self.mean_ = y.mean() + (FaultyRegressor.fit_count if self.fault == "state" else 0)
        return self

    def predict(self, x):
        offsets = {"batch": len(x), "order": np.arange(len(x)), "nan": np.nan}
        predictions = np.full(len(x), self.mean_ + offsets.get(self.fault, 0))
        return np.tile(predictions, (self.output_count_, 1)).T


def make_kind(estimator, **tag_values):
    class Kind(Model):
        tags = ModelTags(**tag_values)

        def build_estimator(self, samples, inputs):
            return estimator

    return Kind()


class TargetModifyingPolynomial(Polynomial):
    tags: ClassVar = ModelTags()

    def fit(self, request):
        request.y[:] -= 1
        return super().fit(request)


class RetrainedModel(Model):
    tags = ModelTags(is_trained=True)

    def fit(self, request):
        return Polynomial().fit(request)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_kind(FaultyRegressor("state")), "one output: a second fit with the same seed"),
        (make_kind(FaultyRegressor("batch")), "one output: a batch of one row"),
        (make_kind(FaultyRegressor("order")), "one output: a batch of one row"),
        (make_kind(FaultyRegressor(), multi_output=True), "same values for two different outputs"),
        (make_kind(SVR(), is_trained=True), "must override fit for is_trained=True"),
        (make_kind(SVR(), backends=("python",)), "must override fit .* on backend 'python'"),
        (RetrainedModel(), "is_trained=True, but other data changes the predictions"),
        (make_kind(FaultyRegressor("nan")), "one output: .*not finite"),
        (make_kind(SVR(), multi_output=True), "two outputs: .*multi_output=True"),
        (make_kind(SVR(), accepts_dataframe=True), "a table: could not convert"),
        (make_kind(SVR(), finds_formula=True), "one output: .*has no formula"),
        (make_kind(SVR(), max_samples=10), "no installed backend that supports 60 samples"),
        (TargetModifyingPolynomial(), "modified its training data"),
    ],
)
def test_each_violation_is_reported(model, message):
    with pytest.raises(ModelError, match=message):
        check_model(model)


def test_a_kind_with_default_tags_gets_every_wrapper():
    assert check_model(make_kind(SVR()), input_count=3) is None


def test_a_kind_that_needs_positive_targets_conforms():
    assert check_model(make_kind(GammaRegressor(), input_scale="log")) is None


@pytest.mark.parametrize(
    "values",
    [
        {"input_scale": "Log"},
        {"input_scale": "log", "accepts_dataframe": True},
        {"backends": "sklearn"},
        {"backends": ("jax",)},
    ],
)
def test_invalid_tags_are_rejected(values):
    with pytest.raises(SpecError, match=f"tags.{next(iter(values))}: should be"):
        ModelTags(**values)


@pytest.mark.filterwarnings("ignore:Field name")
def test_annotated_tags_are_rejected_and_not_ignored():
    with pytest.raises(TypeError, match="without an annotation"):

        class Annotated(Model):
            tags: ModelTags = ModelTags(input_scale="log")
