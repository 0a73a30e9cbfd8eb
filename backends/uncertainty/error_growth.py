"""The growth of a quantile of the refits' errors with distance from their training rows."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..selection.splitters import Indices

_EXPONENTS = (1.0, 1.5, 2.0, 3.0)
_STEP_EXPONENT = 0.5  # approximates an error that jumps at the boundary
_CANDIDATE_LEVELS = np.linspace(0, 1, 51)
# Beyond the largest validation distance, errors tend to grow more slowly than the fitted power.
_UNTESTED_EXPONENT_FACTOR = 0.6
# A drop in the median's pinball loss of this many baselines is about three standard errors.
_SIGNIFICANT_GAIN = 3
_GAP_LEVEL = 0.75  # a gap gets this quantile of the regions' growth


class ValidationErrors(NamedTuple):
    """The absolute errors on the validation rows of `RegionalFolds`, and where those rows lie."""

    errors: Array
    region_indices: Indices
    fold_indices: Indices
    distances: Array

    @property
    def inside_errors(self) -> Array:
        return np.asarray(self.errors[self.region_indices == 0])

    def compute_inside_quantile(self, level: float) -> float:
        """Return the `level` quantile of the errors in range, or inf if there are none."""
        return float(np.quantile(self.inside_errors, level)) if self.inside_errors.size else np.inf


class ErrorGrowth:
    """Power laws for the extrapolation error in each region.

    At distance d, the `level` quantile of the errors is `hypot(baseline, growth(d))`, where
    `baseline` is its value in range. If `must_be_significant` is true, growth that may be sampling
    noise is ignored, and the rest is at least linear.
    """

    def __init__(
        self, validation: ValidationErrors, level: float, *, must_be_significant: bool = False
    ) -> None:
        errors, region_indices, fold_indices, distances = validation
        self.baseline = validation.compute_inside_quantile(level)
        pooled_curves, boundary_curves = [], []
        for region in range(1, int(region_indices.max(initial=0)) + 1):
            rows = region_indices == region
            pooled_curves.append(
                _fit_power_law(
                    distances[rows], errors[rows], self.baseline, level, must_be_significant
                )
            )
            # A target that steepens towards its boundary shows that only in the smallest holdout.
            first_rows = fold_indices == fold_indices[rows][0]
            curve = _fit_power_law(
                distances[first_rows], errors[first_rows], self.baseline, level, True
            )
            boundary_curves.append(curve if first_rows.sum() < rows.sum() else (0, 1, 1))
        self._scales, self._exponents, self.max_distances = np.reshape(pooled_curves, (-1, 3)).T
        self._boundary_curves = np.reshape(boundary_curves, (-1, 3)).T

    def compute_growth_by_region(self, distances: Array) -> Array:
        """Return the growth in each region at `distances`, of shape (n, regions) or (n, 1)."""
        ratios = distances / self.max_distances
        exponents = self._exponents * np.where(ratios > 1, _UNTESTED_EXPONENT_FACTOR, 1)
        scales, boundary_exponents, max_distances = self._boundary_curves
        return np.asarray(
            np.maximum(
                self._scales * ratios**exponents,
                scales * (distances / max_distances) ** boundary_exponents,
            )
        )

    def compute_growth(self, region_distances: Array, gap_distances: Array) -> Array:
        """Return each point's total growth, from its distance into each region and into a gap."""
        squares = (self.compute_growth_by_region(region_distances) ** 2).sum(axis=1)
        if len(self._scales) and (rows := gap_distances > 0).any():
            by_region = self.compute_growth_by_region(gap_distances[rows, None])
            squares[rows] += np.quantile(by_region, _GAP_LEVEL, axis=1) ** 2
        return np.asarray(np.sqrt(squares))


def _fit_power_law(
    distances: Array, errors: Array, baseline: float, level: float, must_be_significant: bool
) -> tuple[float, float, float]:
    """Return the growth at the largest distance, the exponent, and that distance.

    They minimize the pinball loss, among the curves that pass through one of the errors.
    """
    max_distance = float(distances.max())
    ratios = (distances / max_distance).clip(1e-9)
    excess = np.sqrt((errors**2 - baseline**2).clip(0))
    options = []
    for exponent in _EXPONENTS if must_be_significant else (_STEP_EXPONENT, *_EXPONENTS):
        shape = ratios**exponent
        scales = np.append(0, np.quantile(excess / shape, _CANDIDATE_LEVELS, method="higher"))
        quantiles = np.hypot(baseline, scales[:, None] * shape)
        losses = ((1 - level) * quantiles + (errors - quantiles).clip(0)).sum(axis=1)
        losses[0] -= _SIGNIFICANT_GAIN * baseline if must_be_significant else 0
        options.append((losses.min(), float(scales[losses.argmin()]), exponent))
    return *min(options)[1:], max_distance
