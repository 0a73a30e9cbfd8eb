"""Regions of input space: for each variable, one interval or a union of several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise, zip_longest
from math import isfinite, isnan
from numbers import Real
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.dates import parse_date_bound, parse_duration_bound, to_decimal_year
from ...core.errors import SpecError, format_suggestion, prefix_error_key
from ...core.expressions.parser import evaluate_constant
from ...core.log_transform import LogMask

MAX_VARIABLES = 100

Interval = tuple[float, float]
IntervalUnion = tuple[Interval, ...]  # sorted and disjoint


@dataclass(frozen=True)
class Region:
    """The Cartesian product of one union of closed intervals per variable."""

    variables: tuple[str, ...]
    intervals: tuple[IntervalUnion, ...]  # one union per variable

    @classmethod
    def from_config(
        cls, raw_value: Any, variables: Sequence[str], default: Region | None = None
    ) -> Region:
        """Parse an interval, a list of intervals, or a mapping from variables to either.

        A variable that the mapping omits takes its intervals from `default`.
        """
        if len(variables) > MAX_VARIABLES:
            raise SpecError(f"has {len(variables)} variables; the limit is {MAX_VARIABLES}")
        if not isinstance(raw_value, Mapping):
            return cls(tuple(variables), (_parse_intervals(raw_value),) * len(variables))
        unions = dict(zip(variables, default.intervals, strict=True)) if default else {}
        for name, raw_intervals in raw_value.items():
            with prefix_error_key(name):
                if name not in variables:
                    raise SpecError(
                        f"is not a variable of the task; {format_suggestion(name, variables)}"
                    )
                unions[name] = _parse_intervals(raw_intervals)
        if missing := [name for name in variables if name not in unions]:
            raise SpecError(f"gives no interval for the target's variable {missing[0]!r}")
        return cls(tuple(variables), tuple(unions[name] for name in variables))

    @classmethod
    def make_unbounded(cls, variables: Sequence[str]) -> Region:
        """Return the region that contains every point."""
        return cls(tuple(variables), (((-np.inf, np.inf),),) * len(variables))

    @property
    def low(self) -> Array:
        """The lower corner of the bounding box."""
        return np.array([union[0][0] for union in self.intervals])

    @property
    def high(self) -> Array:
        """The upper corner of the bounding box."""
        return np.array([union[-1][1] for union in self.intervals])

    @property
    def is_bounded(self) -> bool:
        return all(isfinite(union[-1][1] - union[0][0]) for union in self.intervals)

    @property
    def log_volume(self) -> float:
        return sum(np.log(sum(high - low for low, high in union)) for union in self.intervals)

    def contains_points(self, x: Array) -> Any:
        """Return a boolean mask of the rows of `x` that lie in the region."""
        return (self.compute_distances(x) == 0).all(axis=1)

    def compute_distances(self, x: Array) -> Array:
        """Return the distance from each element of `x` to its variable's nearest interval."""
        return np.column_stack([
            np.min([np.abs(column - column.clip(low, high)) for low, high in union], axis=0)
            for column, union in zip(x.T, self.intervals, strict=True)
        ])  # fmt: skip

    def map_from_unit_cube(self, unit_points: Array) -> Array:
        """Map `unit_points` into the region, so that a uniform distribution stays uniform."""
        x = np.empty_like(unit_points)
        for axis, union in enumerate(self.intervals):
            lows, highs = np.array(union).T
            ends = np.cumsum(highs - lows)
            offsets = unit_points[:, axis] * ends[-1]
            indices = np.searchsorted(ends[:-1], offsets) if len(union) > 1 else 0
            starts = np.append(0, ends[:-1])
            x[:, axis] = np.minimum(lows[indices] + (offsets - starts[indices]), highs[indices])
        return x

    def to_log_scale(self, log_mask: LogMask) -> Region:
        """Return the region in log10 of the variables in `log_mask`. A bound <= 0 becomes -inf."""
        with np.errstate(divide="ignore"):
            unions = tuple(
                tuple(map(tuple, np.log10(np.clip(union, 0, None)).tolist())) if is_log else union
                for union, is_log in zip_longest(self.intervals, log_mask)
            )
        return Region(self.variables, unions)

    def compute_difference(self, other: Region) -> tuple[Region, ...]:
        """Return the part outside `other`, as disjoint regions.

        Each holds the points whose first coordinate outside `other` is on one particular axis.
        """
        parts = []
        overlaps: list[IntervalUnion] = []
        for axis, (union, excluded) in enumerate(zip(self.intervals, other.intervals, strict=True)):
            remainder = _compute_intersection(union, _compute_complement(excluded))
            if remainder and all(overlaps):
                parts.append(
                    Region(self.variables, (*overlaps, remainder, *self.intervals[axis + 1 :]))
                )
            overlaps.append(_compute_intersection(union, excluded))
        return tuple(parts)

    def to_json_value(self) -> dict[str, list[list[float | None]]]:
        """Return the intervals by variable, with None for an infinite bound."""
        return {
            name: [[bound if isfinite(bound) else None for bound in interval] for interval in union]
            for name, union in zip(self.variables, self.intervals, strict=True)
        }

    def __str__(self) -> str:
        names_by_union: dict[IntervalUnion, list[str]] = {}
        for name, union in zip(self.variables, self.intervals, strict=True):
            names_by_union.setdefault(union, []).append(name)
        return ", ".join(
            f"{', '.join(names)} in " + " or ".join(map(_format_interval, union))
            for union, names in names_by_union.items()
        )


