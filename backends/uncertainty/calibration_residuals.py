"""Calibration data: the errors of a model, and of reference models, on the training rows' folds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.arrays import MAX_ERROR, Array, compute_absolute_errors, compute_rms
from ...core.errors import Diverged
from ...core.timer import Duration
from ..fitting import SupportsFit, fit_model
from ..interfaces import FitRequest, FitResult
from ..models.base import Model
from ..models.boosting import SMALL_BOOSTING
from ..models.polynomial import Polynomial
from ..models.spline import Spline
from ..selection.consensus import compute_consensus, compute_region_weights
from ..selection.regions import MIN_ROW_COUNT_FOR_REUSE, FoldPredictions, RegionalFolds, Regions
from .error_growth import ValidationErrors
from .local_errors import LocalErrors
from .training_support import TrainingSupport

# They are fast, and extrapolate in different ways: as a constant, a line and a power.
_REFERENCE_MODELS = (SMALL_BOOSTING, Spline(), Spline(scale="log"))
# A polynomial continues a steepening trend. It only diverges on noisier data, or on fewer levels.
_MAX_POLYNOMIAL_NRMSE, _MIN_POLYNOMIAL_LEVEL_COUNT = 0.1, 20
_MAX_SAMPLE_ROW_COUNT = 1000


@dataclass(frozen=True)
class CalibrationData:
    """The data that calibrate the prediction intervals of one output."""

    regions: Regions
    training_support: TrainingSupport
    sample_x: Any  # some of the training rows
    references: list[FitResult]
    weights: Array  # (1 + regions, 1 + references); column 0 is the model's
    model_errors: ValidationErrors
    consensus_errors: ValidationErrors
    local_errors: LocalErrors
    target_std: float
    max_abs_target: float
    max_noise_std: float  # an upper bound on the standard deviation of the noise
    refit_error: str | None  # from the first failed refit, which makes some intervals infinite


def collect_calibration_data(
    model: SupportsFit, request: FitRequest, fitted: FitResult
) -> list[CalibrationData]:
    """Refit `model` on folds of `request`, and return calibration data for each output of `fitted`.

    If `model` is a search, only its selected model is refitted.
    """
    request = replace(request, record_snapshots=False)
    model = fitted.selected_model or model
    if fitted.per_output_fits and not fitted.selected_model:
        return [
            collect_calibration_data(model, request.select_output(i), fitted.select_output(i))[0]
            for i in range(len(fitted.per_output_fits))
        ]
    folds = RegionalFolds(request, is_encoded=bool(fitted.encoder or model.is_self_contained))
    predictions = _cross_validate_model(model, request, fitted, folds)
    support = TrainingSupport(folds.points, folds.regions.scaler.is_category, folds.random_folds)
    return [
        _calibrate_output(request, index, folds, predictions, support)
        for index in range(predictions.values.shape[1])
    ]


def count_refits(request: FitRequest) -> int:
    """Return how many refits of the model the calibration of one fit makes."""
    return len(RegionalFolds(request).folds)


def _cross_validate_model(
    model: SupportsFit, request: FitRequest, fitted: FitResult, folds: RegionalFolds
) -> FoldPredictions:
    if (values := fitted.fold_predictions) is not None:
        return FoldPredictions(values[:, None], np.ones((len(values), 1)), Duration(), None)
    probe_x = request.select_rows([0, -1]).x
    probe_predictions = fitted.predict(probe_x)
    can_reuse = len(request.y) >= MIN_ROW_COUNT_FOR_REUSE or fitted.is_law
    predictions = folds.cross_validate(model, fitted if can_reuse else None)
    if not np.array_equal(fitted.predict(probe_x), probe_predictions, equal_nan=True):
        # The user's `train` reuses one object, which the refits changed. A full fit restores it.
        with fit_model(model, request):
            pass
    return predictions


def _calibrate_output(
    request: FitRequest,
    index: int,
    folds: RegionalFolds,
    predictions: FoldPredictions,
    support: TrainingSupport,
) -> CalibrationData:
    request = request.select_output(index) if request.y.ndim > 1 else request
    sample = request.select_rows(np.arange(len(request.y))[:_MAX_SAMPLE_ROW_COUNT])
    y, is_inside = request.y[folds.row_indices], folds.region_indices == 0
    rows, inside_values = folds.row_indices[is_inside], predictions.values[is_inside, index]
    max_noise_std = _estimate_max_noise_std(folds.points[rows], y[is_inside] - inside_values)
    suits_polynomial = (
        not support.has_constraints
        and bool(max_noise_std < _MAX_POLYNOMIAL_NRMSE * request.y.std())
        and all(
            len(np.unique(column)) >= _MIN_POLYNOMIAL_LEVEL_COUNT
            for column in folds.points[:_MAX_SAMPLE_ROW_COUNT].T
        )
    )
    references = _fit_references([*_REFERENCE_MODELS, *[Polynomial()] * suits_polynomial], sample)
    values = np.column_stack([
        predictions.values[:, index],
        *(
            folds.cross_validate(model, None, index, max_train_count=len(sample.y)).values
            for model, _ in references
        ),
    ])  # fmt: skip
    weights = compute_region_weights(folds, values, request.y)
    consensus = compute_consensus(values, weights[folds.region_indices])
    # Where the model's refit failed, nothing is known about its errors.
    consensus = (
        np.where(values[:, 0] == MAX_ERROR, MAX_ERROR, consensus)
        if predictions.refit_error
        else consensus
    )
    model_errors, consensus_errors = (
        ValidationErrors(
            compute_absolute_errors(column, y),
            folds.region_indices,
            folds.fold_indices,
            folds.distances,
        )
        for column in (values[:, 0], consensus)
    )
    return CalibrationData(
        regions=folds.regions,
        training_support=support,
        sample_x=sample.x,
        references=[fit for _, fit in references],
        weights=weights,
        model_errors=model_errors,
        consensus_errors=consensus_errors,
        local_errors=LocalErrors(
            request.select_rows(rows),
            folds.regions.scaler,
            inside_values,
            predictions.stds[is_inside, index],
        ),
        target_std=float(request.y.std() or abs(request.y[0]) or 1),
        max_abs_target=float(np.abs(request.y).max()),
        max_noise_std=max_noise_std,
        refit_error=predictions.refit_error,
    )


def _fit_references(
    models: Sequence[Model], request: FitRequest
) -> Sequence[tuple[SupportsFit, FitResult]]:
    """Return the `models` that support `request`, each with its fit."""
    references: list[tuple[SupportsFit, FitResult]] = []
    for model in models:
        if not model.get_skip_reason("sklearn", len(request.y), request.encoded_input_count):
            with suppress(Diverged), fit_model(model, replace(request, backend="sklearn")) as fit:
                references.append((model, fit.model))
    return references


def _estimate_max_noise_std(points: Array, residuals: Array) -> float:
    """Estimate the noise from the residual differences of nearest neighbors.

    The result is an upper bound, since the differences also contain some of the model's error.
    """
    from scipy.spatial import KDTree  # slow to import

    points, rows = np.unique(points, axis=0, return_index=True)
    if len(rows) < 2:
        return MAX_ERROR
    neighbor_rows = rows[KDTree(points).query(points, k=2)[1][:, 1]]
    return compute_rms(residuals[rows] - residuals[neighbor_rows]) / 2**0.5
