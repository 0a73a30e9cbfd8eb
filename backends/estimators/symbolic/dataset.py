"""The data that expressions are fitted to, and the information criterion that ranks them."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, log
from typing import Any

import numpy as np

from ....core.arrays import Array, compute_rms
from ..design_matrix import count_levels
from .expression_tree import (
    Sum,
    compute_complexity_penalty,
    count_axis_parameters,
    count_free_parameters,
)
from .linalg import solve_scaled_least_squares


@dataclass(frozen=True, eq=False)
class Dataset:
    """Weighted training rows in the search's coordinates, with cached statistics."""

    x: Array  # (rows, inputs), shuffled
    y: Array
    weights: Array
    is_continuous: Any  # for each input, whether it has enough levels to determine a curve
    is_positive: Any  # for each input, whether it is nonnegative, which allows fractional powers
    effective_row_count: int  # the sample size that `score` assumes

    @cached_property
    def free_exponent_mask(self) -> Any:
        """For each input, whether its exponent can be fitted."""
        return self.is_positive & self.is_continuous

    @cached_property
    def level_counts(self) -> Any:
        return count_levels(self.x)

    @cached_property
    def log_abs_x(self) -> Array:
        """The logarithm of `abs(x)`, of shape (inputs, rows)."""
        return np.ascontiguousarray(np.log(np.abs(self.x).clip(1e-100)).T)

    @cached_property
    def error_floor(self) -> float:
        """The sum of squared errors due to round-off. `score` does not reward a lower one."""
        round_off = 1e-13 * self.y.std() + 1e-15 * np.abs(self.y)
        return max(len(self.y) * compute_rms(round_off * self.weights) ** 2, 1e-300)

    @property
    def exact_fit_threshold(self) -> float:
        """The sum of squared errors below which the search stops."""
        return 1e6 * self.error_floor

    @cached_property
    def parameter_penalty(self) -> float:
        """The complexity penalty of one fitted parameter."""
        return log(self.effective_row_count) + 1

    @cached_property
    def power_law_exponents(self) -> Array:
        """The exponents of the power law that best fits `abs(y)`."""
        magnitude = np.abs(self.y) + 1e-300
        weights = np.sqrt(magnitude * self.weights)
        powers = np.zeros(self.x.shape[1])
        powers[self.is_continuous] = solve_scaled_least_squares(
            np.vstack([np.ones(len(self.y)), self.log_abs_x[self.is_continuous]]) * weights,
            np.log(magnitude) * weights,
        )[1:]
        return np.where(self.is_positive, powers, powers.round().clip(0)).clip(-20, 20)

    def take_rows(self, row_count: int) -> Dataset:
        """Return the dataset of the first `row_count` rows."""
        x, y, weights = self.x[:row_count], self.y[:row_count], self.weights[:row_count]
        return replace(self, x=x, y=y, weights=weights, effective_row_count=len(y))

    def evaluate_monomials(self, powers: Array) -> Array:
        """Return values of shape (monomials, rows) for `powers` of shape (monomials, inputs)."""
        values: Array = np.exp(powers @ self.log_abs_x)
        return values if self.is_positive.all() else values * self.compute_monomial_signs(powers)

    def compute_monomial_signs(self, powers: Array) -> Array:
        """Return the sign, 1 or -1, of each value of `evaluate_monomials(powers)`."""
        return np.asarray(1 - 2 * (((powers % 2 == 1) * 1.0 @ (self.x.T < 0)) % 2))

    def is_exact_fit(self, expression: Sum, sum_squared_error: float) -> bool:
        """Return whether `expression` fits to within round-off, and not merely by interpolation."""
        # Many parameters can approximate any smooth curve closely, so they need a lower error.
        is_short = count_free_parameters(expression) <= 4 + 3 * self.x.shape[1]
        threshold = self.exact_fit_threshold if is_short else self.error_floor / 100
        return sum_squared_error < threshold and self.is_overdetermined(expression)

    def is_overdetermined(self, expression: Sum) -> bool:
        """Return whether each continuous input has more levels than parameters along it.

        On a grid, a curve with one parameter per level interpolates any values.
        """
        return all(
            count_axis_parameters(expression, axis) < self.level_counts[axis]
            for axis in np.flatnonzero(self.is_continuous).tolist()
        )

    def score(self, expression: Sum, sum_squared_error: float) -> float:
        """Return an extended Bayesian information criterion (BIC). Lower is better."""
        k, n = count_free_parameters(expression), len(self.y)
        # Without AICc's small-sample correction, 20 rows could be fitted with 20 parameters.
        correction = 2 * k * (k + 1) / (n - k - 1) if k < n - 1 else inf
        deviance = (
            self.effective_row_count * log(max(sum_squared_error, self.error_floor))
            if sum_squared_error < inf
            else inf
        )
        return (
            deviance + compute_complexity_penalty(expression, self.parameter_penalty) + correction
        )
