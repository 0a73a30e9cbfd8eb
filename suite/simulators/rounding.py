"""Matching a design's points to cached points that a spreadsheet has rounded."""

from decimal import Decimal

import numpy as np

from ...core.arrays import Array

_MAX_DISPLACEMENT = 1e-4  # the maximum rounding error, as a fraction of the region's width
_MIN_DIGITS = 4  # a point with fewer digits, such as a grid point, is treated as exact
_RELATIVE_TOLERANCE = 1e-11  # for round-off differences between machines


def get_rounding_error(value: float) -> float:
    """Return half a unit in the last digit of the shortest decimal form of `value`."""
    exponent = Decimal(repr(value)).normalize().as_tuple().exponent
    return 0.501 * 10.0**exponent if value and isinstance(exponent, int) else 0.0


def match_rounded_points(stored: Array, exact: Array, widths: Array) -> dict[int, int]:
    """Map the index of each `stored` point that rounds an `exact` point to that point's index."""
    nearest, errors = _find_nearest(stored, exact, widths)
    matches = {}
    for index in np.flatnonzero((errors <= _MAX_DISPLACEMENT * widths).all(axis=1)).tolist():
        magnitudes, tolerances = np.abs(stored[index]), _get_tolerances(stored[index])
        is_precise = (tolerances < magnitudes * 10.0 ** (1 - _MIN_DIGITS)).any()
        if (errors[index] <= is_precise * tolerances + _RELATIVE_TOLERANCE * magnitudes).all():
            matches[index] = int(nearest[index])
    return matches


def are_coarsely_rounded(stored: Array, exact: Array, widths: Array) -> bool:
    """Return whether most `stored` points are rounded `exact` points, far beyond chance matches."""
    sample = stored[:200]
    tolerances = np.array([_get_tolerances(point) for point in sample])
    low = exact.min(axis=0)
    shifted = low + (exact - low + 0.382 * widths) % widths  # a control set of equal density
    match_count, chance_count = (
        (_find_nearest(sample, points, widths)[1] <= tolerances).all(axis=1).sum()
        for points in (exact, shifted)
    )
    expected_count = len(sample) * min(len(exact) / len(stored), 1)
    return bool(match_count >= max(0.8 * expected_count, 10) and chance_count < match_count / 2)


def _get_tolerances(point: Array) -> Array:
    return np.array([get_rounding_error(value) for value in point.tolist()])


def _find_nearest(points: Array, candidates: Array, widths: Array) -> tuple[Array, Array]:
    """Return the index of each point's nearest candidate, and the per-axis distance to it."""
    from scipy.spatial import KDTree  # slow to import

    # Approximate, since an exact search is slow for a point that has no near neighbour.
    nearest = KDTree(candidates / widths).query(points / widths, eps=2, p=np.inf)[1]
    return nearest, np.abs(candidates[nearest] - points)
