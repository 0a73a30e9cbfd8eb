"""Where a fit can be trusted, and the reason wherever it cannot."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array, compute_rms
from ...core.horizon_probes import PROBE_DISTANCES
from .error_growth import ErrorGrowth
from .prediction_intervals import Location, PredictionIntervals

# Errors tend to grow faster beyond the real boundary than beyond that of an edge fold.
_HORIZON_MARGIN = 1.4
_MAX_DISTANCE_FACTOR = 1.1  # times the largest distance that a region's folds validate
_MAX_OFF_MANIFOLD = 0.5
_LEVEL = 0.9  # of the intervals that must be finite at a trusted row


class TrustModel:
    """Judges whether a model's error is within `tolerance` standard deviations of the target."""

    def __init__(self, intervals: PredictionIntervals, tolerance: float) -> None:
        self._intervals, self._data = intervals, intervals.data
        self._max_error = tolerance * self._data.target_std
        self._growth = ErrorGrowth(self._data.model_errors, 0.5, must_be_significant=True)
        self._error_margin = self._compute_error_margin()

    def explain_rows(self, x: Any, variables: Sequence[str]) -> Any:
        """Return an array of the first reason not to trust each row of `x`, or "" for none."""
        reasons = np.full(len(x), "", object)
        with np.errstate(all="ignore"):
            for is_failing, reason in self._iter_checks(x, variables):
                reasons[is_failing & (reasons == "")] = reason
        return reasons

    def estimate_horizon(self) -> tuple[float | None, bool]:
        """Return the horizon, and whether it is only a lower bound.

        The horizon is the distance that all inputs can be extrapolated at once, or None if there
        are no edge folds. It is a lower bound if the calibration data end there.
        """
        if not len(self._growth.max_distances):
            return None, False
        max_distance = float(_MAX_DISTANCE_FACTOR * self._growth.max_distances.min())
        distances = np.append(PROBE_DISTANCES[max_distance > PROBE_DISTANCES], max_distance)
        by_region = self._growth.compute_growth_by_region(distances[:, None])
        by_axis: dict[int, Array] = {}
        for sides, growth in zip(self._data.regions.side_groups, by_region.T, strict=True):
            for axis, _ in sides:
                by_axis[axis] = np.maximum(by_axis.get(axis, 0), growth)
        failing = distances[np.linalg.norm(list(by_axis.values()), axis=0) > self._error_margin]
        return (float(failing[0]), False) if failing.size else (max_distance, True)

    def _iter_checks(self, x: Any, variables: Sequence[str]) -> Iterator[tuple[Any, str]]:
        """Yield masks of untrusted rows with their reasons, the most specific first."""
        location = self._intervals.locate_rows(x)
        yield from self._iter_unknown_value_checks(x, location, variables)
        yield (
            location.support.off_manifold > _MAX_OFF_MANIFOLD,
            "the inputs break a relation that holds among the training rows",
        )
        yield True, "the error in range exceeds horizon_tolerance" * (self._error_margin < 0)
        growth = self._growth.compute_growth(location.region_distances, location.support.neighbor)
        is_inaccurate = growth > self._error_margin
        excess = np.maximum(-location.points, location.points - 1) * ~self._is_category
        is_untested = excess > self._compute_tested_distances(location.points)
        for axis, name in enumerate(variables):
            yield (
                is_untested[:, axis],
                f"{name} is further outside its training range than any fold",
            )
        for axis, name in enumerate(variables):
            is_furthest = (excess.argmax(axis=1) == axis) & (
                excess[:, axis] > location.support.neighbor
            )
            yield (
                is_inaccurate & is_furthest,
                f"extrapolating {name} this far exceeds horizon_tolerance",
            )
        yield is_inaccurate, "the distance to the nearest training row exceeds horizon_tolerance"
        low, high = self._intervals.compute_bounds(x, _LEVEL)
        yield np.isinf(high), "the prediction interval is infinite"
        shifts = (low + high) / 2 - self._intervals.fit_result.predict(x)
        yield (
            np.abs(shifts) > self._max_error,
            "models that fit the training rows as well differ by more than horizon_tolerance",
        )

    def _iter_unknown_value_checks(
        self, x: Any, location: Location, variables: Sequence[str]
    ) -> Iterator[tuple[Any, str]]:
        for axis in np.flatnonzero(location.is_unknown.any(axis=0)).tolist():
            name, is_unknown = variables[axis], location.is_unknown[:, axis]
            if self._is_category[axis]:
                yield is_unknown, f"{name} has a category that is absent or too rare in training"
            else:
                mask = location.is_unknown & (np.arange(len(variables)) == axis)
                errors = self._intervals.compute_masking_quantiles(x, mask, 0.5)
                yield (
                    errors > self._max_error,
                    f"{name} is missing, and the prediction depends on it",
                )

    @property
    def _is_category(self) -> Any:
        return self._data.regions.scaler.is_category

    def _compute_tested_distances(self, points: Array) -> Array:
        """Return how far the folds validate each input, on the side of each of `points`."""
        tested = np.zeros((points.shape[1], 2))
        regions = zip(self._data.regions.side_groups, self._growth.max_distances, strict=True)
        for sides, distance in regions:
            for axis, sign in sides:
                tested[axis, int(sign > 0)] = _MAX_DISTANCE_FACTOR * distance
        return np.where(points > 0, tested[:, 1], tested[:, 0])

    def _compute_error_margin(self) -> float:
        """Return the allowed growth of the median error, negative if the fit fails in range.

        The errors include noise, which is not model error and has only an upper bound.
        """
        if not len(errors := self._data.model_errors.inside_errors):
            return -1.0
        target_std = self._data.target_std
        noise_variance = min(
            min(self._data.max_noise_std, target_std) ** 2 * (1 + 4 / len(errors) ** 0.5),
            target_std**2 / 1.1,  # above this, the fit explains almost no variance
        )
        min_model_error = max(compute_rms(errors) ** 2 - noise_variance, 0) ** 0.5
        model_error = max(min_model_error, min(self._growth.baseline, self._max_error) / 2)
        return float(self._max_error - model_error) / _HORIZON_MARGIN
