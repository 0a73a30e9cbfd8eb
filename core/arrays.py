"""Array type aliases and basic error measures."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Function = Callable[[Array], Array]  # maps points of shape (n, inputs) to values

MAX_ERROR = 1e150  # replaces overflow and NaN; its square is still finite


class Points(NamedTuple):
    """Inputs `x` and their target values `y`."""

    x: Any  # (n, inputs): an array, or a DataFrame for a task that names its `inputs`
    y: Array  # (n,), or (n, outputs) for a multi-output task


def compute_absolute_errors(predictions: Array, y_true: Array) -> Array:
    """Return `|predictions - y_true|`, with NaN and larger values replaced by `MAX_ERROR`."""
    with np.errstate(all="ignore"):
        return np.fmin(np.abs(predictions - y_true), MAX_ERROR)


def compute_rms(values: Array) -> float:
    """Return the root mean square of `values`."""
    return float(np.sqrt(np.vdot(values, values) / values.size))


def infer_dtype(values: Array) -> str:
    """Return "float32" if `values` were rounded to single precision, and otherwise "float64"."""
    with np.errstate(all="ignore"):
        rounded = values[np.isfinite(values)].astype(np.float32)
    # Small integers are exact in float32 too, but their lowest mantissa bits are zero.
    uses_low_bits = len(np.unique(rounded[rounded.view(np.uint32) & 0xF > 0])) > 2
    is_exact = np.array_equal(rounded, values[np.isfinite(values)])
    return "float32" if is_exact and uses_low_bits else "float64"


def is_within_standard_error(
    squared_errors: Array, best_squared_errors: Array, round_off: float = 0.0
) -> bool:
    """Apply the one-standard-error rule to two models' squared errors on the same rows.

    Return whether the mean of `squared_errors - best_squared_errors` is at most its standard error
    plus `round_off`.
    """
    excess = squared_errors - best_squared_errors
    # One outlier inflates the standard error as much as the mean, hence the second bound.
    tolerance = min(excess.std() / np.sqrt(len(excess)), best_squared_errors.mean() / 2)
    return bool(excess.mean() <= tolerance + round_off)


def compute_interval_scores(low: Array, high: Array, y_true: Array, level: float) -> Array:
    """Return each row's Winkler score: the width, plus 2 / (1 - level) times any miss."""
    misses = np.maximum(low - y_true, y_true - high).clip(0)
    return np.asarray(np.minimum(high - low + 2 / (1 - level) * misses, MAX_ERROR))
