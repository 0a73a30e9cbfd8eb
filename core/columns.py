"""Conversions of DataFrame columns. pandas is imported lazily, since most tasks have no table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Array

Frame = Any  # a pandas DataFrame
Column = Any  # a pandas Series

_NUMERIC_OBJECT_TYPES = ("floating", "integer", "mixed-integer-float", "decimal")


def is_categorical(column: Column) -> bool:
    """Return whether the dtype of `column` is not numeric, boolean, datetime or timedelta."""
    return column.dtype.kind not in "fiubMm"


def to_float_array(column: Column) -> Array:
    """Return `column` as floats: dates as decimal years, durations as seconds, missing as NaN."""
    if column.dtype.kind == "M":
        return to_decimal_years(column.to_numpy("datetime64[us]"))
    values = column.dt.total_seconds() if column.dtype.kind == "m" else column
    return np.asarray(values.to_numpy(np.float64, na_value=np.nan))


def to_decimal_years(dates: Any) -> Array:
    """Convert `datetime64` values to years with a fraction, such as 1990.5."""
    year = dates.astype("datetime64[Y]")
    second = np.timedelta64(1_000_000, "us")
    year_seconds = ((year + np.timedelta64(1, "Y")).astype("datetime64[us]") - year) / second
    return np.asarray(year.astype(np.int64) + 1970 + (dates - year) / second / year_seconds)


def factorize_column(column: Column) -> tuple[NDArray[np.intp], list[str]]:
    """Return a code for each row and the label of each code. Missing values have the label ""."""
    codes, values = column.factorize()
    labels, label_indices = np.unique([*map(str, values), ""], return_inverse=True)
    return label_indices[codes], labels.tolist()


def from_decimal_years(years: Array) -> Any:
    """Invert `to_decimal_years`: return UTC dates, rounded to 0.1 ms."""
    is_finite = np.isfinite(years)
    years_since_epoch = np.floor(np.where(is_finite, years, 1970)).astype(np.int64) - 1970
    start, end = (
        (years_since_epoch + offset).astype("datetime64[Y]").astype("datetime64[us]")
        for offset in (0, 1)
    )
    microseconds = np.where(is_finite, years % 1, 0) * (end - start).astype(np.int64)
    dates = start + microseconds.round(-2).astype(np.int64).astype("timedelta64[us]")
    return np.where(is_finite, dates, np.datetime64("NaT", "us"))


def standardize_dtype(column: Column) -> Column:
    """Convert period and Arrow time columns to NumPy dtypes, and numeric objects to floats."""
    import pandas as pd

    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "Mm":
        convert = pd.to_datetime if column.dtype.kind == "M" else pd.to_timedelta
        return convert(column.astype(object))
    if column.dtype == object and pd.api.types.infer_dtype(column) in _NUMERIC_OBJECT_TYPES:
        return column.where(column.notna()).astype(np.float64)
    return column


def is_nearly_unique(column: Column) -> bool:
    """Return whether `column` has too few repeated values to be treated as categorical."""
    unique_count = column.nunique()
    return bool(unique_count >= 10 and unique_count > 0.8 * column.count())
