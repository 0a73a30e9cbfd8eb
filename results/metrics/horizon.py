"""The horizon: the distance outside the training region up to which a model is accurate."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Function
from ...core.horizon_probes import HORIZON_LIMIT, PROBE_DISTANCES, HorizonProbes

_BLOCK_POINT_COUNT = 8192


class Horizon(NamedTuple):
    """The minimum horizon over all rays, in training widths, and its direction."""

    distance: float | None  # `HORIZON_LIMIT` if no ray fails; None if none can leave the region
    direction: str | None
    distance_by_direction: dict[str, float]  # for the axis-aligned rays
    boundary_errors: Array  # each ray's error where it leaves the training region


def find_horizon(predict: Function, probes: HorizonProbes, threshold: float) -> Horizon:
    """Find where the absolute error of `predict` first exceeds `threshold` along `probes`."""
    errors = np.zeros(probes.y_true.shape)
    distances = np.full(len(probes.direction_vectors), HORIZON_LIMIT)
    is_axis = np.count_nonzero(probes.direction_vectors, axis=1) == 1
    active_rays = np.arange(len(distances))
    block = slice(0, 0)
    # Evaluate outward in blocks: with many inputs, most probes lie beyond the first failure.
    while block.stop < len(PROBE_DISTANCES) and active_rays.size:
        block = slice(block.stop, block.stop + max(1, _BLOCK_POINT_COUNT // len(active_rays)))
        errors[block, active_rays] = probes.select_rays(active_rays).compute_errors(predict, block)
        has_failed = (errors[block, active_rays] > threshold).any(axis=0)
        if (failed_rays := active_rays[has_failed]).size:
            distances[failed_rays] = _interpolate_crossings(
                errors[: block.stop, failed_rays], threshold
            )
            active_rays = active_rays[~has_failed & is_axis[active_rays]]
    leaves_region = np.isfinite(probes.y_true[1])
    if not leaves_region.any():
        return Horizon(None, None, {}, errors[0])
    distance_by_direction = {
        probes.format_direction(ray): float(distances[ray])
        for ray in np.flatnonzero(is_axis & leaves_region).tolist()
    }
    worst_ray = int(distances.argmin() if distances.min() else errors[0].argmax())
    direction = probes.format_direction(worst_ray) if distances[worst_ray] < HORIZON_LIMIT else None
    return Horizon(float(distances[worst_ray]), direction, distance_by_direction, errors[0])


def _interpolate_crossings(errors: Array, threshold: float) -> Array:
    """Linearly interpolate the distance at which each column first exceeds `threshold`."""
    rows, columns = (errors > threshold).argmax(axis=0), np.arange(errors.shape[1])
    near_errors, far_errors = errors[rows - 1, columns], errors[rows, columns]
    near, far = PROBE_DISTANCES[rows - 1], PROBE_DISTANCES[rows]
    with np.errstate(all="ignore"):
        fractions = (threshold - near_errors) / (far_errors - near_errors)
        return np.where(rows > 0, near + fractions * (far - near), 0.0)
