"""Fitting a model to several outputs: jointly if it can, and otherwise once for each."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ...core.arrays import Array
from ...core.timer import Duration
from ..interfaces import FitFunction, FitRequest, FitResult


def fit_each_output(fit: FitFunction, request: FitRequest) -> FitResult:
    """Call `fit` once for each output."""
    if request.y.ndim == 1:
        return fit(request)
    fits = [fit(request.select_output(index)) for index in range(request.y.shape[1])]
    return FitResult(
        predictor=partial(_stack_predictions, fits),
        native=[fitted.native for fitted in fits],
        duration=sum((fitted.duration for fitted in fits if fitted.duration), Duration()),
        per_output_fits=fits,
    )


def try_joint_fit(fit: FitFunction, request: FitRequest) -> FitResult:
    """Call `fit` on all outputs, or on each if that fails. Users' code may support either."""
    if request.y.ndim > 1:
        with suppress(Exception):  # an error with another cause recurs below
            fitted = replace(fit(request), output_shape=request.y.shape[1:])
            fitted.predict(request.x[:2])
            return fitted
    return fit_each_output(fit, request)


def _stack_predictions(fits: Sequence[FitResult], x: Array) -> Array:
    return np.column_stack([fitted.predict(x) for fitted in fits])
