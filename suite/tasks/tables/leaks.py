"""Finding the training rows that a test table repeats, even if it stores fewer digits."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ....core.arrays import Array
from ....core.columns import Column, Frame, is_categorical, to_float_array
from .row_ordering import factorize_rows, to_sort_key

_MAX_TOLERANCE = 0.01  # of a column's standard deviation; a coarser step is real discreteness
_SAMPLE_SIZE = 2000
_SECONDS_PER_YEAR = 365 * 86_400


def find_leaks(
    frame: Frame, is_training: Any, is_scored: Any, columns: Sequence[str], *, are_groups: bool
) -> Any:
    """Return a mask of the training rows that match a scored row in `columns`.

    If `are_groups` is true, every match leaks. Otherwise one match leaks per scored row.
    """
    sort_keys = [_match_precision(frame[name], is_training, is_scored) for name in columns]
    row_ids = factorize_rows(sort_keys, np.arange(len(frame)))
    scored_counts = np.bincount(row_ids[is_scored], minlength=len(frame))[row_ids]
    duplicate_ranks = pd.Series(is_training).groupby(row_ids).cumsum().to_numpy() - 1
    return is_training & (scored_counts > (0 if are_groups else duplicate_ranks))


def _match_precision(column: Column, is_training: Any, is_scored: Any) -> Array:
    """Return the sort keys of `column`, with the more precise subset snapped to the other one.

    A value is replaced by the nearest coarse value if that is within its rounding error.
    """
    values = to_sort_key(column)
    masks = [mask & np.isfinite(values) for mask in (is_training, is_scored)]
    if is_categorical(column) or not all(mask.any() for mask in masks):
        return values
    max_error = _MAX_TOLERANCE * values[masks[0]].std()
    errors = [_estimate_rounding_error(column[mask], max_error) for mask in masks]
    coarse_index = int(np.argmax([np.median(error) for error in errors]))
    levels, first_indices = np.unique(values[masks[coarse_index]], return_index=True)
    fine_values = values[masks[1 - coarse_index]]
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, fine_values)
    is_close = np.abs(fine_values - levels[nearest]) <= errors[coarse_index][first_indices][nearest]
    values[masks[1 - coarse_index]] = np.where(is_close, levels[nearest], fine_values)
    return values


def _estimate_rounding_error(column: Column, max_error: float) -> Array:
    """Return each value's possible rounding error, from the digits that the column uses."""
    values = to_float_array(column)
    if column.dtype.kind == "M":  # files store whole seconds, or milliseconds in Excel
        seconds = 1e-3 if column.dt.microsecond.any() else 1.0
        return np.full(len(values), min(seconds / _SECONDS_PER_YEAR, max_error))
    sample = [value for value in values[:: 1 + len(values) // _SAMPLE_SIZE].tolist() if value]
    decimals = [Decimal(repr(value)).normalize().as_tuple() for value in sample]
    digit_count = min(max((len(decimal.digits) for decimal in decimals), default=1), 15)
    last_exponent = min((int(decimal.exponent) for decimal in decimals), default=0)
    with np.errstate(all="ignore"):
        is_float32 = digit_count in (7, 8, 9) or np.array_equal(values.astype(np.float32), values)
        exponents = np.maximum(np.floor(np.log10(np.abs(values))) + 1 - digit_count, last_exponent)
    errors = np.maximum(0.51 * 10.0**exponents, np.abs(values) * (1.2e-7 if is_float32 else 1e-15))
    return np.asarray(np.minimum(errors, np.maximum(max_error, 1e-15 * np.abs(values))))