def parse_regions(
    raw_train: Any, raw_extrapolate: Any, variables: Sequence[str]
) -> tuple[Region, Region | None]:
    """Parse a task's `train` and its optional `extrapolate`, which must extend beyond `train`."""
    with prefix_error_key("train"):
        train = Region.from_config(raw_train, variables)
    if raw_extrapolate is None:
        return train, None
    with prefix_error_key("extrapolate"):
        extrapolate = Region.from_config(raw_extrapolate, variables, default=train)
        if not extrapolate.compute_difference(train):
            raise SpecError(f"lies inside the training region ({train}), but must extend beyond it")
    return train, extrapolate


def flatten_bounds(raw_value: Any) -> list[Any]:
    """Return the unparsed bounds of an interval or of a list of intervals."""
    return (
        [bound for item in raw_value for bound in flatten_bounds(item)]
        if _is_list(raw_value)
        else [raw_value]
    )


def _format_interval(interval: Interval) -> str:
    low, high = interval
    digits = 8 if high - low > 1e-4 * abs(low) else 15
    return f"[{low:.{digits}g}, {high:.{digits}g}]"


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0  # type: ignore[arg-type]


def _parse_intervals(raw_value: Any) -> IntervalUnion:
    is_union = _is_list(raw_value) and len(raw_value) > 0 and all(map(_is_list, raw_value))
    merged: list[Interval] = []
    for low, high in sorted(map(_parse_interval, raw_value if is_union else [raw_value])):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return tuple(merged)


def _parse_interval(raw_value: Any) -> Interval:
    if not _is_list(raw_value) or len(raw_value) != 2:
        raise SpecError(
            f"should be [low, high], a list of those, or a table; got {raw_value!r:.80}"
        )
    low, high = map(_parse_bound, raw_value)
    if low > high:
        raise SpecError(f"the interval [{low:g}, {high:g}] is reversed; write [{high:g}, {low:g}]")
    if low == high:
        raise SpecError(f"the interval [{low:g}, {high:g}] is empty")
    return low, high


def _parse_bound(raw_value: object) -> float:
    if isinstance(timestamp := parse_date_bound(raw_value), date):
        return to_decimal_year(timestamp)
    bound = evaluate_constant(parse_duration_bound(raw_value))
    if isinstance(bound, int) and abs(bound) > 1e308:
        raise SpecError("has a bound that is too large; the maximum magnitude is 1e308")
    if isinstance(bound, Real) and not isinstance(bound, bool) and not isnan(bound):
        return float(bound) + 0.0  # -0.0 would change the fingerprint
    raise SpecError(f"a bound should be a number, a date or a constant like 'pi'; got {bound!r}")


def _compute_complement(union: IntervalUnion) -> IntervalUnion:
    padded = [(-np.inf, -np.inf), *union, (np.inf, np.inf)]
    return tuple((before[1], after[0]) for before, after in pairwise(padded))


def _compute_intersection(first: IntervalUnion, second: IntervalUnion) -> IntervalUnion:
    overlaps = [(max(a, c), min(b, d)) for a, b in first for c, d in second]
    return tuple((low, high) for low, high in overlaps if low < high)
