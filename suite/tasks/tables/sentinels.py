"""Detecting sentinel values, such as -9999, that stand for a missing measurement."""

import json
import re
from collections.abc import Sequence
from itertools import chain

import numpy as np

from ....core.arrays import Array
from ....core.errors import SpecError

# Runs of nines, and the limits of integer types.
_SENTINEL_PATTERN = re.compile(
    r"(-99+|999+)(\.9+)?|99\.9+|-9\.99+|-?3276[78]|65535|-?214748364[78]"
)
_OVERLOAD_THRESHOLD = 1e19  # instruments report an overload as a value such as 9.9e37
_OVERLOAD_RATIO = 1e9  # the minimum ratio of an overload to every regular value
_MAX_MAGNITUDE = 1e150


def require_no_sentinels(columns: dict[str, Array], missing: Sequence[str | float] | None) -> None:
    """Raise `SpecError` if `columns` hold sentinels, and suggest a `missing` that lists them.

    If `missing` is given, only values that are too large to square count as sentinels.
    """
    sentinels_by_column = {
        name: sentinels
        for name, values in columns.items()
        if (sentinels := _find_sentinels(values, use_heuristics=missing is None))
    }
    if not sentinels_by_column:
        return
    name, sentinels = next(iter(sentinels_by_column.items()))
    suggested_markers = [
        *map(json.dumps, missing or ()),
        *dict.fromkeys(map(_format_sentinel, chain(*sentinels_by_column.values()))),
    ]
    alternative = "; if not, missing = []" if abs(sentinels[0]) < _MAX_MAGNITUDE else ""
    raise SpecError(
        f"column {name!r} holds {sentinels[0]:.15g}, far from its other values. If that marks a "
        f"missing value, set missing = [{', '.join(suggested_markers)}]{alternative}"
    )


def _find_sentinels(values: Array, *, use_heuristics: bool) -> list[float]:
    """Return the values that are too large to square, and with `use_heuristics` likely markers."""
    extremes = [float(ufunc.reduce(values, initial=np.nan)) for ufunc in (np.fmin, np.fmax)]
    candidates = [
        value
        for value in extremes
        if use_heuristics and _SENTINEL_PATTERN.fullmatch(f"{value:.15g}")
    ]
    if not (candidates or max(map(abs, extremes)) >= _OVERLOAD_THRESHOLD):
        return []
    distinct = np.unique(values[~np.isnan(values)])
    is_overload = np.abs(distinct) >= _OVERLOAD_THRESHOLD
    overloads = distinct[is_overload]
    regular = distinct[~is_overload & ~np.isin(distinct, candidates)]
    if not (
        use_heuristics
        and len(overloads) <= 4
        and len(regular)
        and np.abs(overloads).min(initial=np.inf) > _OVERLOAD_RATIO * np.abs(regular).max()
    ):
        overloads = overloads[np.abs(overloads) >= _MAX_MAGNITUDE][:10]

    def is_outlier(value: float) -> bool:
        distance, span = np.abs(regular - value).min(), np.ptp(regular)
        return bool(distance > 2 * span or (value < 0 <= regular[0] and distance > span / 2))

    return [*overloads.tolist(), *(filter(is_outlier, candidates) if len(regular) >= 3 else ())]


def _format_sentinel(value: float) -> str:
    return repr(value).removesuffix(".0") if np.isfinite(value) else f'"{value}"'
