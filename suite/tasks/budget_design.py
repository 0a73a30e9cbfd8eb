"""The nested Sobol design of a task with a `budget`, shared by all seeds, models and outputs."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Array
from ...core.seeding import make_rng
from .regions import Region
from .sampling import sample_sobol

_EXTRAPOLATION_DIVISOR = 5  # a task with `extrapolate` spends 1/5 of its budget there


@lru_cache(32)
def build_design(train: Region, extrapolate: Region | None, budget: int) -> tuple[Array, Array]:
    """Return the in-range and extrapolation points. A smaller `budget` gives a prefix of each."""
    input_count = len(train.variables)
    outside_count = budget // _EXTRAPOLATION_DIVISOR if extrapolate else 0
    inside = train.map_from_unit_cube(
        sample_sobol(input_count, budget - outside_count, make_rng(0, "design"))
    )
    if not extrapolate:
        return inside, inside[:0]
    parts = extrapolate.compute_difference(train)
    # The extra coordinate selects a part, with a probability proportional to its volume.
    unit_points = sample_sobol(input_count + 1, outside_count, make_rng(0, "design"))
    volumes = np.exp([part.log_volume - max(p.log_volume for p in parts) for part in parts])
    part_indices = np.searchsorted(volumes.cumsum() / volumes.sum(), unit_points[:, -1])
    part_points = np.array([part.map_from_unit_cube(unit_points[:, :-1]) for part in parts])
    return inside, part_points[part_indices.clip(max=len(parts) - 1), np.arange(outside_count)]


def split_design(
    point_count: int, holdout_fraction: float, max_train_count: int | None, seed: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the training indices and the holdout indices of the in-range points for `seed`."""
    holdout_count = (
        np.clip(round(point_count * holdout_fraction), 1, point_count - 2)
        if holdout_fraction
        else 0
    )
    is_holdout = make_rng(seed, "holdout").permutation(point_count) < holdout_count
    # Take a prefix, because every prefix of a Sobol sequence has low discrepancy.
    train_indices = np.flatnonzero(~is_holdout)[:max_train_count]
    return make_rng(seed, "samples").permutation(train_indices), np.flatnonzero(is_holdout)
