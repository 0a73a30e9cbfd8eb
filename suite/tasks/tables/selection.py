"""Selecting a table's in-range rows and extrapolation rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ....core.columns import Column, Frame, factorize_column, is_categorical, to_float_array
from ....core.dates import localize_bounds, parse_date_bound
from ....core.errors import SpecError, format_suggestion, prefix_error_key
from ....core.json_types import Json
from ....core.settings import RawConfig
from ..regions import Region, flatten_bounds


@dataclass(frozen=True)
class ColumnCondition:
    """A condition on one column: intervals of numbers or dates, or a set of values."""

    region: Region | None
    values: tuple[Any, ...] = ()  # used if `region` is None
    date_bounds: tuple[Any, ...] = ()  # the unparsed bounds of `region`, if they are dates

    @classmethod
    def from_config(cls, name: str, raw_value: Any, column: Column) -> ColumnCondition:
        """Parse `raw_value` as intervals or as values, according to the type of `column`."""
        bounds = tuple(flatten_bounds(raw_value))
        if len(bounds) > 1 and column.dtype.kind != "b" and not is_categorical(column):
            time_zone = getattr(column.dtype, "tz", None)
            region = Region.from_config(
                {name: localize_bounds(raw_value, time_zone) if time_zone else raw_value}, [name]
            )
            return cls(region, date_bounds=bounds if any(map(parse_date_bound, bounds)) else ())
        values = tuple(raw_value) if isinstance(raw_value, list | tuple | set) else (raw_value,)
        for value in values:
            if not cls(None, (value,)).compute_mask(column).any():
                suggestion = format_suggestion(str(value), factorize_column(column)[1][1:20])
                raise SpecError(f"no row has the value {value!r}; {suggestion}", name)
        return cls(None, values)

    def compute_mask(self, column: Column) -> Any:
        """Return a boolean mask of the rows of `column` that satisfy the condition."""
        if not self.region:
            codes, labels = factorize_column(column)
            matches_label = np.isin(labels, list(map(str, self.values)))[codes]
            return matches_label | column.isin(self.values).to_numpy()
        values = to_float_array(column)
        return np.any(
            [(low <= values) & (values <= high) for low, high in self.region.intervals[0]], axis=0
        )

    def to_json_value(self) -> Json:
        """Return the intervals, or the sorted values as strings."""
        return (
            next(iter(self.region.to_json_value().values()))
            if self.region
            else sorted(map(str, self.values))
        )

    def format_description(self, name: str) -> str:
        """Return the condition on the column `name` as text for the report."""
        if self.date_bounds:
            pairs = zip(self.date_bounds[::2], self.date_bounds[1::2], strict=True)
            return f"{name} in " + " or ".join(f"[{low}, {high}]" for low, high in pairs)
        return str(self.region or f"{name} is {' or '.join(map(str, self.values))}")


@dataclass(frozen=True)
class RowSelection:
    """The conditions of `train` and of `extrapolate`, by column name."""

    train: dict[str, ColumnCondition]
    extrapolate: dict[str, ColumnCondition]  # empty if the task has none

    @classmethod
    def from_config(cls, train: RawConfig, extrapolate: RawConfig, frame: Frame) -> Self:
        """Parse a task's `train` and `extrapolate` for the columns of `frame`."""

        def parse_conditions(key: str, config: RawConfig) -> dict[str, ColumnCondition]:
            with prefix_error_key(key):
                return {
                    name: ColumnCondition.from_config(name, raw_value, frame[name])
                    for name, raw_value in config.items()
                }

        return cls(parse_conditions("train", train), parse_conditions("extrapolate", extrapolate))

    def compute_masks(self, frame: Frame) -> tuple[Any, Any]:
        """Return boolean masks of the in-range rows and the extrapolation rows of `frame`.

        For a column that only `extrapolate` constrains, the rows that it selects are not in range.
        """
        is_inside = np.ones(len(frame), bool)
        is_outside = np.full(len(frame), bool(self.extrapolate))
        for name, condition in (self.train | self.extrapolate).items():
            mask = condition.compute_mask(frame[name])
            is_outside &= mask
            if name in self.train and name in self.extrapolate:
                is_inside &= self.train[name].compute_mask(frame[name])
            else:
                is_inside &= mask if name in self.train else ~mask
        return is_inside, is_outside & ~is_inside

    def to_regions(self, inputs: Sequence[str]) -> tuple[Region, Region | None]:
        """Return both regions over `inputs`. An input without intervals is unbounded."""

        def build_region(conditions: Mapping[str, ColumnCondition]) -> Region:
            regions = [
                (name in conditions and conditions[name].region) or Region.make_unbounded([name])
                for name in inputs
            ]
            return Region(tuple(inputs), tuple(region.intervals[0] for region in regions))

        extrapolate = build_region(self.train | self.extrapolate) if self.extrapolate else None
        return build_region(self.train), extrapolate

    def format_description(self, key: str) -> str:
        """Return the conditions of `key`, "train" or "extrapolate", as text for the report."""
        conditions: dict[str, ColumnCondition] = getattr(self, key)
        text = ", ".join(
            condition.format_description(name) for name, condition in conditions.items()
        )
        return text or ("the rows that are not outside" if self.extrapolate else "all rows")
