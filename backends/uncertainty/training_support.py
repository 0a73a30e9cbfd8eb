"""The support of the training rows: where, inside their bounding box, they carry information."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.log_transform import LogMask
from ..selection.input_scaler import InputScaler
from ..selection.splitters import Fold

_MAX_TREE_ROW_COUNT = 4000  # subsampling the rows can only overestimate a distance
_TYPICAL_LEVEL = 0.95  # the fraction of held-out rows whose distances count as zero
# A principal axis with at most this variance, for standardized inputs, is a linear constraint.
_MAX_CONSTRAINT_VARIANCE = 0.1
_MIN_CONSTRAINT_WIDTH = 1e-6  # allows for round-off in an exact constraint
# A point is fully off the rows' manifold at either of these excess distances.
_MANIFOLD_NEIGHBOR_FACTOR = 4  # times the typical distance to the nearest row
_MANIFOLD_CONSTRAINT_DISTANCE = 0.5


class SupportDistances(NamedTuple):
    """Each point's distances from the training rows, in excess of a typical held-out row's."""

    neighbor: Array  # to the nearest row, in widths of the training range
    constraint: Array  # across a linear relation among the inputs, in widths of its scatter
    off_manifold: Array  # from 0 to 1: how far the point breaks a relation among the inputs


class TrainingSupport:
    """The joint distribution of the scaled training `points`, calibrated on random `folds`."""

    def __init__(self, points: Array, is_category: Any, folds: Sequence[Fold]) -> None:
        self._rows = _RowIndex(points, is_category)
        distances = [
            _RowIndex(points[train], is_category).compute_distances(points[validation])
            for train, validation in folds
        ]
        self._typical_distances = (
            np.quantile(np.hstack(distances), _TYPICAL_LEVEL, axis=1) if folds else np.zeros(2)
        )

    @property
    def has_constraints(self) -> bool:
        """Whether some inputs are nearly collinear."""
        return self._rows.has_constraints

    def compute_distances(self, points: Array) -> SupportDistances:
        """Return the excess distances of the scaled `points`."""
        distances = self._rows.compute_distances(points)
        neighbor, constraint = (distances - self._typical_distances[:, None]).clip(0)
        off_manifold = np.maximum(
            neighbor / (_MANIFOLD_NEIGHBOR_FACTOR * self._typical_distances[0] + 1e-9),
            constraint / _MANIFOLD_CONSTRAINT_DISTANCE,
        )
        # A gap in a single input breaks no relation.
        return SupportDistances(neighbor, constraint, off_manifold.clip(max=points.shape[1] > 1))


class _RowIndex:
    """A k-d tree of `points`, and the principal axes along which they hardly vary."""

    def __init__(self, points: Array, is_category: Any) -> None:
        from scipy.spatial import KDTree  # slow to import

        self._bounds = points.min(axis=0), points.max(axis=0)
        points = points[:_MAX_TREE_ROW_COUNT]  # the rows are in random order
        self._tree = KDTree(points)
        stds = points.std(axis=0)
        self._is_numeric = ~is_category & (stds > 0)
        columns, stds = points[:, self._is_numeric], stds[self._is_numeric]
        standardized = (columns - columns.mean(axis=0)) / stds
        variances, axes = np.linalg.eigh(standardized.T @ standardized / len(points))
        # With few rows per input, some variances are small by chance.
        is_constraint = (variances < _MAX_CONSTRAINT_VARIANCE) & (len(points) > 3 * len(stds))
        self._axes = axes[:, is_constraint] / stds[:, None]
        self.has_constraints = bool(is_constraint.any())
        projections = columns @ self._axes
        self._low, self._high = projections.min(axis=0), projections.max(axis=0)

    def compute_distances(self, points: Array) -> Array:
        """Return the (2, n) distances to the nearest row, and across the constraints.

        The first is a Chebyshev distance from the point clipped to the bounding box. It is at most
        1, which is also the distance between different categories.
        """
        clipped = points.clip(*self._bounds)
        # Clipping can break a constraint that the point itself extrapolates.
        constraint = np.fmin(*map(self._compute_constraint_distances, (points, clipped)))
        return np.array([self._tree.query(clipped, p=np.inf)[0].clip(max=1), constraint])

    def _compute_constraint_distances(self, points: Array) -> Array:
        projections = points[:, self._is_numeric] @ self._axes
        excess = np.maximum(self._low - projections, projections - self._high)
        widths = np.maximum(self._high - self._low, _MIN_CONSTRAINT_WIDTH)
        return np.asarray((excess / widths).max(axis=1, initial=0))


class FailureRegion:
    """The region where a simulator's calls failed, in which a fit's predictions are meaningless."""

    def __init__(self, succeeded_x: Array, failed_x: Array, log_mask: LogMask) -> None:
        from scipy.spatial import KDTree

        x = np.vstack([failed_x, succeeded_x])
        self._input_scaler = InputScaler(x, log_mask)
        self._tree = KDTree(self._input_scaler(x))
        self._failure_count = len(failed_x)

    def contains_points(self, x: Array) -> Any:
        """Return whether the nearest simulator call to each row of `x` failed."""
        return self._tree.query(self._input_scaler(x).clip(0, 1))[1] < self._failure_count
