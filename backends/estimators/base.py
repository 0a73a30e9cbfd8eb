"""The base class of the built-in estimators, and the numerical routines that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ...core.arrays import Array, is_within_standard_error
from ...core.expressions.expression import Expression
from ...core.json_types import JsonObject
from ...core.timer import Duration
from ..interfaces import FitMetadata, FitResult


class BuiltinRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn regressor that delegates to `_fit`, `_predict` and `_build_formula`.

    Those methods receive float64 arrays, without the columns that were constant in training.
    """

    parameter_count_: int

    def fit(self, X: Any, y: Any, groups: Any = None, full_fit: Any = None) -> Self:  # noqa: N803
        """Fit the model. Internal cross-validation keeps rows with equal `groups` in one fold.

        `full_fit` is this estimator fitted to more rows, whose search result may be reused.
        """
        x, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        self.is_varying_ = is_varying = (x != x[0]).any(axis=0)
        self.varying_columns_ = np.flatnonzero(is_varying) if is_varying.any() else None
        self.target_mean_, self.target_std_ = float(y.mean()), float(y.std())
        if self.varying_columns_ is None:
            return self
        x, y = x.take(self.varying_columns_, axis=1), y.astype(np.float64, copy=False)
        if type(full_fit) is type(self) and np.array_equal(full_fit.is_varying_, is_varying):
            self._refit(x, y, groups, full_fit)
        else:
            self._fit(x, y, groups)
        return self

    def predict(self, X: Any) -> Array:  # noqa: N803
        """Validate `X` and return the prediction for each row."""
        check_is_fitted(self)
        return self(validate_data(self, X, dtype=np.float64, reset=False))

    def __call__(self, x: Array) -> Array:
        """Return the prediction for each row of the float64 array `x`, without validation."""
        if self.varying_columns_ is None:
            return np.full(len(x), self.target_mean_)
        return self._predict(x.take(self.varying_columns_, axis=1))

    def build_formula(self, variables: Sequence[str]) -> Expression | None:
        """Return the fitted model as an expression in `variables`, or None if it has none."""
        if self.varying_columns_ is None:
            return Expression.from_value(self.target_mean_)
        return self._build_formula([variables[column] for column in self.varying_columns_.tolist()])

    def to_fit_result(self, duration: Duration) -> FitResult:
        """Return the fitted estimator with its capabilities. `duration` is the training time."""
        return FitResult(
            self,
            self,
            duration,
            vars(self).get("parameter_count_"),
            FitMetadata(self.get_selected_params()),
            formula_builder=self.build_formula,
        )

    def get_selected_params(self) -> JsonObject:
        """Return the hyperparameters that `fit` selected automatically."""
        return {}

    def _fit(self, x: Array, y: Array, groups: Any) -> None:
        raise NotImplementedError

    def _refit(self, x: Array, y: Array, groups: Any, full_fit: Self) -> None:
        self._fit(x, y, groups)

    def _predict(self, x: Array) -> Array:
        raise NotImplementedError

    def _build_formula(self, variables: Sequence[str]) -> Expression | None:
        return None


@dataclass(frozen=True)
class BoundingBox:
    """The axis-aligned bounding box of the training inputs."""

    center: Array
    half_width: Array

    @classmethod
    def from_points(cls, x: Array) -> BoundingBox:
        """Return the box around the rows of `x`. A constant column gets a half-width of 1."""
        columns = np.ascontiguousarray(x.T)  # NumPy is slow to reduce across short rows
        low, high = columns.min(axis=1), columns.max(axis=1)
        return cls((low + high) / 2, np.where(high > low, (high - low) / 2, 1.0))

    def normalize_points(self, x: Array) -> Array:
        """Rescale `x` so that the box maps onto [-1, 1] in every input."""
        return (x - self.center) / self.half_width


def solve_least_squares(design: Array, y: Array) -> Array:
    """Return the minimum-norm least-squares solution of `design @ coefficients = y`."""
    return np.asarray(linalg.lstsq(design, y, cond=1e-14)[0])


def select_by_one_standard_error(squared_errors: Sequence[Array], y: Array) -> int:
    """Return the index of the first candidate within one standard error of the best.

    `squared_errors` has the held-out errors of each candidate, simplest first.
    """
    with np.errstate(all="ignore"):
        best = int(np.nan_to_num([errors.mean() for errors in squared_errors], nan=np.inf).argmin())
        round_off = float(1e-27 * y.var() + 1e-30 * np.mean(y**2))
        tied_indices = (
            index
            for index, errors in enumerate(squared_errors)
            if is_within_standard_error(errors, squared_errors[best], round_off)
        )
        return next(tied_indices, best)
