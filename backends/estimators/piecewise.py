"""Piecewise-constant regression on a uniform grid."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ...core.arrays import Array
from .base import BoundingBox, BuiltinRegressor

_MAX_KD_TREE_INPUTS = 6  # with more inputs, a k-d tree is slower than brute force


class PiecewiseRegressor(BuiltinRegressor):
    """The mean target in each cell of a grid with `pieces` intervals per input.

    An empty cell takes the value of the nearest occupied cell.
    """

    def __init__(self, pieces: int = 10) -> None:
        self.pieces = pieces

    def _fit(self, x: Array, y: Array, groups: Any) -> None:
        self.box_ = BoundingBox.from_points(x)
        cells = self._compute_cell_indices(x)
        self.cell_keys_, first_rows, labels = np.unique(
            _encode_cell_keys(cells), return_index=True, return_inverse=True
        )
        self.cell_means_: Array = np.bincount(labels, y) / np.bincount(labels)
        self.neighbors_ = NearestNeighbors(
            n_neighbors=1, algorithm="kd_tree" if x.shape[1] <= _MAX_KD_TREE_INPUTS else "brute"
        ).fit(cells[first_rows])
        self.parameter_count_ = len(first_rows)

    def _predict(self, x: Array) -> Array:
        cells = self._compute_cell_indices(x)
        cell_keys = _encode_cell_keys(cells)
        indices = np.searchsorted(self.cell_keys_, cell_keys).clip(max=len(self.cell_keys_) - 1)
        if (is_empty := self.cell_keys_[indices] != cell_keys).any():
            nearest = self.neighbors_.kneighbors(cells[is_empty], return_distance=False)
            indices[is_empty] = nearest[:, 0]
        return np.asarray(self.cell_means_[indices])

    def _compute_cell_indices(self, x: Array) -> Array:
        # Rounding keeps a value on a cell boundary in the same cell, whatever the input's unit.
        positions = ((self.box_.normalize_points(x) + 1) / 2 * self.pieces).round(8)
        return np.clip(np.floor(positions), 0, self.pieces - 1)


def _encode_cell_keys(cells: Array) -> Any:
    """Encode each row of `cells` as one sortable byte string."""
    return np.ascontiguousarray(cells, ">i4").view(f"S{4 * cells.shape[1]}").ravel()
