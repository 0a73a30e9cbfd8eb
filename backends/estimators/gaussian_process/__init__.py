"""Gaussian process regression with kernel selection, input warping and a target transform."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from ....core.arrays import Array
from ....core.json_types import JsonObject
from ....core.timer import Duration
from ...interfaces import FitResult
from ..base import BoundingBox, BuiltinRegressor
from .observations import Observations, TargetTransform
from .posterior import Posterior
from .prior import Prior
from .search import KernelSearch

# At this standard deviation of the log target, an excess over the training maximum is halved.
_SHRINKAGE_LOG_STD = 0.5


class GaussianProcessRegressor(BuiltinRegressor):
    """A Gaussian process. `kernel` is a key of `KERNELS`, or "auto" to select by held-out error."""

    def __init__(self, kernel: str = "auto", random_state: int | None = None) -> None:
        self.kernel, self.random_state = kernel, random_state

    def predict(self, X: Any, return_std: bool = False) -> Any:  # noqa: N803 - scikit-learn's name
        """Return the predictions, and `predict_std` too if `return_std` is true."""
        mean = super().predict(X)
        return (mean, self.predict_std(np.asarray(X, dtype=np.float64))) if return_std else mean

    def to_fit_result(self, duration: Duration) -> FitResult:
        return replace(super().to_fit_result(duration), std_predictor=self.predict_std)

    def predict_std(self, x: Array) -> Array:
        """Return the standard deviation of a new measurement at each row of `x`, with noise."""
        if self.varying_columns_ is None:
            return np.full(len(x), self.target_std_)
        scaled_std = self.posterior_.predict_std(
            self.box_.normalize_points(x.take(self.varying_columns_, axis=1))
        )
        return scaled_std * self.target_transform_.compute_inverse_derivative(self(x))

    def _fit(self, x: Array, y: Array, groups: Any) -> None:
        self.box_ = BoundingBox.from_points(x)
        data = self._build_observations(x, y, groups)
        prior, transform, _ = KernelSearch(data, self.kernel).run()
        self._condition_prior(prior, transform, data)

    def _refit(self, x: Array, y: Array, groups: Any, full_fit: Self) -> None:
        self.box_ = full_fit.box_
        data = self._build_observations(x, y, groups)
        self._condition_prior(full_fit.posterior_.prior, full_fit.target_transform_, data)

    def _build_observations(self, x: Array, y: Array, groups: Any) -> Observations:
        data = Observations.from_rows(self.box_.normalize_points(x), y, groups)
        return data.select_rows(np.random.default_rng(self.random_state).permutation(len(data.y)))

    def _condition_prior(
        self, prior: Prior, transform: TargetTransform, data: Observations
    ) -> None:
        data = transform.transform_observations(data)
        self.kernel_, self.target_transform_ = prior.kernel, transform
        self.posterior_ = Posterior(prior, data)
        self.max_scaled_target_ = data.y.max()

    def _predict(self, x: Array) -> Array:
        x = self.box_.normalize_points(x)
        mean = self.posterior_.predict_mean(x)
        # Inverting a log transform magnifies errors, so shrink uncertain values above the maximum.
        if self.target_transform_.sign and (is_above := mean > self.max_scaled_target_).any():
            log_std = self.posterior_.predict_std(x[is_above]) * self.target_transform_.scaling.std
            mean[is_above] = self.max_scaled_target_ + (
                mean[is_above] - self.max_scaled_target_
            ) / (1 + (log_std / _SHRINKAGE_LOG_STD) ** 2)
        return self.target_transform_.inverse_transform(mean)

    def get_selected_params(self) -> JsonObject:
        return {"kernel": self.kernel_} if self.kernel == "auto" else {}
