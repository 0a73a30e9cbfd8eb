"""Covariance functions, with their reverse-mode derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist, pdist, squareform

from ....core.arrays import Array

# Maps squared distances to correlations, and to -2 times their derivatives.
RadialProfile = Callable[[Array], tuple[Array, Array]]
# Maps the gradient of a loss in the Gram matrix to its gradients in the points and in the logits.
Pullback = Callable[[Array], tuple[Array, Array]]


def _evaluate_gaussian(squared_distances: Array) -> tuple[Array, Array]:
    # Smaller values are negligible, and slow to compute with.
    values = np.exp(-0.5 * np.minimum(squared_distances, 200))
    return values, values


def _evaluate_inverse_multiquadric(squared_distances: Array) -> tuple[Array, Array]:
    values = 1 / np.sqrt(1 + squared_distances)
    return values, values * values * values


def _evaluate_matern52(squared_distances: Array) -> tuple[Array, Array]:
    r = np.sqrt(5 * squared_distances)
    decay = np.exp(-np.minimum(r, 100))
    return (1 + r + 5 / 3 * squared_distances) * decay, 5 / 3 * (1 + r) * decay


def _evaluate_matern32(squared_distances: Array) -> tuple[Array, Array]:
    r = np.sqrt(3 * squared_distances)
    decay = np.exp(-np.minimum(r, 100))
    return (1 + r) * decay, 3 * decay


@dataclass(frozen=True)
class RadialKernel:
    """An isotropic kernel, on points that are already divided by their length scales.

    Only `AnovaKernel` uses the `logits` argument of the methods.
    """

    profile: RadialProfile

    def estimate_pair_cost(self, input_count: int) -> float:
        """Return the relative cost of evaluating the kernel for one pair of points."""
        return 1 + input_count / 40

    def compute_cross_covariance(self, x1: Array, x2: Array, logits: Array) -> Array:
        """Return the covariance of each row of `x1` with each row of `x2`."""
        return self.profile(cdist(x1, x2, "sqeuclidean"))[0]

    def compute_gram_with_pullback(self, x: Array, logits: Array) -> tuple[Array, Pullback]:
        """Return the Gram matrix of `x` and its vector-Jacobian product."""
        values, derivatives = self.profile(pdist(x, "sqeuclidean"))

        def pull_back(gram_gradient: Array) -> tuple[Array, Array]:
            adjoints = gram_gradient * squareform(derivatives, checks=False)
            return 2 * (adjoints @ x - adjoints.sum(axis=1)[:, None] * x), 0 * logits

        return _build_correlation_matrix(values), pull_back


@dataclass(frozen=True)
class AnovaKernel(RadialKernel):
    """The product over the inputs of `1 - weight + weight * profile`, with `expit(logits)` weights.

    It expands to the sum of all main effects and interactions. Small weights favor main effects.
    """

    def estimate_pair_cost(self, input_count: int) -> float:
        return 1 + input_count / 4

    def compute_cross_covariance(self, x1: Array, x2: Array, logits: Array) -> Array:
        covariance = np.ones((len(x1), len(x2)))
        for column1, column2, weight in zip(x1.T, x2.T, special.expit(logits), strict=True):
            covariance *= (
                1 - weight + weight * self.profile(np.subtract.outer(column1, column2) ** 2)[0]
            )
        return covariance

    def compute_gram_with_pullback(self, x: Array, logits: Array) -> tuple[Array, Pullback]:
        i, j, flat_indices = _compute_pair_indices(len(x))
        product, saved_by_input = np.ones(len(flat_indices)), []
        # Processing one input at a time keeps the working arrays in the CPU cache.
        for column, weight in zip(np.ascontiguousarray(x.T), special.expit(logits), strict=True):
            differences = column.take(i) - column.take(j)
            values, derivatives = self.profile(differences * differences)
            factor = 1 - weight + weight * values
            product *= factor
            saved_by_input.append((weight, factor, derivatives * differences))

        def pull_back(gram_gradient: Array) -> tuple[Array, Array]:
            log_adjoints = 2 * gram_gradient.take(flat_indices) * product
            row_starts = np.searchsorted(i, np.arange(len(x) - 1))
            x_gradients, logit_gradients = [], []
            for weight, factor, derivatives in saved_by_input:
                factor_adjoints = log_adjoints / factor
                pair_gradients = factor_adjoints * derivatives
                row_sums = np.append(np.add.reduceat(pair_gradients, row_starts), 0)
                x_gradients.append(weight * (np.bincount(j, pair_gradients) - row_sums))
                logit_gradients.append((1 - weight) * factor_adjoints @ (factor - 1))
            return np.column_stack(x_gradients), np.array(logit_gradients)

        return _build_correlation_matrix(product), pull_back


@lru_cache(4)
def _compute_pair_indices(size: int) -> tuple[Any, Any, Any]:
    """Return the row, column and flat indices of the strict upper triangle of a square matrix."""
    i, j = np.triu_indices(size, 1)
    return i, j, i * size + j


def _build_correlation_matrix(condensed: Array) -> Array:
    matrix: Array = squareform(condensed, checks=False)
    np.fill_diagonal(matrix, 1)
    return matrix


KERNELS = {
    "rbf": RadialKernel(_evaluate_gaussian),
    "multiquadric": RadialKernel(_evaluate_inverse_multiquadric),
    "matern52": RadialKernel(_evaluate_matern52),
    "matern32": RadialKernel(_evaluate_matern32),
    "anova": AnovaKernel(_evaluate_gaussian),
    "anova-matern": AnovaKernel(_evaluate_matern32),
}
