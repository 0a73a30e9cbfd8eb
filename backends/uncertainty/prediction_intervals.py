"""Prediction intervals: conformal in range, and outside centered on a consensus of models."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ..interfaces import FitResult
from ..selection.consensus import compute_consensus
from ..selection.regions import clip_predictions
from .calibration_residuals import CalibrationData
from .error_growth import ErrorGrowth
from .local_errors import compute_conformal_quantile, measure_masking_errors
from .training_support import SupportDistances

_MAX_DISTANCE = 20  # in widths of the training range; intervals are infinite beyond it

# The weights of the terms whose squares sum to the squared half-width outside. These constants
# were tuned for the interval score, on the development tables and formulas of docs/figures.md.
_GROWTH_WEIGHT, _SPREAD_WEIGHT, _SHIFT_WEIGHT, _DISTANCE_WEIGHT = 0.9, 0.9, 0.3, 0.3
_NEIGHBOR_WEIGHT, _CONSTRAINT_WEIGHT = 0.7, 0.3  # convert each distance to that of a gap
_MAX_RELATIVE_GROWTH = 2.5  # in standard deviations of the target, per width of distance plus one
_MAX_DEVIATION = 2  # in standard deviations, so that one diverging model cannot dominate the spread
# A smooth target can leave its training range further than a noisy one. So both limits grow, up to
# 25-fold, as the 90% error in range falls between these multiples of the target's deviation.
_NOISY_ERROR, _PRECISE_ERROR = 0.3, 0.06
_MIN_MARGIN = 0.25  # of the half-width, on each side of the model's own prediction

_RELATIVE_HALF_WIDTH_FLOOR = 1e-14  # relative to the largest absolute target
_MAX_FINITE_HALF_WIDTH = 1e75  # a larger value results from a failed refit


class Location(NamedTuple):
    """Where each row lies relative to the training rows."""

    points: Array  # scaled
    is_unknown: Any  # (n, inputs): missing numbers and unseen categories
    region_distances: Array  # (n, regions)
    support: SupportDistances
    distances: Array  # the largest one; infinite for a new value of a constant input


class PredictionIntervals:
    """The prediction intervals of a fitted single-output model."""

    def __init__(self, fitted: FitResult, calibration_data: CalibrationData) -> None:
        self.fit_result, self.data = fitted, calibration_data
        self._growth_by_level: dict[float, ErrorGrowth] = {}
        self._masking_errors_by_axis: dict[int, Array] = {}
        error = self.data.consensus_errors.compute_inside_quantile(0.9) / self.data.target_std
        precision = _NOISY_ERROR / min(max(error, _PRECISE_ERROR), _NOISY_ERROR)
        self._error_scale = precision**2 * self.data.target_std

    def locate_rows(self, x: Any) -> Location:
        """Return the location of each row of `x`."""
        regions = self.data.regions
        points, is_unknown = regions.scaler(x), regions.scaler.find_unknown_values(x)
        with np.errstate(all="ignore"):
            support = self.data.training_support.compute_distances(points)
        # An imputed value says nothing about the distance to other rows.
        is_complete = ~is_unknown.any(axis=1)
        support = SupportDistances(*(np.where(is_complete, values, 0) for values in support))
        edge_distances = np.maximum(-points, points - 1)[:, ~regions.scaler.is_category]
        distances = np.max([edge_distances.max(axis=1, initial=0), *support[:2]], axis=0)
        return Location(points, is_unknown, regions.compute_distances(points), support, distances)

    @np.errstate(all="ignore")
    def compute_bounds(self, x: Any, level: float) -> tuple[Array, Array]:
        """Return the lower and upper bounds at each row of `x`, for coverage `level`."""
        location, predictions = self.locate_rows(x), self.fit_result.predict(x)
        stds = self.fit_result.predict_std(x)
        local = self.data.local_errors.compute_quantiles(
            location.points, predictions, 1 if stds is None else stds, level
        )
        local += _RELATIVE_HALF_WIDTH_FLOOR * np.maximum(self.data.max_abs_target, abs(predictions))
        half_widths = np.hypot(local, self.compute_masking_quantiles(x, location.is_unknown, level))
        shifts = np.zeros(len(predictions))
        if (rows := np.flatnonzero(location.distances > 0)).size:
            shifts[rows], increases = self._compute_extrapolation_terms(
                x.take(rows, axis=0), predictions[rows], local[rows], level
            )
            half_widths[rows] = np.hypot(half_widths[rows], increases)
        margins = _MIN_MARGIN * half_widths
        low = predictions + np.minimum(shifts - half_widths, -margins)
        high = predictions + np.maximum(shifts + half_widths, margins)
        if self.fit_result.rival_predictor:
            rival_low, rival_high = self._compute_rival_bounds(x, predictions, level)
            low, high = np.fmin(low, rival_low - margins), np.fmax(high, rival_high + margins)
        is_finite = (high - low < _MAX_FINITE_HALF_WIDTH) & (location.distances <= _MAX_DISTANCE)
        return np.where(is_finite, low, -np.inf), np.where(is_finite, high, np.inf)

    def compute_masking_quantiles(self, x: Any, is_unknown: Any, level: float) -> Array:
        """Return the `level` quantile of the error that the unknown values of each row add."""
        squares = np.zeros(len(is_unknown))
        is_uncalibrated = is_unknown & ~self.data.local_errors.includes_unknown_values
        for axis in np.flatnonzero(is_uncalibrated.any(axis=0)).tolist():
            rows = np.flatnonzero(is_unknown[:, axis])
            if axis not in self._masking_errors_by_axis:
                self._masking_errors_by_axis[axis] = measure_masking_errors(
                    self.fit_result,
                    self.data.regions.scaler,
                    self.data.sample_x,
                    axis,
                    x.iloc[rows[:1], axis],
                )
            squares[rows] += (
                compute_conformal_quantile(self._masking_errors_by_axis[axis], level) ** 2
            )
        return np.asarray(np.sqrt(squares))

    def _compute_rival_bounds(self, x: Any, predictions: Array, level: float) -> Array:
        """Return the (2, n) bounds of the central `level` of the model and its rivals."""
        assert self.fit_result.rival_predictor
        rivals = self.fit_result.rival_predictor(self.fit_result.transform_inputs(x))
        values = np.column_stack([clip_predictions(predictions), rivals])
        return np.nanquantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1).reshape(2, -1)

    def _compute_extrapolation_terms(
        self, x: Any, predictions: Array, local: Array, level: float
    ) -> tuple[Array, Array]:
        """Return the shift of the center from `predictions`, and the added half-width."""
        location = self.locate_rows(x)
        values = clip_predictions(
            np.column_stack([predictions, *(fit.predict(x) for fit in self.data.references)])
        )
        memberships = self.data.regions.compute_memberships(location.region_distances)
        # No fold shows which model is right off the manifold, so the weights even out there.
        evenness = (location.support.off_manifold[:, None] - 0.5).clip(0)
        weights = (1 - evenness) * (memberships @ self.data.weights) + evenness / values.shape[1]
        consensus = compute_consensus(values, weights)
        deviations = _saturate(values - consensus[:, None], _MAX_DEVIATION * self._error_scale)
        spreads = np.sqrt((weights * deviations**2).sum(axis=1))
        outside_fractions = np.maximum(1 - memberships[:, 0], location.support.off_manifold)
        shifts = outside_fractions * (consensus - values[:, 0])
        z = NormalDist().inv_cdf((1 + level) / 2)
        terms = [
            self._compute_growth(location, level),
            _SPREAD_WEIGHT * z * outside_fractions * spreads,
            _SHIFT_WEIGHT * z * shifts,
            _DISTANCE_WEIGHT * np.sqrt(location.distances) * local,
        ]
        return shifts, np.linalg.norm(terms, axis=0)

    def _compute_growth(self, location: Location, level: float) -> Array:
        """Return the error that the edge folds predict. It saturates at the target's own scale."""
        if level not in self._growth_by_level:
            self._growth_by_level[level] = ErrorGrowth(self.data.consensus_errors, level)
        neighbor, constraint, _ = location.support
        gaps = np.maximum(_NEIGHBOR_WEIGHT * neighbor, _CONSTRAINT_WEIGHT * constraint).clip(max=1)
        growth = self._growth_by_level[level].compute_growth(location.region_distances, gaps)
        limits = _MAX_RELATIVE_GROWTH * self._error_scale * (1 + location.distances)
        saturated = _saturate(_GROWTH_WEIGHT * growth, limits)
        return np.where(growth < _MAX_FINITE_HALF_WIDTH, saturated, np.inf)


def _saturate(values: Array, limits: Any) -> Array:
    """Return the magnitudes of `values`, smoothly bounded by `limits`."""
    return np.asarray(1 / np.hypot(1 / values, 1 / limits))
