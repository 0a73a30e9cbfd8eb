"""The types of a task's columns, and the conversion of inputs to those types.

pandas is imported only for values that are not plain numbers.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from numbers import Real
from typing import Any, Literal, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .columns import Column, from_decimal_years, is_categorical, standardize_dtype, to_float_array
from .dates import ISO_FORMAT
from .name_matching import find_columns

type Inputs = ArrayLike | Mapping[str, ArrayLike]
type ColumnKind = Literal["number", "category", "date", "duration"]


@dataclass(frozen=True)
class TextFormat:
    """The format of a column that was parsed from text."""

    decimal: str = "."
    unit: str = ""
    date_format: str = ISO_FORMAT


@dataclass(frozen=True)
class ColumnSchema:
    """A column's kind, and the metadata that is needed to convert other values to it."""

    name: str
    kind: ColumnKind = "number"
    dtype: Any = None  # a pandas dtype, which for dates includes the time zone
    is_log: bool = False
    categories: tuple[Any, ...] = ()
    text_format: TextFormat = TextFormat()

    @classmethod
    def from_column(cls, column: Column, text_format: TextFormat | None, *, is_log: bool) -> Self:
        """Return the schema of a column whose type has been inferred."""
        kind = _get_kind(column)
        categories = tuple(column.dropna().unique().tolist()) if kind == "category" else ()
        return cls(column.name, kind, column.dtype, is_log, categories, text_format or TextFormat())

    @property
    def time_zone(self) -> tzinfo | None:
        return getattr(self.dtype, "tz", None)

    def convert_column(self, column: Column) -> Column:
        """Convert `column` to this type. Raise `ValueError` if a value is not convertible."""
        if self.kind == "category":
            return self._convert_categories(column)
        column = standardize_dtype(column)
        if is_categorical(column):
            column = self._parse_cells(column)
        elif _get_kind(column) == "number" != self.kind:
            column = self._convert_numbers(column)
        elif _get_kind(column) != self.kind:
            self._reject_value(column.dropna())
        if self.kind == "date":
            return self._convert_time_zone(column)
        if self.kind == "number" and self.dtype is not None and self.dtype.kind in "iub":
            with suppress(ValueError, TypeError):  # raised for a missing value
                if (cast := column.astype(self.dtype)).eq(column).all():
                    return cast
        return column

    @cached_property
    def _categories_by_key(self) -> dict[object, Any]:
        """A lookup in which 3, 3.0 and "3" are one category, unless the column separates them."""
        by_normalized_key = {_get_category_key(value): value for value in reversed(self.categories)}
        return by_normalized_key | {value: value for value in self.categories}

    def _convert_categories(self, column: Column) -> Column:
        import pandas as pd

        if column.dtype == self.dtype and self.dtype != np.dtype(object) and not column.empty:
            return column
        codes, values = column.factorize()
        lookup = self._categories_by_key
        values = [
            lookup.get(value, lookup.get(_get_category_key(value), value))
            for value in values.tolist()
        ]
        converted = pd.Series(np.array([*values, np.nan], object)[codes], column.index, object)
        if isinstance(self.dtype, pd.CategoricalDtype):
            unseen = [
                value for value in dict.fromkeys(values) if value not in self.dtype.categories
            ]
            # With dtype object, one unseen float does not cast the integer levels to floats.
            levels = (
                pd.Index([*self.dtype.categories, *unseen], object)
                if unseen
                else self.dtype.categories
            )
            return converted.astype(pd.CategoricalDtype(levels, self.dtype.ordered))
        return converted.astype(self.dtype)

    def _parse_cells(self, column: Column) -> Column:
        """Convert text or mixed objects, parsing each distinct value once."""
        import pandas as pd

        from .text_values import parse_dates, parse_durations, parse_numbers

        codes, distinct = column.factorize()
        values = pd.Series(distinct.tolist(), dtype=object)
        is_number = values.map(lambda value: isinstance(value, Real | np.bool_)).astype(bool)
        text = values[~is_number].map(str).astype(str).str.strip()
        text = text[text != ""]
        if self.kind == "date":
            parsed = parse_dates(text, self.text_format.date_format, self.time_zone)
        elif self.kind == "duration":
            parsed = parse_durations(text)
        else:
            parsed = parse_numbers(text, self.text_format.decimal, self.text_format.unit)
        if parsed.isna().any():
            self._reject_value(text[parsed.isna()])
        if is_number.any():
            parsed = pd.concat([parsed, self.convert_column(values[is_number].astype(np.float64))])
        return pd.Series(
            parsed.reindex(values.index).array.take(codes, allow_fill=True), column.index
        )

    def _convert_numbers(self, column: Column) -> Column:
        """Interpret numbers as seconds, as decimal years, or as YYYYMMDD dates such as 19580329."""
        import pandas as pd

        numbers = to_float_array(column)
        if self.kind == "duration":
            return pd.Series(pd.to_timedelta(numbers, unit="s"), column.index)
        is_year = ~((numbers < 1) | (numbers >= 10_000))
        dates = pd.Series(from_decimal_years(np.where(is_year, numbers, np.nan)), column.index)
        dates = dates.dt.tz_localize("UTC").dt.tz_convert(self.time_zone)
        if is_year.all():
            return dates
        return dates.where(
            is_year, self.convert_column(column.where(~is_year).map("{:.0f}".format, "ignore"))
        )

    def _convert_time_zone(self, column: Column) -> Column:
        from .text_values import localize_dates

        if column.dt.tz is not None:
            return column.dt.tz_convert(self.time_zone)
        return localize_dates(column, self.time_zone) if self.time_zone else column

    def _reject_value(self, values: Column) -> NoReturn:
        value = values.iloc[0] if len(values) else values.dtype
        raise ValueError(f"column {self.name!r} holds {self.kind}s; got {value!r:.80}")


