"""The coordinates in which distances from the training rows are measured."""

from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.columns import Column, factorize_column, is_categorical, to_float_array
from ...core.log_transform import LogMask, to_log_scale
from ..encoding import Encoder


class InputScaler:
    """A callable that scales inputs so that the training rows `x` span [0, 1].

    Categories become integer codes, so different ones are at least 1 apart. A new value of a
    constant input becomes infinite. An unknown value, which is a missing number or an unseen
    category, becomes its column's median. If `is_encoded` is true, a category that `Encoder` drops
    as too rare is unseen too.
    """

    def __init__(self, x: Any, log_mask: LogMask, *, is_encoded: bool = False) -> None:
        self._log_mask = log_mask
        names = [] if isinstance(x, np.ndarray) else list(x)
        retained = Encoder.from_frame(x).category_frequencies if names and is_encoded else {}
        self._category_codes = {
            name: {
                label: code
                for code, label in enumerate(retained.get(name) or _list_labels(x[name]))
            }
            for name in names
            if is_categorical(x[name])
        }
        columns = [column[~np.isnan(column)] for column in self._encode_inputs(x).T]
        self._low, self._fill_values, high = np.transpose(
            [np.quantile(column, [0, 0.5, 1]) if len(column) else np.zeros(3) for column in columns]
        )
        self.is_category = np.array(
            [name in self._category_codes for name in names] or [False] * len(columns)
        )
        self._width = np.where(self.is_category, 1, high - self._low)
        # An edge fold needs three distinct values: one to hold out, and two to train on.
        self.splittable_axes = [
            axis
            for axis, column in enumerate(columns)
            if len(np.unique(column)) > 2 and not self.is_category[axis]
        ]

    def __call__(self, x: Any) -> Array:
        encoded = self._encode_inputs(x)
        encoded = np.where(np.isnan(encoded), self._fill_values, encoded)
        with np.errstate(all="ignore"):
            return np.where(encoded == self._low, 0, (encoded - self._low) / self._width)

    def find_unknown_values(self, x: Any) -> Any:
        """Return the (n, inputs) mask of the missing numbers and unseen categories of `x`."""
        return np.isnan(self._encode_inputs(x))

    def _encode_inputs(self, x: Any) -> Array:
        if not isinstance(x, np.ndarray):
            x = np.column_stack([self._encode_column(name, x[name]) for name in x])
        return to_log_scale(x, self._log_mask)

    def _encode_column(self, name: str, column: Column) -> Array:
        if name not in self._category_codes:
            return to_float_array(column)
        codes, labels = factorize_column(column)
        training_codes = [self._category_codes[name].get(label, np.nan) for label in labels]
        return np.array(training_codes, float)[codes]


def _list_labels(column: Column) -> list[str]:
    codes, labels = factorize_column(column)
    return [labels[code] for code in np.unique(codes)]


def compute_edge_distances(points: Array, training_points: Array) -> Array:
    """Return the (n, inputs, 2) distances of `points` beyond the lower and upper bounds."""
    low, high = training_points.min(axis=0), training_points.max(axis=0)
    return np.stack([low - points, points - high], axis=-1).clip(0)
