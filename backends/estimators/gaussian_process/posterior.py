"""The GP posterior: exact for a few thousand rows, and approximated by inducing points for more."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg

from ....core.arrays import Array
from ..design_matrix import make_group_folds
from .observations import Observations
from .prior import Prior

_MAX_EXACT_ROWS = 3000
_MAX_INDUCING_POINTS = 1200
_MAX_GRAM_OPERATIONS = 3e10  # limits rows * inducing_points**2; further rows are dropped
_MAX_ROWS = 200_000
_MAX_BLOCK_ELEMENTS = 100_000  # a block of this size fits in the CPU cache


class Posterior:
    """`prior` conditioned on `data`, which must be shuffled: its first rows act as a subsample."""

    def __init__(self, prior: Prior, data: Observations) -> None:
        self.prior = prior
        self._centers = data.x[:_MAX_EXACT_ROWS]
        covariance = np.vstack(list(self._iter_covariance_blocks(self._centers)))
        self._posterior_cholesky: Array | None = None
        if len(data.y) > _MAX_EXACT_ROWS:
            self._fit_sparse_approximation(covariance, data)
        else:
            self._kernel_cholesky = prior.compute_cholesky(covariance, data.replicate_counts)
            self._weights = linalg.cho_solve(
                (self._kernel_cholesky, True), data.y, check_finite=False
            )
            self._signal_variance = prior.estimate_signal_variance(data, self._weights)

    def predict_mean(self, x: Array) -> Array:
        """Return the posterior mean at each row of `x`."""
        # The terms nearly cancel, so a matrix product's summation order would affect the result.
        return np.concatenate(
            [(block * self._weights).sum(axis=1) for block in self._iter_covariance_blocks(x)]
        )

    def predict_std(self, x: Array) -> Array:
        """Return the standard deviation of a new measurement at each row of `x`, with noise."""
        explained_variances = []
        for features in self._iter_feature_blocks(x):
            explained_variances.append((features**2).sum(axis=0))
            if self._posterior_cholesky is not None:
                explained_variances[-1] -= self.prior.noise_variance * (
                    _solve_lower_triangular(self._posterior_cholesky, features) ** 2
                ).sum(axis=0)
        prior_variance = self.prior.compute_variance(x)
        variance = np.maximum(
            prior_variance - np.concatenate(explained_variances), 1e-15 * prior_variance
        )
        return np.asarray(np.sqrt(self._signal_variance * (variance + self.prior.noise_variance)))

    def compute_holdout_residuals(self, groups: Any) -> Array:
        """Return each training row's residual if it, or its group, is left out. Exact fits only."""
        inverse = linalg.lapack.dtrtri(self._kernel_cholesky, lower=True)[0]
        residuals: Array = self._weights / (inverse**2).sum(axis=0)
        for holdout in () if groups is None else make_group_folds(groups):
            columns = inverse[:, holdout]
            residuals[holdout] = np.linalg.solve(columns.T @ columns, self._weights[holdout])
        return residuals

    def _fit_sparse_approximation(self, covariance: Array, data: Observations) -> None:
        """Fit ridge regression on inducing points that a pivoted Cholesky factorization selects."""
        tolerance = max(
            1e-3 * self.prior.noise_variance, 1e-14 * float(covariance.diagonal().max())
        )
        factor, pivots, rank, _ = linalg.lapack.dpstrf(covariance.T, tolerance, True, True)
        rank = min(max(rank, 1), _MAX_INDUCING_POINTS)
        self._centers = self._centers[pivots[:rank] - 1]
        self._kernel_cholesky = np.asfortranarray(np.tril(factor[:rank, :rank]))
        row_count = min(int(_MAX_GRAM_OPERATIONS / rank**2), _MAX_ROWS)
        x, y, counts, *_ = data.select_rows(slice(row_count))
        gram, moments, rows = np.zeros((rank, rank)), np.zeros(rank), slice(0, 0)
        for features in self._iter_feature_blocks(x):
            rows = slice(rows.stop, rows.stop + features.shape[1])
            moments += features @ (counts[rows] * y[rows])
            features *= np.sqrt(counts[rows])
            gram += features @ features.T
        self._posterior_cholesky = self.prior.compute_cholesky(gram, np.ones(rank))
        coefficients = linalg.cho_solve((self._posterior_cholesky, True), moments)
        self._weights = linalg.solve_triangular(
            self._kernel_cholesky, coefficients, "T", lower=True
        )
        mse = np.mean(counts[:2000] * (y[:2000] - self.predict_mean(x[:2000])) ** 2)
        noise_variance = max(self.prior.noise_variance, tolerance)
        self._signal_variance = mse / noise_variance + coefficients @ coefficients / len(y)

    def _iter_covariance_blocks(self, x: Array) -> Iterator[Array]:
        for block in np.array_split(x, 1 + len(x) * len(self._centers) // _MAX_BLOCK_ELEMENTS):
            yield self.prior.compute_covariance(block, self._centers)

    def _iter_feature_blocks(self, x: Array) -> Iterator[Array]:
        for block in np.array_split(x, 1 + len(x) // 2000):
            yield _solve_lower_triangular(
                self._kernel_cholesky, np.vstack(list(self._iter_covariance_blocks(block))).T
            )


def _solve_lower_triangular(lower: Array, columns: Array) -> Array:
    return np.asarray(linalg.solve_triangular(lower, columns, lower=True, check_finite=False))
