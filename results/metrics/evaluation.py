"""A fitted model's errors on one seed's samples, from which all metrics are computed."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import numpy as np

from ...core.arrays import (
    MAX_ERROR,
    Array,
    Function,
    compute_absolute_errors,
    compute_interval_scores,
    compute_rms,
)
from ...core.samples import Samples
from ...core.timer import Duration
from .horizon import find_horizon


@final
class PredictionErrors:
    """The errors of a model's predictions on one set of points."""

    def __init__(self, predictions: Array, y_true: Array, training_mean: float) -> None:
        self.predictions, self.y_true = predictions, y_true
        self.absolute_errors = compute_absolute_errors(predictions, y_true)
        self.rmse = compute_rms(self.absolute_errors)
        self.max_error = float(self.absolute_errors.max())
        self.mean_predictor_rmse = compute_rms(y_true - training_mean)
        self.target_rms = compute_rms(y_true)

    def normalize_rmse(self, scale: float) -> float | None:
        """Return the RMSE divided by `scale`, or None if `scale` is zero."""
        return min(self.rmse / scale, MAX_ERROR) if scale else None


class UncertaintyEstimates(NamedTuple):
    """A fitted model's prediction intervals and estimated horizon."""

    level: float
    bounds: Callable[[Any], tuple[Array, Array]]
    support_distances: Callable[[Any], Array]  # to the training rows, as the intervals measure it
    horizon: float | None
    horizon_is_lower_bound: bool


@final
class IntervalScores:
    """The scores of prediction intervals on one set of points.

    An infinite interval always covers, so `coverage` is meaningful only with `infinite_share`.
    """

    def __init__(self, uncertainty: UncertaintyEstimates, x: Any, y_noisy: Array) -> None:
        low, high = uncertainty.bounds(x)
        self.is_covered, self.is_infinite = (low <= y_noisy) & (y_noisy <= high), np.isinf(high)
        self.coverage = float(self.is_covered.mean())
        self.infinite_share = float(self.is_infinite.mean())
        self.median_width = float(np.median(np.minimum(high - low, MAX_ERROR)))
        self.score = float(compute_interval_scores(low, high, y_noisy, uncertainty.level).mean())


class Evaluation:
    """The errors, timings and horizon of `predict` on `samples`.

    `inside` and `holdout` score the same in-range points, against noise-free and noisy targets.
    `outside` scores the extrapolation points. Each is None if `samples` lacks those points.
    """

    def __init__(
        self,
        predict: Function,
        samples: Samples,
        train_predictions: Array | None,
        fit_duration: Duration | None,
        setup_duration: Duration,
        horizon_tolerance: float,
    ) -> None:
        self.fit_duration, self.setup_duration = fit_duration, setup_duration
        self.samples, self.target_std = samples, samples.target_std
        self.horizon_threshold = horizon_tolerance * self.target_std
        y_mean = float(samples.train.y.mean())
        self.inside = self.holdout = self.outside = self.predict_duration = None
        if samples.inside and samples.holdout_y is not None:
            start = Duration.read_clocks()
            predictions = predict(samples.inside.x)
            self.predict_duration = Duration.measure_since(start)
            self.inside = PredictionErrors(predictions, samples.inside.y, y_mean)
            self.holdout = PredictionErrors(predictions, samples.holdout_y, y_mean)
        if train_predictions is None:
            has_same_inputs = samples.inside and samples.inside.x is samples.train.x
            train_predictions = predictions if has_same_inputs else predict(samples.train.x)
        self.train = PredictionErrors(train_predictions, samples.train.y, y_mean)
        if samples.outside:
            self.outside = PredictionErrors(predict(samples.outside.x), samples.outside.y, y_mean)
        probes = samples.horizon_probes
        self.horizon = find_horizon(predict, probes, self.horizon_threshold) if probes else None
        self.uncertainty: UncertaintyEstimates | None = None
        self.intervals_inside: IntervalScores | None = None
        self.intervals_outside: IntervalScores | None = None

    def score_intervals(self, uncertainty: UncertaintyEstimates) -> None:
        """Score the prediction intervals of `uncertainty` against the noisy targets."""
        self.uncertainty = uncertainty
        inside, outside = self.samples.inside, self.samples.outside
        if inside and self.holdout:
            self.intervals_inside = IntervalScores(uncertainty, inside.x, self.holdout.y_true)
        if outside:
            y_noisy = outside.y if self.samples.outside_y is None else self.samples.outside_y
            self.intervals_outside = IntervalScores(uncertainty, outside.x, y_noisy)

    def find_max_error_in_range(self) -> tuple[Any, float]:
        """Return the in-range input row with the largest error, and that error.

        The start points of the horizon probes are included, since test points never reach a corner.
        """
        points = self.samples.inside or self.samples.train
        errors = (self.inside or self.train).absolute_errors
        if self.horizon and (probes := self.samples.horizon_probes):
            edge_errors = (
                np.minimum(self.horizon.boundary_errors, MAX_ERROR) * probes.starts_in_range
            )
            if edge_errors.max() > errors.max():
                return probes.start_points[[edge_errors.argmax()]], float(edge_errors.max())
        return points.x.take([errors.argmax()], axis=0), float(errors.max())
