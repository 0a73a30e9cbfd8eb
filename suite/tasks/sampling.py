"""Sampling points from regions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...core.arrays import Array
from .regions import Region

SamplingMethod = Literal["uniform", "grid", "sobol"]


def compute_grid_side(sample_count: int, input_count: int) -> int:
    """Return the points per axis of the largest full grid with at most `sample_count` points."""
    side = round(float(sample_count ** (1 / input_count)))
    return side if side**input_count <= sample_count else side - 1


def build_unit_grid(side: int, input_count: int) -> Array:
    """Return a full grid on the unit cube, with `side` points per axis."""
    axes = np.meshgrid(*[np.linspace(0, 1, side)] * input_count, indexing="ij")
    return np.stack(axes, axis=-1).reshape(-1, input_count)


def sample_sobol(input_count: int, count: int, rng: np.random.Generator) -> Array:
    """Return the first `count` points of a scrambled Sobol sequence in the unit cube."""
    from scipy.stats import qmc  # slow to import

    points: Array = qmc.Sobol(input_count, rng=rng).random_base2((count - 1).bit_length())
    return points[:count]


def sample_training_points(
    region: Region, count: int, method: SamplingMethod, rng: np.random.Generator
) -> Array:
    """Return `count` points in `region`, or for a grid at most `count`."""
    input_count = len(region.variables)
    if method == "grid":
        grid = build_unit_grid(compute_grid_side(count, input_count), input_count)
        # Shuffle, or contiguous cross-validation folds would measure extrapolation.
        return region.map_from_unit_cube(rng.permutation(grid))
    if method == "sobol":
        return region.map_from_unit_cube(sample_sobol(input_count, count, rng))
    return region.map_from_unit_cube(rng.random((count, input_count)))


def sample_scoring_points(parts: Sequence[Region], count: int, rng: np.random.Generator) -> Array:
    """Return `count` points that are uniform over the union of the disjoint `parts`.

    Each part gets a Latin hypercube sample, which reduces the variance of a score.
    """
    log_volumes = np.array([part.log_volume for part in parts])
    cumulative_volumes = np.cumsum(np.exp(log_volumes - log_volumes.max()))
    end_indices = np.round(count * cumulative_volumes / cumulative_volumes[-1]).astype(int)
    points = []
    for part, row_count in zip(parts, np.diff(end_indices, prepend=0), strict=True):
        strata = rng.random((row_count, len(part.variables)))
        strata[:, 0] += np.arange(row_count)
        for column in strata.T[1:]:
            column += rng.permutation(row_count)
        points.append(part.map_from_unit_cube(strata / max(row_count, 1)))
    return np.concatenate(points)
