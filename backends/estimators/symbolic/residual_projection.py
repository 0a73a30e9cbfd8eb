"""Linearized estimates of the error that would remain after adding each candidate."""

import numpy as np

from ....core.arrays import Array
from .candidate_library import CandidateSet
from .linalg import compute_row_dot_products, replace_non_finite


class ResidualProjection:
    """The component of `residuals` orthogonal to `jacobian`, which refitting cannot remove."""

    def __init__(self, residuals: Array, jacobian: Array) -> None:
        norms = np.sqrt(compute_row_dot_products(jacobian, jacobian)) + 1e-300
        u, s, _ = np.linalg.svd(replace_non_finite(jacobian.T / norms), full_matrices=False)
        tangents = u[:, s > 1e-7]
        residuals = residuals - tangents @ (residuals @ tangents)
        self._sum_squared_error = residuals @ residuals + 1e-300
        self._basis = np.column_stack([residuals / np.sqrt(self._sum_squared_error), tangents])

    def estimate_errors(self, candidates: CandidateSet, weights: Array) -> Array:
        """Return the sum of squared errors after adding each candidate, times `weights`."""
        weights = weights / np.abs(weights).max()
        projections = candidates.values @ (self._basis * weights[:, None])
        orthogonal_squared_norms = candidates.squared_values @ weights**2 * (
            1 + 1e-12
        ) - compute_row_dot_products(projections[:, 1:], projections[:, 1:])
        return self._compute_remaining_error(projections[:, 0] ** 2 / orthogonal_squared_norms)

    def estimate_sinusoid_errors(self, candidates: CandidateSet, weights: Array) -> Array:
        """Return `estimate_errors` for each sine and cosine pair, which leaves the phase free."""
        weights = (weights / np.abs(weights).max()).astype(np.float32)
        sine, cosine = np.split(
            candidates.values @ (self._basis.astype(np.float32) * weights[:, None]), 2
        )
        total = weights @ weights
        sine_total = candidates.squared_values[: len(sine)] @ weights**2
        # [[a, b], [b, c]] is the pair's Gram matrix after the tangents are projected out.
        a = sine_total + 1e-5 * total - compute_row_dot_products(sine[:, 1:], sine[:, 1:])
        b = candidates.sin_cos_products @ weights**2 - compute_row_dot_products(
            sine[:, 1:], cosine[:, 1:]
        )
        c = total * (1 + 1e-5) - sine_total - compute_row_dot_products(cosine[:, 1:], cosine[:, 1:])
        p, q = sine[:, 0], cosine[:, 0]
        return self._compute_remaining_error(
            (c * p * p - 2 * b * p * q + a * q * q) / (a * c - b * b)
        )

    def _compute_remaining_error(self, r_squared: Array) -> Array:
        # A value outside [0, 1] is an artifact of round-off.
        r_squared = np.where((r_squared > 0) & (r_squared < 1.01), r_squared, 0)
        return np.asarray(
            self._sum_squared_error * np.maximum(1 - r_squared, 1e-9), dtype=np.float64
        )
