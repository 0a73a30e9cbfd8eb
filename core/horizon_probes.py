"""The points that measure the horizon: rays from the center of the training region outward."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from .arrays import Array, Function

HORIZON_LIMIT = 10.0  # training widths

# In training widths past the boundary. Steps are under 2%, which bounds the horizon's error.
PROBE_DISTANCES = np.append(0.0, np.geomspace(1e-3, HORIZON_LIMIT, 467))

_MAX_AXIS_PAIRS = 105  # all pairs of 15 variables
_MAX_BATCH_POINTS = 65_536


@dataclass(frozen=True)
class HorizonProbes:
    """Rays out of the training region, and the target's values at `PROBE_DISTANCES` along each."""

    variables: Sequence[str]
    center: Array  # (inputs,)
    direction_vectors: Array  # (rays, inputs): one training width along each ray
    y_true: Array  # (distances, rays[, outputs]); NaN from a ray's first non-finite value on
    starts_in_range: Any = True  # per ray, since a training region may be a union of intervals

    @property
    def start_points(self) -> Array:
        """The points where the rays leave the training region's bounding box: (rays, inputs)."""
        return self.center + self.direction_vectors / 2

    def select_rays(self, ray_indices: Any) -> HorizonProbes:
        """Return the probes of the rays at `ray_indices`."""
        if len(ray_indices) == len(self.direction_vectors):
            return self
        return HorizonProbes(
            self.variables,
            self.center,
            self.direction_vectors[ray_indices],
            self.y_true[:, ray_indices],
        )

    def compute_errors(self, predict: Function, distance_slice: slice) -> Array:
        """Return absolute errors of shape (distances, rays), with 0 where `y_true` is NaN."""
        y_true = self.y_true[distance_slice]
        errors = np.zeros(y_true.size)
        finite_indices = np.flatnonzero(np.isfinite(y_true))
        if finite_indices.size:
            points = _compute_probe_points(self.center, self.direction_vectors, distance_slice)
            with np.errstate(all="ignore"):
                predictions = predict(points.reshape(y_true.size, -1).take(finite_indices, axis=0))
                # `fmin` maps a NaN error to infinity.
                errors[finite_indices] = np.fmin(
                    np.abs(predictions - y_true.take(finite_indices)), np.inf
                )
        return errors.reshape(y_true.shape)

    def format_direction(self, ray_index: int) -> str:
        """Return the label of a ray's direction, such as "x+ y-"."""
        components = zip(self.variables, self.direction_vectors[ray_index], strict=True)
        return " ".join(name + ("+" if step > 0 else "-") for name, step in components if step)


def build_horizon_probes(
    variables: Sequence[str], low: Array, high: Array, target: Function
) -> HorizonProbes:
    """Evaluate `target` along rays out of the box from `low` to `high`."""
    center = (low + high) / 2
    direction_vectors = _generate_directions(len(variables)) * (high - low)
    batch_length = max(1, _MAX_BATCH_POINTS // len(direction_vectors))
    batches = [
        _compute_probe_points(center, direction_vectors, slice(start, start + batch_length))
        for start in range(0, len(PROBE_DISTANCES), batch_length)
    ]
    y_true = np.concatenate([target(x.reshape(-1, len(variables))) for x in batches])
    y_true = y_true.reshape(len(PROBE_DISTANCES), len(direction_vectors), *y_true.shape[1:])
    y_true[np.logical_or.accumulate(~np.isfinite(y_true))] = np.nan
    return HorizonProbes(variables, center, direction_vectors, y_true)


def _compute_probe_points(center: Array, direction_vectors: Array, distance_slice: slice) -> Array:
    points: Array = (
        center + (0.5 + PROBE_DISTANCES[distance_slice])[:, None, None] * direction_vectors
    )
    return points


def _generate_directions(input_count: int) -> Array:
    """Return sign vectors along each axis, along pairs of axes and toward the corners."""
    rng = np.random.default_rng(0)
    pairs = list(combinations(range(input_count), 2))
    sampled_pairs = [pairs[i] for i in sorted(rng.permutation(len(pairs))[:_MAX_AXIS_PAIRS])]
    directions: list[Any] = [
        np.bincount(axes, signs, minlength=input_count)
        for axes in [*combinations(range(input_count), 1), *sampled_pairs]
        for signs in product((1, -1), repeat=len(axes))
    ]
    if 2 < input_count <= 5:
        directions.extend(product((1, -1), repeat=input_count))
    elif input_count > 5:
        directions.extend(
            [np.ones(input_count), -np.ones(input_count), *rng.choice((1, -1), (30, input_count))]
        )
    return np.array(directions, dtype=np.float64)
