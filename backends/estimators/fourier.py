"""Regression on a truncated Fourier series."""

from collections.abc import Sequence
from itertools import product
from math import comb
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.expressions.builders import ONE, build_weighted_sum
from ...core.expressions.expression import Expression
from .base import BoundingBox, BuiltinRegressor, solve_least_squares
from .design_matrix import select_independent_columns
from .legendre import enumerate_powers


class FourierRegressor(BuiltinRegressor):
    """Least squares on sines and cosines up to a total order of `harmonics`.

    `period` defaults to the training range of each input.
    """

    def __init__(self, harmonics: int = 8, period: float | None = None) -> None:
        self.harmonics, self.period = harmonics, period

    def _fit(self, x: Array, y: Array, groups: Any) -> None:
        harmonics = self.harmonics
        while harmonics > 1 and comb(harmonics + x.shape[1], harmonics) > len(y):
            harmonics -= 1  # the fit would be underdetermined; a spec skips such a case
        wave_vectors = {
            vector
            for orders in enumerate_powers(harmonics, [harmonics + 1] * x.shape[1])[1:].tolist()
            for vector in product(*({order, -order} for order in orders))
            if vector > (0,) * len(vector)  # k and -k span the same functions
        }
        orders = np.array(sorted(wave_vectors))
        self.frequencies_ = (
            2 * np.pi * orders / (self.period or 2 * BoundingBox.from_points(x).half_width)
        )
        design = self._build_design_matrix(x)
        degrees = np.append(0, np.tile(np.abs(orders).sum(axis=1), 2))
        selected = select_independent_columns(design, degrees)[1]
        self.parameter_count_ = len(selected)
        self.coef_ = np.zeros(len(degrees))
        self.coef_[selected] = solve_least_squares(design[:, selected], y - y.mean())
        self.coef_[0] += y.mean()

    def _predict(self, x: Array) -> Array:
        return self._build_design_matrix(x) @ self.coef_

    def _build_formula(self, variables: Sequence[str]) -> Expression | None:
        phases = [build_weighted_sum(frequency, variables) for frequency in self.frequencies_]
        terms = [
            Expression.from_operation(name, phase) for name in ("cos", "sin") for phase in phases
        ]
        return build_weighted_sum(self.coef_, [ONE, *terms])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # scikit-learn's test target is not periodic
        return tags

    def _build_design_matrix(self, x: Array) -> Array:
        phases = x @ self.frequencies_.T
        return np.column_stack([np.ones(len(x)), np.cos(phases), np.sin(phases)])
