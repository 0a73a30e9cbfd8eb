"""A GP's training data, and the transform of its target."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ....core.arrays import Array
from ...neural.training import Scaling
from ..design_matrix import label_duplicate_rows

# Replicates can share errors that other rows do not, so they are only limited evidence of noise.
_MAX_REPLICATE_DEGREES_OF_FREEDOM = 10


class Observations(NamedTuple):
    """Training data, with replicates merged."""

    x: Array  # normalized to [-1, 1]
    y: Array
    replicate_counts: Array  # the number of measurements averaged in each row
    replicate_squares: Array  # the sum of their squared deviations from the row's `y`
    groups: Any = None

    @classmethod
    def from_rows(cls, x: Array, y: Array, groups: Any) -> Self:
        """Merge rows with equal `x`. Those that also have equal `y` are copies, and count once."""
        distinct = label_duplicate_rows(np.column_stack([x, y]))[0]
        first_indices, labels = label_duplicate_rows(x[distinct])
        y, counts = y[distinct], np.bincount(labels).astype(np.float64)
        means = np.bincount(labels, y) / counts
        squares = np.bincount(labels, (y - means[labels]) ** 2)
        rows = distinct[first_indices]
        return cls(x[rows], means, counts, squares, None if groups is None else groups[rows])

    def select_rows(self, indices: Any) -> Observations:
        """Return the observations at `indices`."""
        return Observations._make(None if array is None else array[indices] for array in self)

    def pool_replicates(self) -> tuple[float, float]:
        """Return the degrees of freedom and the value of the variance among replicates."""
        count = float(self.replicate_counts.sum() - len(self.y))
        variance = float(self.replicate_squares.sum() / max(count, 1))
        return min(count, _MAX_REPLICATE_DEGREES_OF_FREEDOM), variance


@dataclass(frozen=True)
class TargetTransform:
    """Standardization of the target `y`, or of `log(sign * y)` if `sign` is nonzero."""

    sign: float
    scaling: Scaling

    @classmethod
    def from_target(cls, y: Array, sign: float = 0.0) -> Self:
        """Fit the transform to `y`."""
        return cls(sign, Scaling.from_values(np.log(sign * y) if sign else y))

    def transform(self, y: Array) -> Array:
        """Map `y` from the target's scale to the GP's."""
        return self.scaling.apply(np.log(self.sign * y) if self.sign else y)

    def transform_observations(self, data: Observations) -> Observations:
        """Map the targets of `data`, and their replicates' deviations, to the GP's scale."""
        squares = data.replicate_squares / self.compute_inverse_derivative(data.y) ** 2
        return data._replace(y=self.transform(data.y), replicate_squares=squares)

    def inverse_transform(self, values: Array) -> Array:
        """Map `values` from the GP's scale to the target's."""
        unscaled = self.scaling.undo(values)
        return self.sign * np.exp(unscaled) if self.sign else unscaled

    def compute_inverse_derivative(self, y: Array) -> Array:
        """Return the absolute derivative of `inverse_transform` where its output is `y`."""
        return self.scaling.std * (np.abs(y) if self.sign else np.ones(len(y)))
