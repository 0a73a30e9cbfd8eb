"""A model of how the size of a fit's errors varies over its inputs."""

from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from ...core.arrays import Array, compute_interval_scores

_TREES_PER_FOLD, _MIN_LEAF_SIZE = 6, 8
_EXPONENTS = (0.0, 0.5, 0.8, 1.0)  # 0 makes the scale constant
_MAX_FEATURE = 1e30  # trees compute in float32


class ErrorScaleModel:
    """Randomized trees that predict the absolute `errors` from `features`, relative to their mean.

    They are cross-fitted over `fold_ids`, so `holdout_scales` does not depend on a row's own error.
    The exponent that gives the best 90% intervals then shrinks the scales towards a constant.
    """

    def __init__(self, features: Array, errors: Array, fold_ids: Any) -> None:
        self._trees: list[Any] = []
        self._exponent, self.holdout_scales = 0.0, np.ones(len(errors))
        if len(errors) < 4 * _MIN_LEAF_SIZE or not np.ptp(fold_ids):
            return
        errors = errors / errors.mean() + 1e-6
        scales = np.empty(len(errors))
        for fold_id in np.unique(fold_ids).tolist():
            is_holdout = fold_ids == fold_id
            trees = ExtraTreesRegressor(
                _TREES_PER_FOLD, min_samples_leaf=_MIN_LEAF_SIZE, random_state=fold_id
            ).fit(_to_float32(features[~is_holdout]), errors[~is_holdout])
            scales[is_holdout] = _predict_mean(trees.estimators_, features[is_holdout])
            self._trees += trees.estimators_

        def score_exponent(exponent: float) -> float:
            half_widths = scales**exponent * np.quantile(errors / scales**exponent, 0.9)
            return float(compute_interval_scores(-half_widths, half_widths, errors, 0.9).mean())

        self._exponent = min(_EXPONENTS, key=score_exponent)
        self.holdout_scales = scales**self._exponent

    def predict_scales(self, features: Array) -> Array:
        """Return the relative size of the errors at each row of `features`."""
        if not self._exponent:
            return np.ones(len(features))
        return _predict_mean(self._trees, features) ** self._exponent


def _predict_mean(trees: list[Any], features: Array) -> Array:
    # A forest's own `predict` takes milliseconds even for one row.
    values = _to_float32(features)
    return np.asarray(sum(tree.predict(values, check_input=False) for tree in trees) / len(trees))


def _to_float32(features: Array) -> Any:
    return np.ascontiguousarray(features.clip(-_MAX_FEATURE, _MAX_FEATURE), np.float32)