@dataclass(frozen=True)
class Schema:
    """The columns of a task's inputs. A fitted model stores it to convert new inputs."""

    columns: tuple[ColumnSchema, ...]
    uses_dataframe: bool = False  # if false, models receive a float array

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def time_zones(self) -> dict[str, str]:
        """The time zone of each date input by name, or "" for naive dates."""
        return {
            column.name: str(column.time_zone or "")
            for column in self.columns
            if column.kind == "date"
        }

    def convert_inputs(self, x: Any) -> Any:
        """Convert `x`, an array, dict or DataFrame, to the format of the training inputs."""
        columns = [
            np.ravel(values) if getattr(values, "shape", ())[1:] == (1,) else values
            for values in self._split_columns(x)
        ]
        are_numeric = map(_is_numeric_vector, columns, self.columns, strict=True)
        if not self.uses_dataframe and all(are_numeric):
            return np.column_stack(np.broadcast_arrays(*columns)).astype(np.float64, copy=False)
        import pandas as pd

        (row_count,) = np.broadcast_shapes((1,), *(np.shape(values) for values in columns))
        converted = {}
        for schema, values in zip(self.columns, columns, strict=True):
            column = pd.Series(values if np.ndim(values) else [values]).reset_index(drop=True)
            if len(column) != row_count:
                column = column.repeat(row_count).reset_index(drop=True)
            converted[schema.name] = schema.convert_column(column)
        if self.uses_dataframe:
            return pd.DataFrame(converted, copy=False)
        return np.column_stack([to_float_array(column) for column in converted.values()])

    def find_valid_rows(self, rows: Any) -> NDArray[np.bool_]:
        """Return whether each of the converted `rows` is in the columns' domains.

        A number must be finite, and positive if it is a `log` input. A DataFrame may also contain
        missing values.
        """
        is_valid = np.ones(len(rows), bool)
        for index, column in enumerate(self.columns):
            if column.kind == "category":
                continue
            values = to_float_array(rows[column.name]) if self.uses_dataframe else rows[:, index]
            is_valid &= ~np.isinf(values) if self.uses_dataframe else np.isfinite(values)
            if column.is_log:
                is_valid &= ~(values <= 0)
        return is_valid

    def _split_columns(self, x: Any) -> Sequence[Any]:
        """Return the values of each column, by name where `x` has names."""
        names = self.names
        if hasattr(x, "columns") or isinstance(x, Mapping):
            labels = list(x if isinstance(x, Mapping) else x.columns)
            if set(names) <= set(labels) and len(set(labels)) == len(labels):
                return [x[name] for name in names]
            return [x[labels[index]] for index in find_columns(names, list(map(str, labels)))]
        if len(names) == 1 and np.ndim(x) < 2:
            return [x]
        rows = np.asarray(x)
        # A string array would also convert the numbers in `x` to text.
        rows = np.array(x, object) if rows.dtype.kind in "US" else rows
        if rows.ndim != 2 or rows.shape[1] != len(names):
            raise ValueError(
                f"the inputs have shape {rows.shape}; "
                f"they must be (n, {len(names)}), for {', '.join(names)}"
            )
        return list(rows.T)


def _get_kind(column: Column) -> ColumnKind:
    kinds: dict[str, ColumnKind] = {"M": "date", "m": "duration"}
    return "category" if is_categorical(column) else kinds.get(column.dtype.kind, "number")


def _get_category_key(value: object) -> object:
    text = str(value).strip()
    with suppress(ValueError):
        return "number", int(text) if text.isdecimal() else float(text)
    return "text", text


def _is_numeric_vector(values: Any, column: ColumnSchema) -> bool:
    array = np.asarray(values)
    return column.kind != "date" and array.ndim < 2 and array.dtype.kind in "fiub"
