"""Error quantiles in range: conformal, with a scale that follows uneven noise."""

from math import ceil
from typing import Any

import numpy as np

from ...core.arrays import Array, compute_absolute_errors
from ..interfaces import FitRequest, FitResult
from ..selection.input_scaler import InputScaler
from ..selection.regions import clip_predictions
from ..selection.splitters import assign_folds

_MIN_COMPLETE_FRACTION = 0.2  # with fewer complete rows, incomplete ones calibrate too
_MAX_MASKED_ROW_COUNT = 200
# The error scale, and any search result that the refits reuse, have seen the validation rows.
_OPTIMISM_FACTOR = 1.03


def compute_conformal_quantile(scores: Array, level: float) -> float:
    """Return the conformal quantile of `scores`, or inf if there are too few for `level`."""
    rank = ceil(level * (len(scores) + 1) - 1e-9)
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else np.inf


class LocalErrors:
    """The errors of out-of-fold `predictions` for `rows`, with predictive deviations `stds`."""

    def __init__(
        self, rows: FitRequest, scaler: InputScaler, predictions: Array, stds: Array
    ) -> None:
        from ..estimators.error_scale import ErrorScaleModel  # imports scikit-learn

        is_complete = ~scaler.find_unknown_values(rows.x).any(axis=1)
        used = np.flatnonzero(
            is_complete | (is_complete.sum() < _MIN_COMPLETE_FRACTION * len(rows.y))
        )
        rows, predictions = rows.select_rows(used), predictions[used]
        # For each input, whether the errors already include the effect of its unknown values.
        self.includes_unknown_values = scaler.find_unknown_values(rows.x).any(axis=0)
        self._target_origin = rows.y[:1].sum()
        self._target_scale = float(np.abs(rows.y - self._target_origin).max(initial=0) or 1)
        errors = compute_absolute_errors(predictions, rows.y) / stds[used].clip(1e-150)
        features = self._build_features(scaler(rows.x), predictions)
        self._scale_model = ErrorScaleModel(
            features, errors, assign_folds(rows) if len(used) else used
        )
        self._scores = _OPTIMISM_FACTOR * errors / self._scale_model.holdout_scales

    def compute_quantiles(
        self, points: Array, predictions: Array, stds: Any, level: float
    ) -> Array:
        """Return the `level` quantile of the absolute error at each of the scaled `points`."""
        scales = self._scale_model.predict_scales(self._build_features(points, predictions))
        return np.asarray(compute_conformal_quantile(self._scores, level) * scales * stds)

    def _build_features(self, points: Array, predictions: Array) -> Array:
        # Noise often grows with the target, so the prediction has twice an input's weight.
        scaled = (clip_predictions(predictions) - self._target_origin) / self._target_scale
        return np.column_stack([points, scaled, scaled])


def measure_masking_errors(
    fitted: FitResult, scaler: InputScaler, sample_x: Any, axis: int, unknown_value: Any
) -> Array:
    """Return how much predictions change if input `axis` of `sample_x` becomes `unknown_value`.

    `unknown_value` is a one-row column. A category gives one change for each of its levels.
    """
    rows = np.flatnonzero(~scaler.find_unknown_values(sample_x)[:, axis])
    if scaler.is_category[axis]:
        rows = rows[np.unique(scaler(sample_x)[rows, axis], return_index=True)[1]]
    x = sample_x.take(rows[:_MAX_MASKED_ROW_COUNT])
    masked = x.copy()
    masked.isetitem(axis, unknown_value.repeat(len(x)).array)
    return compute_absolute_errors(fitted.predict(masked), fitted.predict(x))
