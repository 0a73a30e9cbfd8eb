"""Fitting a model to the logarithms of inputs that span decades."""

from dataclasses import replace

from ...core.arrays import compute_absolute_errors, compute_rms, is_within_standard_error
from ...core.log_transform import to_log_scale
from ...core.timer import Duration
from ..interfaces import FitFunction, FitRequest, FitResult
from ..selection.splitters import make_random_folds

_MIN_VALIDATION_SAMPLE_COUNT = 10


def fit_log_scale(fit: FitFunction, request: FitRequest) -> FitResult:
    """Call `fit` with each `log` input replaced by its logarithm."""
    if not any(request.log_mask):
        return fit(request)
    fitted = fit(replace(request, x=to_log_scale(request.x, request.log_mask), log_mask=()))
    return replace(fitted, log_mask=request.log_mask)


def fit_best_scale(fit: FitFunction, request: FitRequest, *, prefer_raw: bool) -> FitResult:
    """Call `fit` on the logarithms or on the raw inputs, whichever is better on a held-out fold.

    If `prefer_raw` is true, the raw inputs also win a statistical tie.
    """
    can_validate = any(request.log_mask) and len(request.y) >= _MIN_VALIDATION_SAMPLE_COUNT
    folds = make_random_folds(request, min_validation_count=1) if can_validate else []
    if not folds:
        return fit_log_scale(fit, request)
    train, validation = map(request.select_rows, folds[0])
    trials = [fit_log_scale(fit, replace(train, log_mask=mask)) for mask in (request.log_mask, ())]
    log_errors, raw_errors = (
        compute_absolute_errors(trial.predict(validation.x), validation.y) for trial in trials
    )
    round_off = 1e-16 * float(validation.y.var())
    is_tie = prefer_raw and is_within_standard_error(raw_errors**2, log_errors**2, round_off)
    use_raw = is_tie or compute_rms(raw_errors) < compute_rms(log_errors)
    fitted = fit_log_scale(fit, replace(request, log_mask=()) if use_raw else request)
    durations = [trial.duration for trial in (*trials, fitted) if trial.duration]
    return replace(fitted, duration=sum(durations, Duration()))
