"""Rational regression: nonlinear least squares, initialized by Sanathanan-Koerner iteration."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from ...core.arrays import Array
from ...core.expressions.expression import Expression
from ...core.json_types import JsonObject
from .base import BoundingBox, BuiltinRegressor, select_by_one_standard_error, solve_least_squares
from .design_matrix import (
    count_levels,
    deduplicate_for_validation,
    make_group_folds,
    select_independent_columns,
)
from .legendre import Powers, build_legendre_design, build_monomial_formula, enumerate_powers

ColumnIndices = NDArray[np.intp]

_MAX_CV_SAMPLES = 2000
_MAX_AUTO_DEGREE = 10
_MAX_AUTO_PARAMETERS = 139
_FOLD_COUNT = 3


class RationalRegressor(BuiltinRegressor):
    """A ratio of two polynomials of total `degree`, which "auto" selects by cross-validation."""

    def __init__(self, degree: int | str = "auto", random_state: int | None = None) -> None:
        self.degree, self.random_state = degree, random_state

    def _fit(self, x: Array, y: Array, groups: Any) -> None:
        self.box_ = BoundingBox.from_points(x)
        x = self.box_.normalize_points(x)
        self.degree_, self.powers_, denominator_columns = (
            self._select_degree_by_cv(*deduplicate_for_validation(x, y, groups)[:2], groups)
            if self.degree == "auto"
            else _select_terms(x, int(self.degree))
        )
        design = build_legendre_design(x, self.powers_)
        self.numerator_coef_, self.denominator_coef_ = _fit_rational_function(
            design, denominator_columns, y, max_evaluations=100
        )
        self.max_abs_target_ = np.abs(y).max()
        self.min_denominator_ = (design @ self.denominator_coef_).min()
        self.parameter_count_ = len(self.powers_) + len(denominator_columns)

    def _predict(self, x: Array) -> Array:
        terms = build_legendre_design(self.box_.normalize_points(x), self.powers_).T
        # Sum in a fixed order: near a pole, a matrix product's summation order affects the result.
        numerator, denominator = (
            sum(map(np.multiply, coefficients, terms, strict=True))
            for coefficients in (self.numerator_coef_, self.denominator_coef_)
        )
        return np.asarray(numerator / denominator)

    def _build_formula(self, variables: Sequence[str]) -> Expression | None:
        if self.parameter_count_ > 400:
            return None
        numerator, denominator = (
            build_monomial_formula(
                coefficients, self.powers_, self.box_, variables, magnitude * self.min_denominator_
            )
            for coefficients, magnitude in (
                (self.numerator_coef_, self.max_abs_target_),
                (self.denominator_coef_, 1),
            )
        )
        return (
            Expression.from_operation("Div", numerator, denominator)
            if numerator and denominator
            else None
        )

    def get_selected_params(self) -> JsonObject:
        return {"degree": self.degree_} if self.degree == "auto" else {}

    def _select_degree_by_cv(
        self, x: Array, y: Array, groups: Any
    ) -> tuple[int, Powers, ColumnIndices]:
        rows = np.random.default_rng(self.random_state).permutation(len(y))[:_MAX_CV_SAMPLES]
        x, y = x[rows], y[rows]
        max_parameters = min(_MAX_AUTO_PARAMETERS, 2 * len(rows) // 3)
        _, linear_powers, columns = _select_terms(x, 1)
        candidates = [(1, linear_powers, columns[:0])]  # a plane: the denominator is constant
        if 2 * len(linear_powers) <= len(y):
            candidates.append((1, linear_powers, columns))
        for degree in range(2, _MAX_AUTO_DEGREE + 1):
            if (
                len(linear_powers) > max_parameters
                or len(enumerate_powers(degree, count_levels(x))) > max_parameters
            ):
                break
            _, powers, columns = _select_terms(x, degree)
            if len(powers) + len(columns) <= max_parameters:
                candidates.append((degree, powers, columns))
        # Few rows need more folds: holding out a third of a grid can leave a term undetermined.
        folds = make_group_folds(
            np.arange(len(y)) if groups is None else groups[rows],
            max_folds=min(len(y), 400 // len(y)) if len(y) <= 40 else _FOLD_COUNT,
        )
        squared_errors = np.empty((len(candidates), len(y)))
        for index, (_, powers, columns) in enumerate(candidates):
            design = build_legendre_design(x, powers)
            for holdout in folds:
                numerator, denominator = _fit_rational_function(
                    design[~holdout], columns, y[~holdout], max_evaluations=15
                )
                predictions = (design[holdout] @ numerator) / (design[holdout] @ denominator)
                squared_errors[index, holdout] = (predictions - y[holdout]) ** 2
        return candidates[select_by_one_standard_error(list(squared_errors), y)]


def _select_terms(x: Array, degree: int) -> tuple[int, Powers, ColumnIndices]:
    """Return `degree`, the numerator's terms, and the indices of those in the denominator.

    The indices exclude the constant term. An input needs one level for each of its powers in the
    numerator and in the denominator, or the coefficients would not be identifiable.
    """
    level_counts = count_levels(x)
    powers = enumerate_powers(degree, level_counts)
    selected = select_independent_columns(build_legendre_design(x, powers), powers.sum(axis=1))[1]
    is_in_denominator = (powers[selected] <= np.maximum(level_counts - 1 - degree, 0)).all(axis=1)
    return degree, powers[selected], np.flatnonzero(is_in_denominator)[1:]


def _fit_rational_function(
    design: Array, denominator_columns: ColumnIndices, y: Array, max_evaluations: int
) -> tuple[Array, Array]:
    """Return the coefficients of a numerator, and of a denominator positive at every sample."""
    term_count = design.shape[1]
    y_mean, y_range = y.mean(), np.ptp(y) or 1.0
    y = (y - y_mean) / y_range
    denominator_design = design[:, denominator_columns]

    def compute_denominator(theta: Array) -> Array:
        return 1 + denominator_design @ theta[term_count:]  # its mean is fixed at 1

    def compute_residuals(theta: Array) -> Array:
        denominator = compute_denominator(theta)
        if denominator.min() > 0:
            return design @ theta[:term_count] / denominator - y
        return np.full(len(y), np.inf)  # the solver shortens its step instead of crossing a pole

    def compute_jacobian(theta: Array) -> Array:
        predictions = compute_residuals(theta) + y
        return (
            np.hstack([design, -predictions[:, None] * denominator_design])
            / compute_denominator(theta)[:, None]
        )

    # Sanathanan-Koerner: solve numerator - y * denominator = 0, divided by the last denominator.
    iterates = [np.append(solve_least_squares(design, y), np.zeros(len(denominator_columns)))]
    for _ in range(4 if len(denominator_columns) else 0):
        weights = 1 / np.maximum(np.abs(compute_denominator(iterates[-1])), 1e-8)
        linearized_design = np.hstack([design, -y[:, None] * denominator_design]) * weights[:, None]
        iterates.append(solve_least_squares(linearized_design, y * weights))
    initial_theta = min(iterates, key=lambda theta: float(np.linalg.norm(compute_residuals(theta))))
    with np.errstate(all="ignore"):
        theta = optimize.least_squares(
            compute_residuals,
            initial_theta,
            compute_jacobian,
            max_nfev=max_evaluations,
            ftol=1e-12,
            xtol=1e-12,
            gtol=1e-14,
        ).x
    denominator: Any = np.bincount(
        [0, *denominator_columns], [1, *theta[term_count:]], minlength=term_count
    )
    return y_range * theta[:term_count] + y_mean * denominator, denominator
