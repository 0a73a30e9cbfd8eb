"""The consensus of several models: a trimmed mean, weighted by their errors in each region."""

import numpy as np

from ...core.arrays import Array, compute_absolute_errors
from .regions import RegionalFolds
from .splitters import Indices

_MAX_ERROR_RATIO = 4  # a model has no weight where its RMSE exceeds the best by this factor
# Weights are inverse powers of the RMSE. Edge folds predict the errors outside only roughly.
_INSIDE_EXPONENT, _OUTSIDE_EXPONENT = 3, 1
_TRIMMED_FRACTION = 0.35  # of the weight, at each end, so that one model's divergence has no effect
_RELATIVE_RMSE_FLOOR = 1e-10  # a lower RMSE, relative to the target's spread, counts as exact

DOMINANT_WEIGHT = 1 - _TRIMMED_FRACTION  # a model with this weight determines the consensus alone


def _compute_fold_rmses(errors: Array, fold_indices: Indices, y: Array) -> Array:
    """Return the (folds, models) RMSEs of the (rows, models) `errors`. All exact fits are equal."""
    starts = np.flatnonzero(np.diff(fold_indices, prepend=-1))
    means = np.add.reduceat(errors**2, starts) / np.bincount(fold_indices)[:, None]
    return np.asarray(np.sqrt(means).clip(_RELATIVE_RMSE_FLOOR * (y.std() or 1)))


def compute_region_weights(folds: RegionalFolds, predictions: Array, y: Array) -> Array:
    """Return the (1 + regions, models) weights for the (rows, models) `predictions` on `folds`."""
    errors = compute_absolute_errors(predictions, y[folds.row_indices, None])
    log_rmses = np.log(_compute_fold_rmses(errors, folds.fold_indices, y))
    fold_regions = folds.region_indices[np.searchsorted(folds.fold_indices, range(len(log_rmses)))]
    weights = np.ones((1 + len(folds.regions.side_groups), predictions.shape[1]))
    for region in np.unique(fold_regions):
        means = log_rmses[fold_regions == region].mean(axis=0)
        ratios = np.exp(means.min() - means)
        exponent = _OUTSIDE_EXPONENT if region else _INSIDE_EXPONENT
        weights[region] = ratios**exponent * (ratios > 1 / _MAX_ERROR_RATIO)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def compute_consensus(predictions: Array, weights: Array) -> Array:
    """Return the weighted, trimmed mean of each row. Both arguments have shape (n, models)."""
    order = predictions.argsort(axis=1)
    cumulative = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    retained = np.diff(
        cumulative.clip(_TRIMMED_FRACTION, DOMINANT_WEIGHT), axis=1, prepend=_TRIMMED_FRACTION
    )
    retained /= retained.sum(axis=1, keepdims=True)
    return np.asarray((retained * np.take_along_axis(predictions, order, axis=1)).sum(axis=1))
